"""One pass over the log for each item's counts, and another for its latest takers."""

import numpy as np

from thali.events.record.history import History
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.simd import LANES, exp, load, maximum, store

# The columns of `sums`. The first LANES hold decayed counts, one for each rate.
PEOPLE, EVENTS, GOALS, GOAL_PEOPLE, REPEATERS, GAPS, GAP_TIME, STRENGTH, ALONE, SIZE, PLACE = range(LANES, LANES + 11)
SUMS = 3 * LANES
_SMALL, _FIRSTS = 5, 6  # lanes in which an event counts less in a large step, and only as its person's first


@kernel
def count_items(history: History, first: int, stop: int, now: float, rates: Array, sums: Array, ages: Array) -> None:
    """Add some people's events to each item's `sums`, and to its greatest and least age in `ages`.

    An age is a time before `now` or, with no clock, a number of steps before the person's last. An item counts once
    in a step.
    """
    timed = len(history.time) > 0
    seen = np.full((len(sums), 4), -1, np.int32)  # the last person; the last person, step and count as a goal
    decayed = np.empty(LANES, np.float32)
    for person in range(first, stop):
        begin, end = history.starts[person], history.starts[person + 1]
        n_steps = history.opens[begin:end].sum()
        log_size, step, opening, size, age = np.log1p(end - begin), -1, begin, 1, 0.0
        for event in range(begin, end):
            if history.opens[event]:
                step, opening, size = step + 1, event, 1
                while event + size < end and not history.opens[event + size]:
                    size += 1
                age = now - history.time[event] if timed else n_steps - 1.0 - step
                store(decayed, 0, exp(maximum(load(rates, 0) * -age, -40.0)))
                decayed[_SMALL] /= size
            item = history.item[event]
            row, last = sums[item], seen[item]
            row[EVENTS] += 1
            row[STRENGTH] += history.strength[event] if len(history.strength) else 1
            ages[item, 0], ages[item, 1] = max(ages[item, 0], age), min(ages[item, 1], age)
            if last[0] != person:
                last[0] = person
                row[PEOPLE] += 1
                row[SIZE] += log_size
                row[PLACE] += (step + 0.5) / n_steps
            is_first = last[1] != person
            if not history.is_goal[event] or (not is_first and last[2] == opening - begin):
                continue
            for lane in range(LANES if is_first else _FIRSTS):
                row[lane] += decayed[lane]
            row[GOALS] += 1
            row[ALONE] += 1 / size
            if is_first:
                row[GOAL_PEOPLE] += 1
            else:
                row[REPEATERS] += last[3] == 1
                row[GAPS] += 1
                row[GAP_TIME] += (
                    np.log1p((history.time[event] - history.time[begin + last[2]]) * rates[2]) if timed else 0
                )
            last[1], last[2], last[3] = person, opening - begin, 1 if is_first else 2


@kernel
def list_takers(history: History, people: Array, starts: Array, takers: Array, places: Array) -> None:
    """Fill each item's row with the first of `people` who took it, and the place of their last such event."""
    ends = starts[:-1].copy()
    seen = np.full(len(ends), -1, np.int32)
    for person in people:
        begin = history.starts[person]
        for event in range(history.starts[person + 1] - 1, begin - 1, -1):
            item = history.item[event]
            if seen[item] != person and ends[item] < starts[item + 1]:
                seen[item], takers[ends[item]], places[ends[item]] = person, person, event - begin
                ends[item] += 1
