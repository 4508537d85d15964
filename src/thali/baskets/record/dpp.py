"""The record of a determinantal point process, P(S) = det L_S / det(L + I)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thali.baskets.record import _cholesky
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
            gains[part] = np.log(_cholesky.conditional_diagonals(self.matrix, starts, contexts.indices, largest))
        return gains

    def log_weights(self, sets: Rows) -> Array:
        values = np.empty(len(sets))
        for part, starts, largest in work_blocks(sets, sets.sizes**3):
            values[part] = _cholesky.log_minors(self.matrix, starts, sets.indices, largest)
        return values

    def log_prob(self, sets: Rows) -> Array:
        return self.log_weights(sets) - self._log_partition

    @cached_property
    def _log_partition(self) -> float:
        """Raises LinAlgError, a ValueError, unless L + I is positive definite."""
        return float(2 * np.log(np.linalg.cholesky(self.matrix + np.eye(len(self.matrix))).diagonal()).sum())


def work_blocks(sets: Rows, work: Array) -> Iterator[tuple[slice, Array, int]]:
    """Cut sets into short calls of a kernel. Yield each one's rows, their starts and its largest size."""
    sizes = sets.sizes
    for part in balanced_blocks(starts_of(work), _BLOCK_WORK):
        yield part, sets.starts[part.start : part.stop + 1], int(sizes[part].max())
