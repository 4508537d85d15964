"""One pass over the log for each item's counts, and another for its latest takers."""

from typing import Any

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.simd import LANES, exp, load, maximum, store

# The columns of `sums`. The first LANES hold decayed counts, one for each rate.
PEOPLE, EVENTS, GOALS, GOAL_PEOPLE, REPEATERS, GAPS, GAP_TIME, STRENGTH, ALONE, SIZE, PLACE = range(LANES, LANES + 11)
SUMS = 3 * LANES
_SMALL = 5  # the lane in which an event counts less in a large step
_REPEATS_COUNT = np.array([1, 1, 1, 1, 1, 1, 0, 0], np.float32)  # the last two lanes count only first takers


@kernel
def count_items(history: Any, first: int, stop: int, now: float, rates: Array, sums: Array, ages: Array,
                room: Any) -> None:  # fmt: skip
    """Add some people's events to each item's `sums`, and to its greatest and least age in `ages`.

    An age is a time before `now` or, with no clock, a number of steps before the person's last. An item counts once
    in a step. `room` holds, for each item, the last person to take it, and of its goal events the last person, step
    and count, all from -1; and a row of LANES.
    """
    (starts, taken, opens, _, is_goal, times, strengths), (seen, decayed) = history, room
    for person in range(first, stop):
        begin, end, n_steps = starts[person], starts[person + 1], 0
        for event in range(begin, end):
            n_steps += opens[event]
        log_size, step, opening, size, age = np.log1p(end - begin), -1, begin, 1, 0.0
        for event in range(begin, end):
            if opens[event]:
                step, opening, size = step + 1, event, 1
                while event + size < end and not opens[event + size]:
                    size += 1
                age = now - times[event] if len(times) else n_steps - 1.0 - step
                store(decayed, 0, exp(maximum(load(rates, 0) * -age, -40.0)))
                decayed[_SMALL] /= size
            item = np.uint32(taken[event])
            sums[item, EVENTS] += 1
            sums[item, STRENGTH] += strengths[event] if len(strengths) else 1
            ages[item, 0], ages[item, 1] = max(ages[item, 0], age), min(ages[item, 1], age)
            if seen[item, 0] != person:
                seen[item, 0] = person
                sums[item, PEOPLE] += 1
                sums[item, SIZE] += log_size
                sums[item, PLACE] += (step + 0.5) / n_steps
            is_first = seen[item, 1] != person
            if not is_goal[event] or (not is_first and seen[item, 2] == opening - begin):
                continue
            place = np.int64(item) * SUMS
            store(sums, place, load(sums, place) + load(decayed, 0) * maximum(load(_REPEATS_COUNT, 0), is_first))
            sums[item, GOALS] += 1
            sums[item, ALONE] += 1 / size
            sums[item, GOAL_PEOPLE] += is_first
            if not is_first:
                sums[item, REPEATERS] += seen[item, 3] == 1
                sums[item, GAPS] += 1
                if len(times):
                    sums[item, GAP_TIME] += np.log1p((times[event] - times[begin + seen[item, 2]]) * rates[2])
            seen[item, 1], seen[item, 2], seen[item, 3] = person, opening - begin, 2 - is_first


@kernel
def list_takers(history: Any, people: Array, starts: Array, takers: Array, places: Array, room: Any) -> None:
    """Fill each item's row with the first of `people` who took it, and the place of their last such event."""
    (ends, seen), taken = room, history.item  # from each row's start, and from -1
    for person in people:
        begin = history.starts[person]
        for event in range(history.starts[person + 1] - 1, begin - 1, -1):
            item = taken[event]
            if seen[item] != person and ends[item] < starts[item + 1]:
                seen[item], takers[ends[item]], places[ends[item]] = person, person, event - begin
                ends[item] += 1
