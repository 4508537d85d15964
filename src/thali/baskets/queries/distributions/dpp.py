"""Exact inference for a determinantal point process."""

from collections.abc import Iterator

import numpy as np

from thali.baskets.queries.distributions.search import SetSearch
from thali.baskets.record._cholesky import draw_projection
from thali.baskets.record.dpp import Dpp
from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled
from thali.numerics.rows import Rows


class DppDistribution:
    def __init__(self, dpp: Dpp) -> None:
        self._dpp, self._matrix = dpp, dpp.matrix

    def log_prob(self, sets: Rows) -> tuple[Array, Array]:
        return self._dpp.log_prob(sets), np.zeros(len(sets))

    def marginals(self, given: Array) -> Array:
        free, matrix = self._conditioned(given)
        marginals = np.ones(len(self._matrix))
        marginals[free] = np.clip(np.linalg.solve(matrix + np.eye(len(free)), matrix).diagonal(), 0, 1)
        return marginals

    def sample(self, n: int, size: int | None, given: Array, rng: np.random.Generator) -> list[Array]:
        """Choose eigenvectors, then draw as many items from the projection on them (Kulesza and Taskar, 2012)."""
        free, matrix = self._conditioned(given)
        values, vectors = np.linalg.eigh(matrix)
        values, vectors = np.maximum(values, 1e-100), np.ascontiguousarray(vectors.T)
        if size is None:
            choices: Iterator[Array] = (rng.random(len(values)) < values / (1 + values) for _ in range(n))
        else:
            choices = iter(_choose_exactly(np.log(values), size - len(given), n, rng))
        samples = []
        for choice in choices:
            stop_if_cancelled()
            samples.append(free[draw_projection(vectors[choice], 1 - rng.random(choice.sum()))])
        return samples

    def best_set(self, size: int | None, given: Array) -> Array:
        return SetSearch(self._dpp.gains, self._dpp.log_weights, given).best(size)

    def _conditioned(self, given: Array) -> tuple[Array, Array]:
        """Return the other items, and the matrix of the DPP that they follow."""
        free = np.delete(np.arange(len(self._matrix)), given)
        across = self._matrix[np.ix_(given, free)]
        explained = across.T @ np.linalg.lstsq(self._matrix[np.ix_(given, given)], across)[0]
        return free, self._matrix[np.ix_(free, free)] - explained


def _choose_exactly(log_values: Array, count: int, n: int, rng: np.random.Generator) -> Array:
    """Draw n masks of `count` values each, with probability proportional to the values' product."""
    # totals[i, k] is the log of the sum of such products over the first i values, for k of them.
    totals = np.full((len(log_values) + 1, count + 1), -np.inf)
    totals[:, 0] = 0
    for place, value in enumerate(log_values):
        totals[place + 1, 1:] = np.logaddexp(totals[place, 1:], totals[place, :-1] + value)
    masks, left = np.empty((n, len(log_values)), bool), np.full(n, count)
    for place in reversed(range(len(log_values))):
        masks[:, place] = rng.random(n) >= np.exp(totals[place, left] - totals[place + 1, left])
        left -= masks[:, place]
    return masks
