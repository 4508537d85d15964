"""What a person's own history says: about each item in it, and about the person."""

from typing import Any, NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, exp, load, maximum, store

# The first LANES are sums that decay at the rates below. Numbers run from the shortest half-life to the longest.
OWN_COLUMNS = (
    *("steps 0", "steps 1", "steps 2", "steps 3", "time 0", "time 1", "time 2", "count"),
    *(
        "share",
        "nearness",
        "idle",
        "gap",
        "overdue",
        "share since first",
        "strength",
        "last strength",
        "events",
        "alone",
    ),
    *(f"kind {kind}" for kind in range(6)),
)
STEPS, COUNT = 0, 7
SHARE, NEARNESS, IDLE, GAP, OVERDUE, SINCE_FIRST, STRENGTH, LAST_STRENGTH, EVENTS, ALONE, KIND = range(8, 19)

USER_COLUMNS = (
    *("steps", "items", "step size", "last size", "repeats", "recent repeats", "idle", "tenure"),
    *("visits 0", "visits 1", "visits 2", "mainstream", "recent mainstream", "last mainstream"),
    *("strength", "goals", "last goals", "cart"),
)
N_STEPS, N_ITEMS, STEP_SIZE, LAST_SIZE, REPEATS, RECENT_REPEATS, AWAY, TENURE, VISITS = range(9)
MAINSTREAM, MEAN_STRENGTH, GOALS, LAST_GOALS, CART = 11, 14, 15, 16, 17

# Ways to weigh a person's items. The last two: those with a goal event, and those with none of the first kind.
ALL, RECENT, LAST, SHORT, LONG, GOAL, OTHER = range(7)
PROFILES = 7

_BY_STEP = (np.log(2) / np.array([1, 3, 10, 30] + [np.inf] * 4)).astype(np.float32)
_BY_PERIOD = (np.log(2) / np.array([np.inf] * 4 + [1 / 6, 1, 4, np.inf])).astype(np.float32)


class Own(NamedTuple):
    """For each request, the distinct items in its history, latest first."""

    starts: Array
    items: Array
    columns: Array  # entries x OWN_COLUMNS; the counts are of goal events
    profiles: Array  # entries x PROFILES
    person: Array  # requests x USER_COLUMNS


@inline
def _tally(history: Any, now: float, clock: Any, own: Own, request: int, buffers: Any) -> int:
    """Walk a history backwards, summing into the request's rows of `own`. Return where they end.

    An event of a kind that the fit never saw joins the profiles only: the ranker would take it for a purchase.
    Nor does it push a basket into the past.
    Until `_finish`, GAP and SINCE_FIRST hold the age of an item's earliest goal event, in periods and in steps.
    """
    (starts, items, columns, profiles, person), (slots, totals, decayed), (ordered, period, has_baskets) = (
        own,
        buffers,
        clock,
    )
    bounds, taken, opens, places, roles, times, strengths = history
    end, back, any_back, first, last = starts[request], np.int64(0), np.int64(0), bounds[request], bounds[request + 1]
    store(totals, 0, 0.0)
    while last > first:
        opening, size = last - 1, np.int64(roles[last - 1] <= 1)
        while opening > first and not opens[opening]:
            opening -= 1
            size += roles[opening] <= 1
        age = max(now - times[opening], 0.0) / period if period else 0.0
        by_time = load(_BY_PERIOD, 0) * age
        since = back if has_baskets and size else any_back
        store(decayed, 0, exp(maximum(load(_BY_STEP, 0) * (-since * ordered) - by_time, -30.0)))
        short, long, recent = (
            np.sqrt(decayed[0] * np.sqrt(decayed[0])),
            decayed[2] * decayed[3],
            decayed[2] * decayed[6],
        )
        fading = exp(maximum(load(_BY_STEP, 0) * (-back * ordered) - by_time, -30.0))
        store(decayed, 0, fading)
        for event in range(np.uint64(opening), np.uint64(last)):
            item, strength = np.uint32(taken[event]), strengths[event] if len(strengths) else np.float32(1)
            if slots[item] == 0:
                items[end], slots[item] = item, end + 1
                for lane in range(0, columns.shape[1], LANES):
                    store(columns, end * columns.shape[1] + lane, 0.0)
                profiles[end, RECENT], profiles[end, LAST] = 0, ordered and since == 0
                profiles[end, SHORT], profiles[end, LONG], columns[end, SINCE_FIRST] = short, long, -1
                end += 1
            at = np.uint64(slots[item] - 1)
            profiles[at, RECENT] += recent * strength * strength
            if roles[event] > 1:
                continue
            if not columns[at, EVENTS]:
                columns[at, NEARNESS], columns[at, IDLE], columns[at, LAST_STRENGTH] = (
                    ordered / (1 + back),
                    age,
                    strength,
                )
            columns[at, EVENTS] += 1
            columns[at, STRENGTH] += strength
            columns[at, KIND + places[event]] += decayed[2]
            if roles[event] == 0 and columns[at, SINCE_FIRST] != back:
                place = np.int64(at) * columns.shape[1]
                store(columns, place, load(columns, place) + fading)
                columns[at, SINCE_FIRST], columns[at, GAP] = back, age
                columns[at, ALONE] += decayed[3] / size
                if back == 0:
                    person[request, LAST_GOALS] += ordered / size
        if size:
            store(totals, 0, load(totals, 0) + fading)
            if back == 0:
                person[request, LAST_SIZE], person[request, AWAY] = size * ordered, age
            person[request, TENURE] = age
            back += 1
        any_back, last = any_back + 1, opening
    return end


@inline
def _finish(own: Own, request: int, end: int, reach: Array, ordered: bool, buffers: Any) -> None:
    """Turn sums into rates, and describe the person."""
    (starts, items, columns, profiles, person), (slots, totals, masses) = own, buffers
    base, steps = starts[request], max(totals[COUNT], np.float32(end > starts[request]))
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
        place, known = np.int64(at) * columns.shape[1], reach[items[at]] if items[at] < len(reach) else 0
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
    if not events and end > base:  # only unseen kinds: the person looks like one who has just had these items
        events = goals = distinct = strength = float(end - base)
        person[request, LAST_SIZE] = person[request, LAST_GOALS] = ordered
        store(totals, 0, 1.0)
    for at in range(np.uint64(base), np.uint64(end)):
        columns[at, STRENGTH] *= events / strength
    for way in range(3):
        person[request, VISITS + way] = totals[4 + way]
        person[request, MAINSTREAM + way] = masses[3 + way] / masses[way] if masses[way] > 1e-19 else 0
    person[request, N_STEPS], person[request, N_ITEMS] = steps, end - base
    person[request, STEP_SIZE], person[request, GOALS] = goals / max(steps, 1), goals / max(events, 1)
    person[request, REPEATS] = (goals - distinct) / (goals + 1)
    person[request, RECENT_REPEATS] = max(recent - recent_firsts, 0) / (recent + 1) if goals > distinct else 0
    person[request, MEAN_STRENGTH] = strength / max(events, 1)


@kernel
def read_histories(history: Any, now: Array, clock: Any, reach: Array, own: Own, buffers: Any) -> None:
    """Fill `own` from each request's history. `buffers` are a zero for each item, and two rows of LANES."""
    for request in range(len(now)):
        end = _tally(history, now[request], clock, own, request, buffers)
        _finish(own, request, end, reach, clock[0], buffers)
        own.starts[request + 1] = end
