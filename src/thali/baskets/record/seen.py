"""Digests of the baskets that a model has counted, so that one which comes again counts once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from thali.data.containers import Baskets
from thali.data.ids import spelling
from thali.engine.snapshots import as_numbers, has_dates
from thali.numerics.arrays import Array, expect_array
from thali.numerics.hashing import hashed, mixed
from thali.numerics.keys import find

_ITEM_BITS = np.uint64(8)  # enough to tell a changed basket, and too few to tell what a basket held
_DAY = 86_400


@dataclass(frozen=True, eq=False)
class Seen:
    """A digest's high bits are of a basket's id or, failing that, its full timestamp. Its low bits are of its items."""

    digests: Array  # uint64, ascending

    @classmethod
    def nothing(cls) -> Self:
        return cls(np.zeros(0, np.uint64))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(np.sort(np.concatenate([part.digests for part in (cls.nothing(), *parts)])))

    def adding(self, baskets: Baskets) -> Self:
        new = _digests(baskets)
        new = np.sort(new[new > 0])
        return type(self)(np.insert(self.digests, np.searchsorted(self.digests, new), new))

    def matches(self, baskets: Baskets) -> tuple[Array, Array]:
        """Mark the baskets whose id is known, and those that are known by id or time and by their items too."""
        digests = _digests(baskets)
        if baskets.ids is None or not len(self.digests):
            return np.zeros(len(digests), bool), find(self.digests, digests) >= 0
        nearest = self.digests.take(np.searchsorted(self.digests, digests >> _ITEM_BITS << _ITEM_BITS), mode="clip")
        return nearest >> _ITEM_BITS == digests >> _ITEM_BITS, find(self.digests, digests) >= 0

    def check(self) -> None:
        expect_array(self.digests, "the baskets' digests", np.uint64, (None,))


def _digests(baskets: Baskets) -> Array:
    """Return 0 for a basket that nothing identifies."""
    if baskets.ids is not None:
        keys, is_known = _mixed(hashed(baskets.ids.cast(pl.String).fill_null(""))), baskets.ids.is_not_null().to_numpy()
    elif baskets.time is not None and has_dates(baskets.time):
        times = as_numbers(baskets.time)
        keys, is_known = _mixed(times.view(np.uint64)), times % _DAY > 0
    else:
        return np.zeros(len(baskets), np.uint64)
    items = _mixed(hashed(list(map(spelling, baskets.items.ids))))
    sums = np.diff(np.append(np.uint64(0), items[baskets.sets.indices].cumsum())[baskets.sets.starts])
    return (keys >> _ITEM_BITS << _ITEM_BITS | sums >> np.uint64(64) - _ITEM_BITS) * is_known


def _mixed(keys: Array) -> Array:
    return mixed(keys + np.uint64(0x9E3779B97F4A7C15)).view(np.uint64)
