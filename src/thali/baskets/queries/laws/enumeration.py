"""Exact answers for a handful of items, from a table of every subset."""

import numpy as np

from thali.baskets.queries.laws.growth import log_reach
from thali.baskets.queries.laws.law import shares
from thali.baskets.queries.laws.partition import log_weights
from thali.baskets.queries.laws.sized import SizedLaw
from thali.baskets.record.flic import Flic
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows

MOST_ITEMS = 16


class Enumerated:
    """Subset number s holds item i if bit i of s is set."""

    def __init__(self, flic: Flic) -> None:
        n_items = len(flic.utilities)
        self._holds = (np.arange(2**n_items)[:, None] >> np.arange(n_items) & 1).astype(bool)
        self._sizes = self._holds.sum(axis=1)
        if flic.log_size_law is None:
            values = log_weights(flic, Rows(starts_of(self._sizes), np.nonzero(self._holds)[1].astype(np.int32)))
        else:
            law, values, everything = SizedLaw(flic), flic.log_size_law[self._sizes], np.arange(n_items)[None]
            for size in range(n_items + 1):
                values += np.where(self._sizes == size, log_reach(law.at_size(size), everything, size)[0], 0)
        self._log_probs = values - np.logaddexp.reduce(values)

    def log_prob(self, sets: Rows) -> tuple[Array, Array]:
        subsets = np.bincount(sets.owners(), 2.0**sets.indices, len(sets)).astype(np.int64)
        return self._log_probs[subsets], np.zeros(len(sets))

    def marginals(self, given: Array) -> Array:
        return shares(self._given(None, given)) @ self._holds

    def sample(self, n: int, size: int | None, given: Array, rng: np.random.Generator) -> list[Array]:
        subsets = rng.choice(len(self._sizes), n, p=shares(self._given(size, given)))
        return [np.flatnonzero(holds) for holds in self._holds[subsets & ~self._subset(given)]]

    def best_set(self, size: int | None, given: Array) -> Array:
        return np.flatnonzero(self._holds[self._given(size, given).argmax() & ~self._subset(given)])

    def _given(self, size: int | None, given: Array) -> Array:
        possible = self._holds[:, given].all(axis=1) & (size is None or self._sizes == size)
        return np.where(possible, self._log_probs, -np.inf)

    @staticmethod
    def _subset(items: Array) -> np.int64:
        return (1 << items.astype(np.int64)).sum()
