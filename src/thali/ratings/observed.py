"""Ratings as a trainer sees them: integer arrays, grouped by user and by item."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thali.numerics.arrays import Array, starts_of
from thali.numerics.kernel import kernel
from thali.numerics.rows import Rows


@kernel
def _transpose(starts: Array, indices: Array, places: Array, owners: Array, origins: Array) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            place = places[indices[entry]]
            places[indices[entry]] += 1
            owners[place] = row
            origins[place] = entry


def transposed(rows: Rows, n_columns: int) -> tuple[Rows, Array]:
    """Group the same entries by column. Also return where each one came from."""
    starts = starts_of(np.bincount(rows.indices, minlength=n_columns))
    owners, origins = np.empty(len(rows.indices), np.int32), np.empty(len(rows.indices), np.int64)
    _transpose(rows.starts, rows.indices, starts.copy(), owners, origins)
    return Rows(starts, owners, None if rows.values is None else rows.values[origins]), origins


@dataclass(frozen=True, eq=False)
class Observed:
    """The rows' `values` are uint8 positions in `levels`. No row is empty."""

    by_user: Rows
    n_items: int
    levels: Array  # float64, ascending: the rating that each position stands for

    @property
    def n_users(self) -> int:
        return len(self.by_user)

    @cached_property
    def by_item(self) -> Rows:
        return transposed(self.by_user, self.n_items)[0]

    @cached_property
    def item_order(self) -> Array:
        """Indexing an array of one value for each rating of `by_user` with this puts it in `by_item`'s order."""
        return transposed(self.by_user, self.n_items)[1]
