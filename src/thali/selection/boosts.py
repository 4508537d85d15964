"""Boosts: factors that reorder the relevant items of a list, and bring in no other."""

from typing import NamedTuple, Self

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows

LEAST_LENGTH = 10  # shorter lists judge relevance as one of this length does, and so are its beginning
_ZERO = 200.0  # the log score that a factor of 0 costs: an item goes to the end, and stays eligible

# A relevant item scores at least these shares of the best, and of the last, item of the list without boosts.
# Chances fall away much faster down a good list than similarities do.
_CHANCE_SHARES = np.log([1 / 100, 1 / 3])
_SIMILARITY_SHARES = np.log([1 / 3, 1 / 2])


class Relevance(NamedTuple):
    """For each list, the least log score of a relevant item, and the log factor that all the others share.

    That factor is the lowest of any relevant item, so none of the others can pass one.
    """

    floors: Array
    shared: Array

    @classmethod
    def of(cls, plain: Rows, logs: Array, starts: Array, boosts: Array, *, linear: bool) -> Self:
        """`plain` has the lists without boosts. `logs` and `boosts` are those of every entry of the ragged rows."""
        of_best, of_last = _SIMILARITY_SHARES if linear else _CHANCE_SHARES
        best, last = -row_minima(plain.starts, -plain.data, np.inf), row_minima(plain.starts, plain.data, -np.inf)
        floors = np.maximum(best + of_best, last + of_last)
        is_relevant = (logs >= floors.repeat(np.diff(starts))) & (boosts > -np.inf)
        shared = row_minima(starts, np.where(is_relevant, boosts, np.inf), np.inf)
        return cls(floors, np.where(shared < np.inf, shared, 0))

    def merits(self, logs: Array, starts: Array, boosts: Array) -> Array:
        """Return what the entries of the ragged rows are ranked by."""
        floors, shared = self.floors.repeat(np.diff(starts)), self.shared.repeat(np.diff(starts))
        lifts = np.where(logs >= floors, boosts - shared, 0)
        return single(logs + np.where(boosts > -np.inf, lifts, -_ZERO))


def row_minima(starts: Array, values: Array, empty: float) -> Array:
    """Return each ragged row's lowest value, or `empty` if it has none."""
    least, filled = np.full(len(starts) - 1, empty, np.float32), starts[1:] > starts[:-1]
    least[filled] = np.minimum.reduceat(values, starts[:-1][filled])
    return least
