"""The best few scores of each row, when groups of items have quotas."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.selection._top import best_entries


class Quotas(NamedTuple):
    """Item i is in the groups `groups[starts[i]:starts[i + 1]]`, and a list holds at most `limits[g]` of group g.

    Where no item has many, `layers` (a few rows x items) holds the same groups, padded with a last, unlimited one.
    """

    starts: Array
    groups: Array
    layers: Array
    limits: Array


@inline
def _has_room(quotas: Quotas, room: Array, item: int) -> bool:
    fits = True
    for at in range(quotas.starts[item], quotas.starts[item + 1]):
        fits &= room[quotas.groups[at]] > 0
    return fits


@inline
def _strike_out_full(scores: Array, items: Array, quotas: Quotas, room: Array) -> None:
    if len(items) or not len(quotas.layers):
        for entry in range(len(scores)):
            if scores[entry] > -np.inf and not _has_room(quotas, room, items[entry] if len(items) else entry):
                scores[entry] = -np.inf
        return
    bars = np.empty(len(room), np.float32)
    for group in range(len(room)):
        bars[group] = 0 if room[group] > 0 else -np.inf
    for layer in range(len(quotas.layers)):
        groups = quotas.layers[layer]
        for item in range(len(groups)):
            scores[item] += bars[np.uint32(groups[item])]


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
            # One group may hold thousands of the leaders, so all that can no longer be taken go at once.
            _strike_out_full(scores[first:last], items[first:last], quotas, room)
            reach += reach // 4
        found[row + 1] = taken
        for entry in best[found[row] : taken]:
            item = items[entry] if len(items) else entry - first
            for at in range(quotas.starts[item], quotas.starts[item + 1]):
                room[quotas.groups[at]] += 1
