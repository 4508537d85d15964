"""Ratings grouped by user or by item. A fit touches them only through `apply`, so they can live anywhere."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from thali.numerics.arrays import Array, joined
from thali.numerics.linear import row_sums, widened
from thali.numerics.regression import block_of, row_blocks
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


class Block(NamedTuple):
    """The ratings of some consecutive users, or of some consecutive items."""

    starts: Array  # int64, from 0
    partners: Array  # int32
    levels: Array  # uint8
    first: int  # the number of the first row: it keys the random streams
    by_user: bool


# step(block, shared, *the block's rows of some arrays) returns arrays, usually with one row for each of its own.
Step: TypeAlias = Callable[..., tuple[Array, ...]]


class Grouped(Protocol):
    sizes: Array  # how many ratings each row has
    gatherable: float  # the share of the ratings that a step may return to this process

    def apply(self, step: Step, shared: Any, *own: Array) -> tuple[Array, ...]:
        """Run a step, which changes none of its arguments, on every block, and join the results."""


class Local:
    """Grouped ratings in this process."""

    def __init__(self, ratings: Rows, workers: Workers, *, by_user: bool, first: int = 0) -> None:
        self.sizes, self.gatherable = ratings.sizes, 1.0
        self._workers = workers
        self._blocks = []
        for rows in row_blocks(ratings):
            starts, entries = block_of(ratings, rows)
            block = Block(starts, ratings.indices[entries], ratings.data[entries], first + rows.start, by_user)
            self._blocks.append((block, rows))

    def apply(self, step: Step, shared: Any, *own: Array) -> tuple[Array, ...]:
        return joined(self._workers.map(lambda job: step(job[0], shared, *(a[job[1]] for a in own)), self._blocks))


def _sum_step(block: Block, shared: tuple[Array, Array | None]) -> tuple[Array]:
    table, level_weights = shared
    weights = None if level_weights is None else level_weights.take(block.levels)
    return (row_sums(block.starts, block.partners, table, weights),)


def partner_sums(ratings: Grouped, table: Array, level_weights: Array | None = None) -> Array:
    """Sum each row's partners' rows of `table`, each times the weight of its rating's level."""
    weights = None if level_weights is None else level_weights.astype(np.float32)
    return ratings.apply(_sum_step, (widened(table), weights))[0][:, : table.shape[1]]
