"""Fading counts by key, at several half-lives, which cost what a batch costs to update."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from thali.features._fading import add_faded
from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.keyed import KeyedTable, distinct, numbered
from thali.numerics.simd import LANES


@dataclass(frozen=True, eq=False)
class FadingCounts:
    """Each key has sums of a few kinds of amount, each at up to LANES half-lives, as of when it last changed.

    Time is in any unit, such as seconds or a count of events. The order in which cases are added does not matter.
    """

    rates: Array  # float32, kinds x half-lives: log 2 over each
    table: KeyedTable  # the time, and the sums
    totals: Array  # over all keys, as of `now`
    now: float

    @classmethod
    def empty(cls, half_lives: list[list[float]], now: float) -> Self:
        rates = single(np.log(2) / np.array(half_lives))
        table = KeyedTable.empty(np.zeros(0), np.zeros((0, *rates.shape), np.float32))
        return cls(rates, table, np.zeros(rates.shape), float(now))

    @classmethod
    def summed(cls, parts: Sequence[Self]) -> Self:
        """Add up counts with the same half-lives, such as those of several shards."""
        now, keys = max(part.now for part in parts), distinct(*(part.table.keys_between(0, 2**62) for part in parts))
        table = parts[0].table.put(
            keys, np.full(len(keys), now), reduce(np.add, (part.at(keys, now) for part in parts))
        )
        return cls(parts[0].rates, table, np.sum([part.totals_at(now) for part in parts], axis=0), now)

    def added(self, keys: Array, times: Array, amounts: Array, now: float) -> Self:
        """Add cases x kinds of `amounts`, and move on to `now`. A later case counts as of then."""
        now = max(float(now), self.now)
        if not len(keys):
            return self if now == self.now else type(self)(self.rates, self.table, self.totals_at(now), now)
        touched, rows = numbered(keys)
        sums = np.zeros((len(touched), len(self.rates), LANES), np.float32)
        lanes = np.zeros(sums.shape[1:], np.float32)
        lanes[:, : self.rates.shape[1]] = self.rates
        add_faded(rows, single(np.maximum(now - times, 0)), single(amounts), lanes, sums)
        sums = sums[:, :, : self.rates.shape[1]]
        table = self.table.put(touched, np.full(len(touched), now), self.at(touched, now) + sums)
        return type(self)(self.rates, table, self.totals_at(now) + sums.sum(axis=0, dtype=np.float64), now)

    def at(self, keys: Array, now: float | None = None) -> Array:
        """Return keys x kinds x half-lives, at a time that is not before `self.now`."""
        _, (times, sums) = self.table.get(keys)
        return sums * self._fading(single((self.now if now is None else now) - times)[:, None, None])

    def totals_at(self, now: float) -> Array:
        return self.totals * np.exp(np.maximum(self.rates * -np.float64(now - self.now), -40))

    def check(self, what: str, shape: tuple[int, int]) -> None:
        expect_array(self.rates, what, np.float32, shape)
        expect_array(self.totals, what, np.float64, shape)
        expect(np.isfinite(self.now) and self.rates.min() >= 0, what)
        self.table.check(what, (np.float64, ()), (np.float32, shape))

    def _fading(self, ages: Array) -> Array:
        # Subnormal numbers are slow, and a missing key's age may be negative.
        powers = self.rates * -np.maximum(ages, 0)
        return np.exp(np.maximum(powers, -40, out=powers), out=powers)
