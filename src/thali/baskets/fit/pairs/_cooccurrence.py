"""Kernels that count how often items meet. Each works on one row at a time, in scratch as long as the catalogue."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.rows import Ragged
from thali.numerics.simd import prefetch

LONGEST_PIECE = 256  # longer baskets are cut up, which bounds the work on their pairs
MOST_PARTNERS = 256


@kernel
def count_meetings(holders: Ragged, starts: Array, items: Array, first: int, meetings: Ragged) -> None:
    """For each item from `first` on, add up the weights of the baskets that it shares with each other item."""
    sums = np.zeros(len(holders.starts) - 1, np.float32)
    last_holder = len(holders.indices) - 1
    found = np.uint64(0)
    for row in range(len(meetings.starts) - 1):
        item = first + row
        sums[item] = 1  # looks met already, so it is never listed
        for holder in range(holders.starts[item], holders.starts[item + 1]):
            prefetch(starts, holders.indices[min(holder + 8, last_holder)])
            prefetch(items, starts[holders.indices[min(holder + 4, last_holder)]])
            basket, weight = holders.indices[holder], holders.values[holder]
            for entry in range(np.uint64(starts[basket]), np.uint64(starts[basket + 1])):
                other = np.uint32(items[entry])
                meetings.indices[found] = other
                found += np.uint64(sums[other] == 0)
                sums[other] += weight
        sums[item] = 0
        meetings.starts[row + 1] = found
        for entry in range(meetings.starts[row], meetings.starts[row + 1]):
            other = np.uint32(meetings.indices[entry])
            meetings.values[entry] = sums[other]
            sums[other] = 0


@kernel
def add_meetings(parts: Ragged, n_items: int, few: int, totals: Ragged) -> None:
    """Add up blocks of rows that stand one after another. A row of more than `few` loses its single meetings."""
    sums = np.zeros(n_items, np.float32)
    n_rows = len(totals.starts) - 1
    kept = 0
    for row in range(n_rows):
        first = found = kept
        for part in range(row, len(parts.starts) - 1, n_rows):
            for entry in range(parts.starts[part], parts.starts[part + 1]):
                other = np.uint32(parts.indices[entry])
                totals.indices[found] = other
                found += sums[other] == 0
                sums[other] += parts.values[entry]
        least = 1 if found - first > few else 0
        for entry in range(first, found):
            other = np.uint32(totals.indices[entry])
            totals.indices[kept], totals.values[kept] = other, sums[other]
            kept += sums[other] > least
            sums[other] = 0
        totals.starts[row + 1] = kept


@kernel
def count_listed(starts: Array, items: Array, weights: Array, listed: Ragged) -> None:
    """Add to each listed pair's value the weights of the baskets that hold both of its items."""
    last_basket = np.full(len(listed.starts) - 1, -1, np.int32)
    for basket in range(len(weights)):
        for entry in range(starts[basket], starts[basket + 1]):
            last_basket[items[entry]] = basket
        for entry in range(starts[basket], starts[basket + 1]):
            for pair in range(np.uint64(listed.starts[items[entry]]), np.uint64(listed.starts[items[entry] + 1])):
                if last_basket[np.uint32(listed.indices[pair])] == basket:
                    listed.values[pair] += weights[basket]
