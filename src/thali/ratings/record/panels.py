"""Rows laid out for the kernel that scores eight users by eight items at a time."""

from typing import NamedTuple

from thali.numerics.arrays import Array, aligned_zeros
from thali.numerics.simd import LANES, padded


class ItemPanels(NamedTuple):
    """The items, padded to whole vectors. A panel is eight items' rows, transposed."""

    ease_panels: Array
    liking_panels: Array  # the last line holds ones, for the users' margins
    popularity: Array
    variances: Array


def panels(rows: Array) -> Array:
    """Pad rows to a multiple of eight, and transpose each eight."""
    result = aligned_zeros((padded(len(rows)) // LANES, rows.shape[1], LANES))
    for lane in range(min(LANES, len(rows))):
        result[: len(rows[lane::LANES]), :, lane] = rows[lane::LANES]
    return result
