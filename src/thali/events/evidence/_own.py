"""What a person's own history says: about each item in it, and about the person."""

from typing import NamedTuple

import numpy as np

from thali.events.record.history import History
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, exp, load, maximum, store

# Places in OWN_COLUMNS, of which the first LANES are sums that decay at the rates below.
STEPS, COUNT = 0, 7
SHARE, NEARNESS, IDLE, GAP, OVERDUE, SINCE_FIRST, STRENGTH, LAST_STRENGTH, EVENTS, ALONE, KIND = range(8, 19)

# Ways to weigh a person's items. The last two tell the goal's events from the others.
ALL, RECENT, LAST, SHORT, LONG, GOAL, FIRST_KIND = range(7)
PROFILES = 7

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
def _tally(history: History, first: int, stop: int, now: float, per_period: float, ordered: bool, slots: Array,
           own: Own, base: int, totals: Array, person: Array) -> int:  # fmt: skip
    """Walk a history backwards, summing into the rows of `own` from `base`. Return where its rows end.

    Until `_finish`, GAP and SINCE_FIRST hold the age of an item's earliest goal event, in periods and in steps.
    """
    end, back, last = base, 0, stop
    decayed, rates = np.empty(LANES, np.float32), np.empty((2, LANES), np.float32)
    rates[0], rates[1] = _BY_STEP * ordered, _BY_PERIOD
    while last > first:
        opening = last - 1
        while opening > first and not history.opens[opening]:
            opening -= 1
        age = max(now - history.time[opening], 0.0) * per_period if per_period else 0.0
        store(decayed, 0, exp(maximum(load(rates, 0) * -back - load(rates, LANES) * age, -30.0)))
        store(totals, 0, load(totals, 0) + load(decayed, 0))
        for event in range(opening, last):
            item, strength = history.item[event], history.strength[event] if len(history.strength) else 1.0
            if slots[item] == 0:
                own.items[end], slots[item] = item, end + 1
                own.columns[end], own.profiles[end] = 0, 0
                own.columns[end, NEARNESS], own.columns[end, IDLE] = ordered / (1 + back), age
                own.columns[end, LAST_STRENGTH], own.columns[end, SINCE_FIRST] = strength, -1
                own.profiles[end, LAST] = ordered and back == 0
                own.profiles[end, SHORT], own.profiles[end, LONG] = decayed[0] ** 0.75, decayed[1] ** 0.4
                end += 1
            at = slots[item] - 1
            row = own.columns[at]
            row[EVENTS] += 1
            row[STRENGTH] += strength
            row[KIND + history.kind[event]] += decayed[2]
            own.profiles[at, RECENT] += decayed[2] * decayed[6] * strength * strength
            if history.is_goal[event] and row[SINCE_FIRST] != back:
                store(row, 0, load(row, 0) + load(decayed, 0))
                row[SINCE_FIRST], row[GAP] = back, age
                row[ALONE] += decayed[3] / (last - opening)
                person[16] += (back == 0) * ordered / (last - opening)
        if back == 0:
            person[3], person[6] = (last - opening) * ordered, age
        person[7] = age
        back, last = back + 1, opening
    return end


@inline
def _finish(own: Own, base: int, end: int, totals: Array, popularity: Array, ordered: bool, person: Array) -> None:
    """Turn sums into rates, and describe the person."""
    steps = totals[COUNT]
    events = goals = distinct = strength = recent = recent_firsts = 0.0
    masses, mainstream = np.full(3, 1e-20), np.zeros(3)
    for at in range(base, end):
        row, profile = own.columns[at], own.profiles[at]
        count = row[COUNT]
        events, goals, distinct = events + row[EVENTS], goals + count, distinct + (count > 0)
        strength, recent = strength + row[STRENGTH], recent + row[STEPS + 1]
        if count > 0:
            recent_firsts += 0.5 ** (min(row[SINCE_FIRST], 90) * ordered / 3)
        row[SHARE] = count / steps
        row[GAP] = (row[GAP] - row[IDLE]) / (count - 1) if count > 1 else 0
        row[OVERDUE] = min(row[IDLE] / row[GAP], 100) if row[GAP] > 0 else 0
        row[SINCE_FIRST] = ordered * count / (row[SINCE_FIRST] + 2)
        for lane in range(COUNT):
            row[lane] /= totals[lane] + 0.1
        profile[ALL], profile[RECENT] = 1, profile[RECENT] ** (0.5 if ordered else 1.0)
        profile[GOAL], profile[FIRST_KIND] = count > 0, row[EVENTS] > 0 and row[KIND] == 0
        for way in range(3):
            masses[way] += profile[way]
            mainstream[way] += profile[way] * popularity[own.items[at]]
    for at in range(base, end):
        own.columns[at, STRENGTH] *= events / strength
    person[0], person[1], person[2] = steps, end - base, goals / max(steps, 1)
    person[4] = (goals - distinct) / (goals + 1)
    person[5] = max(recent - recent_firsts, 0) / (recent + 1) if goals > distinct else 0
    person[8:11] = totals[4:7]
    person[11:14] = np.expm1(mainstream / masses)
    person[14], person[15] = strength / max(events, 1), goals / max(events, 1)


@kernel
def read_histories(history: History, first: Array, stop: Array, now: Array, period: float, ordered: bool,
                   popularity: Array, own: Own) -> None:  # fmt: skip
    """Fill `own` from the events `first[q]:stop[q]` of each question. `popularity` is on a log scale."""
    slots, totals = np.zeros(len(popularity), np.int32), np.empty(LANES, np.float32)
    per_period = 1 / period if period else 0.0
    for question in range(len(first)):
        base, person = own.starts[question], own.person[question]
        totals[:], person[:] = 0, 0
        end = _tally(history, first[question], stop[question], now[question], per_period, ordered, slots, own, base,
                     totals, person)  # fmt: skip
        _finish(own, base, end, totals, popularity, ordered, person)
        own.starts[question + 1] = end
        for at in range(base, end):
            slots[own.items[at]] = 0
