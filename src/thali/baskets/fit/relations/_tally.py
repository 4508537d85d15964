"""Kernels that count shared baskets exactly. Each works on one row at a time, in scratch as long as the catalogue."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.rows import Ragged


@kernel
def tally_baskets(holder_starts: Array, holders: Array, baskets: Ragged, first: int, tallies: Ragged) -> None:
    """For each item from `first` on, add up the values of the baskets that it shares with each other item.

    `baskets` has one value, above zero, for each row.
    """
    sums, found = np.zeros(len(holder_starts) - 1, np.int64), np.uint64(0)
    for row in range(len(tallies.starts) - 1):
        item = first + row
        sums[item] = 1  # looks met already, so it is never listed
        for basket in holders[holder_starts[item] : holder_starts[item + 1]]:
            value = baskets.values[basket]
            for entry in range(np.uint64(baskets.starts[basket]), np.uint64(baskets.starts[basket + 1])):
                other = np.uint32(baskets.indices[entry])
                tallies.indices[found] = other
                found += np.uint64(sums[other] == 0)
                sums[other] += value
        sums[item] = 0
        tallies.starts[row + 1] = found
        for entry in range(np.uint64(tallies.starts[row]), found):
            other = np.uint32(tallies.indices[entry])
            tallies.values[entry], sums[other] = sums[other], 0


@kernel
def add_tallies(parts: Ragged, n_items: int, totals: Ragged) -> None:
    """Add up blocks of rows that stand one after another."""
    sums, found, n_rows = np.zeros(n_items, np.int64), 0, len(totals.starts) - 1
    for row in range(n_rows):
        for part in range(row, len(parts.starts) - 1, n_rows):
            for entry in range(parts.starts[part], parts.starts[part + 1]):
                other = np.uint32(parts.indices[entry])
                totals.indices[found] = other
                found += sums[other] == 0
                sums[other] += parts.values[entry]
        totals.starts[row + 1] = found
        for entry in range(totals.starts[row], found):
            other = np.uint32(totals.indices[entry])
            totals.values[entry], sums[other] = sums[other], 0


@kernel
def thin_tallies(tallies: Ragged, faint: int, is_known: Array, few: int, levels: int) -> None:
    """Turn each tally, (count << 32) + the sum of its levels, into a code, in place.

    Of the tallies that equal `faint`, keep only those with a partner that `is_known` marks, and the first `few`.
    """
    kept = entry = 0
    for row in range(len(tallies.starts) - 1):
        spare, end = few, tallies.starts[row + 1]
        while entry < end:
            other, value = tallies.indices[entry], tallies.values[entry]
            entry += 1
            if value == faint and not is_known[np.uint32(other)]:
                if not spare:
                    continue
                spare -= 1
            count = value >> 32
            level = int((value & 0xFFFFFFFF) / count + 0.5)
            tallies.indices[kept], tallies.values[kept] = other, (count - 1) * levels + level
            kept += 1
        tallies.starts[row + 1] = kept
