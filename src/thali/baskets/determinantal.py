"""The record of a determinantal point process, P(S) = det L_S / det(L + I), and its exact inference."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thali.baskets import _dpp
from thali.baskets.inference.search import Search
from thali.numerics.arrays import Array, expect, expect_array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import balanced_blocks

_BLOCK_WORK = 2**28  # multiplications in one call of a kernel


@dataclass(frozen=True, eq=False)
class Dpp:
    matrix: Array  # L: float64, items x items, symmetric and positive definite

    def check(self, n_items: int) -> None:
        expect_array(self.matrix, "kernel matrix", np.float64, (n_items, n_items))
        expect(np.array_equal(self.matrix, self.matrix.T) and np.abs(self.matrix).max() < 1e30, "kernel matrix")
        expect(np.isfinite(self._log_partition), "kernel matrix")

    def gains(self, contexts: Rows) -> Array:
        """Return log P(context + item) - log P(context) (contexts x items). Those of its own items mean nothing."""
        gains = np.empty((len(contexts), len(self.matrix)), np.float32)
        for part, starts, largest in work_blocks(contexts, (contexts.sizes**2 + 64) * len(self.matrix)):
            gains[part] = np.log(_dpp.conditional_diagonals(self.matrix, starts, contexts.indices, largest))
        return gains

    def log_weights(self, sets: Rows) -> Array:
        values = np.empty(len(sets))
        for part, starts, largest in work_blocks(sets, sets.sizes**3):
            values[part] = _dpp.log_minors(self.matrix, starts, sets.indices, largest)
        return values

    def log_prob(self, sets: Rows) -> tuple[Array, Array]:
        return self.log_weights(sets) - self._log_partition, np.zeros(len(sets))

    def marginals(self, given: Array) -> Array:
        free, matrix = self._conditioned(given)
        marginals = np.ones(len(self.matrix))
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
        return [free[_dpp.draw_projection(vectors[choice], 1 - rng.random(choice.sum()))] for choice in choices]

    def best_set(self, size: int | None, given: Array) -> Array:
        return Search(self.gains, self.log_weights, given).best(size)

    @cached_property
    def _log_partition(self) -> float:
        """Raises LinAlgError, a ValueError, unless L + I is positive definite."""
        return float(2 * np.log(np.linalg.cholesky(self.matrix + np.eye(len(self.matrix))).diagonal()).sum())

    def _conditioned(self, given: Array) -> tuple[Array, Array]:
        """Return the other items, and the matrix of the DPP that they follow."""
        free = np.delete(np.arange(len(self.matrix)), given)
        across = self.matrix[np.ix_(given, free)]
        explained = across.T @ np.linalg.lstsq(self.matrix[np.ix_(given, given)], across)[0]
        return free, self.matrix[np.ix_(free, free)] - explained


def work_blocks(sets: Rows, work: Array) -> Iterator[tuple[slice, Array, int]]:
    """Cut sets into short calls of a kernel. Yield each one's rows, their starts and its largest size."""
    sizes = sets.sizes
    for part in balanced_blocks(starts_of(work), _BLOCK_WORK):
        yield part, sets.starts[part.start : part.stop + 1], int(sizes[part].max())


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
