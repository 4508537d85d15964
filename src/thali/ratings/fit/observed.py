"""Ratings as a trainer sees them: integer arrays, grouped by user and by item."""

from dataclasses import dataclass
from functools import cached_property

from thali.numerics.arrays import Array
from thali.numerics.columns import transposed
from thali.numerics.rows import Rows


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
