"""One pass over the log for how each item is used."""

from typing import Any

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel

PEOPLE, EVENTS, GOALS, GOAL_PEOPLE, REPEATERS, GAPS, GAP_TIME, STRENGTH, ALONE, SIZE, PLACE = range(11)
SUMS = 11


@kernel
def count_habits(history: Any, first: int, stop: int, rate: float, sums: Array, seen: Array) -> None:
    """Add some people's events to each item's `sums`. An item counts once in a step.

    `seen` holds, for each item, the last person to have it, and of its goal events the last person, step and count,
    all from -1.
    """
    starts, taken, opens, roles, times, strengths = history
    for person in range(first, stop):
        begin, end, n_steps = starts[person], starts[person + 1], 0
        for event in range(begin, end):
            n_steps += opens[event]
        log_size, step, opening, size = np.log1p(end - begin), -1, begin, 1
        for event in range(begin, end):
            if opens[event]:
                step, opening, size = step + 1, event, 1
                while event + size < end and not opens[event + size]:
                    size += 1
            item = np.uint32(taken[event])
            sums[item, EVENTS] += 1
            sums[item, STRENGTH] += strengths[event] if len(strengths) else 1
            if seen[item, 0] != person:
                seen[item, 0] = person
                sums[item, PEOPLE] += 1
                sums[item, SIZE] += log_size
                sums[item, PLACE] += (step + 0.5) / n_steps
            is_first = seen[item, 1] != person
            if roles[event] != 0 or (not is_first and seen[item, 2] == opening - begin):
                continue
            sums[item, GOALS] += 1
            sums[item, ALONE] += 1 / size
            sums[item, GOAL_PEOPLE] += is_first
            if not is_first:
                sums[item, REPEATERS] += seen[item, 3] == 1
                sums[item, GAPS] += 1
                if len(times):
                    sums[item, GAP_TIME] += np.log1p((times[event] - times[begin + seen[item, 2]]) * rate)
            seen[item, 1], seen[item, 2], seen[item, 3] = person, opening - begin, 2 - is_first
