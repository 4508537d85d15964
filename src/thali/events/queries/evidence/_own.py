"""What a person's own history says: about each item in it, and about the person."""

from typing import Any, NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, exp, load, maximum, store

# Places in OWN_COLUMNS, of which the first LANES are sums that decay at the rates below.
STEPS, COUNT = 0, 7
SHARE, NEARNESS, IDLE, GAP, OVERDUE, SINCE_FIRST, STRENGTH, LAST_STRENGTH, EVENTS, ALONE, KIND = range(8, 19)

# Ways to weigh a person's items. The last two: those with a goal event, and those with none of the first kind.
ALL, RECENT, LAST, SHORT, LONG, GOAL, OTHER = range(7)
PROFILES = 7

# Places in PERSON_COLUMNS.
(N_STEPS, N_ITEMS, STEP_SIZE, LAST_SIZE, REPEATS, RECENT_REPEATS, AWAY, TENURE, VISITS, _, _, MAINSTREAM, _, _,
 MEAN_STRENGTH, GOALS, LAST_GOALS) = range(17)  # fmt: skip

_BY_STEP = (np.log(2) / np.array([1, 3, 10, 30] + [np.inf] * 4)).astype(np.float32)
_BY_PERIOD = (np.log(2) / np.array([np.inf] * 4 + [1 / 6, 1, 4, np.inf])).astype(np.float32)


class Own(NamedTuple):
    """For each question, the distinct items in its history, latest first."""

    starts: Array
    items: Array
    columns: Array  # entries x OWN_COLUMNS; the counts are of goal events
    profiles: Array  # entries x PROFILES
    person: Array  # questions x PERSON_COLUMNS


@inline
def _tally(history: Any, first: int, stop: int, now: float, clock: Any, own: Own, question: int, room: Any) -> int:
    """Walk a history backwards, summing into the question's rows of `own`. Return where they end.

    Until `_finish`, GAP and SINCE_FIRST hold the age of an item's earliest goal event, in periods and in steps.
    """
    (starts, items, columns, profiles, person), (slots, totals, decayed), (ordered, period) = own, room, clock
    taken, opens, kinds, is_goal, times, strengths = history[1:]
    end, back, last = starts[question], np.int64(0), stop
    store(totals, 0, 0.0)
    while last > first:
        opening = last - 1
        while opening > first and not opens[opening]:
            opening -= 1
        age, size = max(now - times[opening], 0.0) / period if period else 0.0, last - opening
        fading = exp(maximum(load(_BY_STEP, 0) * (-back * ordered) - load(_BY_PERIOD, 0) * age, -30.0))
        store(decayed, 0, fading)
        store(totals, 0, load(totals, 0) + fading)
        short, long = np.sqrt(decayed[0] * np.sqrt(decayed[0])), decayed[2] * decayed[3]
        for event in range(np.uint64(opening), np.uint64(last)):
            item, strength = np.uint32(taken[event]), strengths[event] if len(strengths) else np.float32(1)
            if slots[item] == 0:
                items[end], slots[item] = item, end + 1
                for lane in range(0, columns.shape[1], LANES):
                    store(columns, end * columns.shape[1] + lane, 0.0)
                columns[end, NEARNESS], columns[end, IDLE] = ordered / (1 + back), age
                columns[end, LAST_STRENGTH], columns[end, SINCE_FIRST] = strength, -1
                profiles[end, RECENT], profiles[end, LAST] = 0, ordered and back == 0
                profiles[end, SHORT], profiles[end, LONG] = short, long
                end += 1
            at = np.uint64(slots[item] - 1)
            columns[at, EVENTS] += 1
            columns[at, STRENGTH] += strength
            columns[at, KIND + kinds[event]] += decayed[2]
            profiles[at, RECENT] += decayed[2] * decayed[6] * strength * strength
            if is_goal[event] and columns[at, SINCE_FIRST] != back:
                place = np.int64(at) * columns.shape[1]
                store(columns, place, load(columns, place) + fading)
                columns[at, SINCE_FIRST], columns[at, GAP] = back, age
                columns[at, ALONE] += decayed[3] / size
                if back == 0:
                    person[question, LAST_GOALS] += ordered / size
        if back == 0:
            person[question, LAST_SIZE], person[question, AWAY] = size * ordered, age
        person[question, TENURE] = age
        back, last = back + 1, opening
    return end


@inline
def _finish(own: Own, question: int, end: int, popularity: Array, ordered: bool, room: Any) -> None:
    """Turn sums into rates, and describe the person."""
    (starts, items, columns, profiles, person), (slots, totals, masses) = own, room
    base, steps = starts[question], totals[COUNT]
    events = goals = distinct = strength = recent = recent_firsts = 0.0
    store(masses, 0, 1e-20)
    for at in range(np.uint64(base), np.uint64(end)):
        count, gap = columns[at, COUNT], columns[at, GAP] - columns[at, IDLE]
        events, goals, distinct = events + columns[at, EVENTS], goals + count, distinct + (count > 0)
        strength, recent = strength + columns[at, STRENGTH], recent + columns[at, STEPS + 1]
        if count > 0 and columns[at, SINCE_FIRST] < 30:
            recent_firsts += np.exp(-_BY_STEP[1] * columns[at, SINCE_FIRST] * ordered)
        gap = gap / (count - 1) if count > 1 else 0
        columns[at, SHARE], columns[at, GAP] = count / steps, gap
        columns[at, OVERDUE] = min(columns[at, IDLE] / gap, 100) if gap > 0 else 0
        columns[at, SINCE_FIRST] = ordered * count / (columns[at, SINCE_FIRST] + 2)
        place, known = np.int64(at) * columns.shape[1], popularity[items[at]]
        store(columns, place, load(columns, place) / (load(totals, 0) + 0.1))
        columns[at, COUNT], slots[items[at]] = count, 0
        profiles[at, ALL], profiles[at, GOAL], profiles[at, OTHER] = 1, count > 0, columns[at, KIND] == 0
        if ordered:
            profiles[at, RECENT] = np.sqrt(profiles[at, RECENT])
        else:  # no item is more recent than another, so that place goes to the rarest
            profiles[at, SHORT] = 1 / (0.3 + known * known)
        for way in range(3):
            masses[way] += profiles[at, way]
            masses[3 + way] += profiles[at, way] * known
    for at in range(np.uint64(base), np.uint64(end)):
        columns[at, STRENGTH] *= events / strength
    for way in range(3):
        person[question, VISITS + way] = totals[4 + way]
        person[question, MAINSTREAM + way] = masses[3 + way] / masses[way] if masses[way] > 1e-19 else 0
    person[question, N_STEPS], person[question, N_ITEMS] = steps, end - base
    person[question, STEP_SIZE], person[question, GOALS] = goals / max(steps, 1), goals / max(events, 1)
    person[question, REPEATS] = (goals - distinct) / (goals + 1)
    person[question, RECENT_REPEATS] = max(recent - recent_firsts, 0) / (recent + 1) if goals > distinct else 0
    person[question, MEAN_STRENGTH] = strength / max(events, 1)


@kernel
def read_histories(history: Any, first: Array, stop: Array, now: Array, clock: Any, popularity: Array, own: Own,
                   room: Any) -> None:  # fmt: skip
    """Fill `own` from the events `first[q]:stop[q]` of each question. `popularity` is on a log scale.

    `room` is a zero for each item, and two rows of LANES.
    """
    for question in range(len(first)):
        end = _tally(history, first[question], stop[question], now[question], clock, own, question, room)
        _finish(own, question, end, popularity, clock[0], room)
        own.starts[question + 1] = end
