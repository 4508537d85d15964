"""Exact answers for a handful of items, from a table of every subset."""

from collections.abc import Callable

import numpy as np

from thali.baskets.queries.distributions.base import shares
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows

MOST_ITEMS = 16


class Enumerated:
    """Subset number s holds item i if bit i of s is set."""

    def __init__(self, log_weights: Callable[[Rows], Array], n_items: int) -> None:
        self._holds = (np.arange(2**n_items)[:, None] >> np.arange(n_items) & 1).astype(bool)
        self._sizes = self._holds.sum(axis=1)
        values = log_weights(Rows(starts_of(self._sizes), np.nonzero(self._holds)[1].astype(np.int32)))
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
