"""The best few scores of each row, passing over any item whose group is full."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.selection._top import best_entries


class Quotas(NamedTuple):
    """Item i is in the groups `groups[starts[i]:starts[i + 1]]`, and a list holds at most `limits[g]` of group g."""

    starts: Array
    groups: Array
    limits: Array


@inline
def _has_room(quotas: Quotas, room: Array, item: int) -> bool:
    fits = True
    for at in range(np.uint64(quotas.starts[item]), np.uint64(quotas.starts[item + 1])):
        fits &= room[np.uint64(quotas.groups[at])] > 0
    return fits


@kernel
def best_within_quotas(
    scores: Array, starts: Array, items: Array, quotas: Quotas, n: int, best: Array, found: Array
) -> None:
    """Like `best_entries`, but it overwrites `scores`. With no `items`, an entry's item is its place in its row."""
    room, span, count = quotas.limits.copy(), np.zeros(2, np.int64), np.zeros(2, np.int64)
    for row in range(len(starts) - 1):
        span[0], span[1] = first, last = starts[row], starts[row + 1]
        taken, reach = found[row], 2 * n + 32
        while True:
            leaders = np.empty(min(reach, last - first), np.int64)
            best_entries(scores, span, reach, leaders, count)
            for entry in leaders[: count[1]]:
                item = items[entry] if len(items) else entry - first
                scores[entry] = -np.inf
                if taken < found[row] + n and _has_room(quotas, room, item):
                    best[taken] = entry
                    taken += 1
                    for at in range(quotas.starts[item], quotas.starts[item + 1]):
                        room[quotas.groups[at]] -= 1
            if taken == found[row] + n or count[1] < reach:
                break
            # One group may hold thousands of the leaders, so all that can no longer be taken are struck out at once.
            for entry in range(first, last):
                fits = _has_room(quotas, room, items[entry] if len(items) else entry - first)
                scores[entry] = scores[entry] if fits else -np.inf
            reach *= 2
        found[row + 1] = taken
        for entry in best[found[row] : taken]:
            item = items[entry] if len(items) else entry - first
            for at in range(quotas.starts[item], quotas.starts[item + 1]):
                room[quotas.groups[at]] += 1
