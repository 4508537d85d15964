"""How many baskets hold each pair of items, exactly."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thali.baskets.record._varints import decode_rows
from thali.numerics.arrays import Array, expect, expect_array, single, starts_of
from thali.numerics.rows import Ragged, Rows

_LEVEL_BITS = 5
LEVELS = 1 << _LEVEL_BITS  # of the size of a pair's baskets
_SMALL_BASKET, _LEVEL_STEP = 30, 0.125  # a basket's level is the logarithm of (its size + 30), in such steps

# Chosen on validation periods of four shops: see docs/methods/catalogue.md.
_SIZE_POWER = 0.25
_TIE_POWER = 0.1
_TREND_POWER = 0.3


def size_levels(sizes: Array) -> Array:
    levels = np.log((np.maximum(sizes, 2) + _SMALL_BASKET) / (2 + _SMALL_BASKET)) / _LEVEL_STEP
    return np.minimum(levels.round(), LEVELS - 1).astype(np.int64)


def shared_baskets(codes: Array) -> Array:
    return (codes >> _LEVEL_BITS) + 1


class Standing(NamedTuple):
    """The terms of a partner's rank that depend on it alone."""

    popularity: Array
    trends: Array

    @classmethod
    def of(cls, counts: Array, recent: Array) -> "Standing":
        return cls(single(_TIE_POWER * np.log(counts)), single(_TREND_POWER * np.log((recent + 3) / (counts + 3))))

    def merits(self, partners: Array, codes: Array) -> Array:
        """Rank pairs by their count. Large baskets say less, and among few meetings popularity breaks the tie."""
        counts = shared_baskets(codes).astype(np.float32)
        merits = np.log(counts) - (codes & LEVELS - 1).astype(np.float32) * (_SIZE_POWER * _LEVEL_STEP)
        return merits + self.popularity.take(partners) / counts + self.trends.take(partners)


@dataclass(frozen=True, eq=False)
class PairCounts:
    """Each item's partners, ascending, as two variable-length integers each: the gap from the last, and a code.

    The code is (shared baskets - 1) x LEVELS + their mean level. A pair takes under three bytes this way.
    """

    n_baskets: int
    counts: Array  # int64: how many baskets hold each item
    sizes: Array  # int32: how many partners each item has
    starts: Array  # int64: where each item's bytes start
    packed: Array  # uint8

    def partners(self, items: Array) -> Rows:
        """Return some items' partners, with their codes as int64 values."""
        starts = starts_of(self.sizes[items])
        rows = Ragged(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int64))
        decode_rows(self.packed, self.starts, items.astype(np.int32), rows)
        return Rows(*rows)

    def check(self, n_items: int) -> None:
        expect_array(self.counts, "pair counts", np.int64, (n_items,), below=self.n_baskets + 1)
        expect_array(self.sizes, "pair counts", np.int32, (n_items,), below=n_items)
        expect_array(self.packed, "pair counts", np.uint8, (None,))
        expect_array(self.starts, "pair counts", np.int64, (n_items + 1,), below=len(self.packed) + 1)
        expect((self.counts > 0).all() and (np.diff(self.starts) >= 2 * self.sizes).all(), "pair counts")
