"""The kernels that count pairs, an item at a time, in scratch buffers as long as the catalogue.

`lanes` is a tuple as long as a row of weights, which makes that length a constant of the compiled code.
"""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.rows import Ragged
from thali.numerics.simd import prefetch


@inline
def _move_out(sums: Array, lanes: tuple[int, ...], found: Ragged, row: int, end: np.uint64) -> None:
    """End a row of `found`, give it its items' sums, and leave zeros behind."""
    found.starts[row + 1] = end
    for entry in range(np.uint64(found.starts[row]), end):
        other = np.uint32(found.indices[entry])
        for lane in range(len(lanes)):
            found.values[entry, lane], sums[other, lane] = sums[other, lane], 0


@kernel
def count_pairs(
    groups: Ragged,
    holders: tuple[Array, Array],
    first: int,
    limits: tuple[int, int],
    lanes: tuple[int, ...],
    found: Ragged,
) -> None:
    """For each item from `first` on, add up the weights of the groups that it shares with each other item.

    `groups` has a row of values for each group. A list that is longer than its limit is read at a stride.
    """
    (holder_starts, held_by), (starts, members, weights) = holders, groups
    sums, weight = np.zeros((len(holder_starts) - 1, len(lanes)), np.float32), np.empty(len(lanes), np.float32)
    most_groups, most_members = limits
    count, last = np.uint64(0), len(held_by) - 1
    for row in range(len(found.starts) - 1):
        item = first + row
        sums[item, 0] = 1  # looks met already, so it is never listed
        leap = (holder_starts[item + 1] - holder_starts[item]) // most_groups + 1
        for holder in range(holder_starts[item], holder_starts[item + 1], leap):
            prefetch(starts, held_by[min(holder + 8, last)])
            prefetch(members, starts[held_by[min(holder + 4, last)]])
            group = np.uint32(held_by[holder])
            member, end, stride = starts[group], starts[group + np.uint32(1)], 1
            if end - member >= most_members:
                stride = (end - member) // most_members + 1
                member += holder // leap % stride
            for lane in range(len(lanes)):
                weight[lane] = weights[group, lane] * np.float32(stride * leap)
            while member < end and weight[0] > 0:
                other = np.uint32(members[np.uint64(member)])
                found.indices[count] = other
                count += np.uint64(sums[other, 0] == 0)
                for lane in range(len(lanes)):
                    sums[other, lane] += weight[lane]
                member += stride
        for lane in range(len(lanes)):
            sums[item, lane] = 0
        _move_out(sums, lanes, found, row, count)


@kernel
def add_rows(parts: Ragged, n_items: int, lanes: tuple[int, ...], found: Ragged) -> None:
    """Add up blocks of rows that stand one after another."""
    sums, last_row = np.zeros((n_items, len(lanes)), np.float64), np.full(n_items, -1, np.int32)
    count, n_rows = np.uint64(0), len(found.starts) - 1
    for row in range(n_rows):
        for part in range(row, len(parts.starts) - 1, n_rows):
            for entry in range(np.uint64(parts.starts[part]), np.uint64(parts.starts[part + 1])):
                other = np.uint32(parts.indices[entry])
                found.indices[count] = other
                count += np.uint64(last_row[other] != row)
                last_row[other] = row
                for lane in range(len(lanes)):
                    sums[other, lane] += parts.values[entry, lane]
        _move_out(sums, lanes, found, row, count)
