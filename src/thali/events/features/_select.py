"""Keeping the largest of many positive numbers in two passes, with no sort."""

from typing import TypeAlias

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel

_SHIFT = 18  # a positive float's bits rise with it; the top 13 tell apart numbers that differ by 3%
Index: TypeAlias = int | np.int64  # callers cast their constants, or Numba would compile once for each
BINS = 1 << 31 - _SHIFT


@kernel
def keep_largest(values: Array, first: Index, stop: Index, wanted: Index, bins: Array, kept: Array) -> int:
    """Write to `kept` the places of the `wanted` largest positive ones of `values[first:stop]`, and return how many.

    Of near ties at the cut, the earliest are kept. `bins` holds BINS int32 zeros, before and after.
    """
    bits = values.view(np.int32)
    least, most = BINS, 0
    for at in range(np.uint64(first), np.uint64(stop)):
        if bits[at] > 0:
            level = bits[at] >> _SHIFT
            bins[level] += 1
            least, most = min(least, level), max(most, level)
    cut, ties = most, int(wanted)
    while cut > least and bins[cut] < ties:
        ties -= bins[cut]
        cut -= 1
    for level in range(least, most + 1):
        bins[level] = 0
    found, lowest = 0, max(cut << _SHIFT, 1)
    for at in range(np.uint64(first), np.uint64(stop)):
        if bits[at] >= lowest:
            is_tie = bits[at] >> _SHIFT == cut
            ties -= is_tie
            if ties >= 0 or not is_tie:
                kept[found] = at
                found += 1
    return found
