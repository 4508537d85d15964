"""Matching ragged rows against each other through a buffer, with no sort."""

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel


@kernel
def match_rows(starts: Array, indices: Array, bounds: Array, wanted: Array, slots: Array, out: Array) -> None:
    """Set `out` to the entry of the same row that holds each `wanted` index, or -1. `slots` has a zero for each."""
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            slots[indices[entry]] = entry + 1
        for entry in range(bounds[row], bounds[row + 1]):
            out[entry] = slots[wanted[entry]] - 1
        for entry in range(starts[row], starts[row + 1]):
            slots[indices[entry]] = 0
