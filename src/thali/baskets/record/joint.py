"""The counts behind `BasketModel`'s distribution of whole baskets: see queries/distributions/mixture.py.

Baskets of two or more items fall into segments, by size and theme. Within a segment, an item depends on a few commoner
items, its parents. The first parent's own parents include all the others, so the graph is a junction tree.
"""

from dataclasses import dataclass

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array

_MOST_PARENTS = 6


@dataclass(frozen=True, eq=False)
class Segments:
    """Smoothed counts of the baskets of two or more items."""

    baskets: Array  # float64, for each segment
    items: Array  # float32, items x segments

    @property
    def totals(self) -> Array:
        return self.items.sum(axis=1, dtype=np.float64)

    @property
    def sizes(self) -> Array:
        """The mean size of each segment's baskets."""
        return self.items.sum(axis=0, dtype=np.float64) / self.baskets


@dataclass(frozen=True, eq=False)
class JointCounts:
    alone: Array  # float64: each item's one-item baskets, smoothed
    segments: Segments
    order: Array  # int32: the items, parents first
    parents: Array  # int32, items x slots; -1 for none
    shared: Array  # float32, items x slots x 2: bounds on the baskets that an item shares with each parent

    def check(self, n_items: int) -> None:
        baskets, items = self.segments.baskets, self.segments.items
        expect_array(baskets, "segments", np.float64, (None,), below=2**53)
        expect_array(items, "segments", np.float32, (n_items, len(baskets)))
        expect(len(baskets) and (items > 0).all() and (items < baskets).all(), "segments")
        expect_array(self.alone, "one-item baskets", np.float64, (n_items,), below=2**53)
        expect((self.alone > 0).all(), "one-item baskets")
        expect_array(self.order, "order of items", np.int32, (n_items,), below=n_items)
        expect(np.bincount(self.order).max() == 1, "order of items")
        expect_array(self.parents, "parents", np.int32, (n_items, None))
        expect(1 <= self.parents.shape[1] <= _MOST_PARENTS, "parents")
        expect(self.parents.min() >= -1 and self.parents.max() < n_items, "parents")
        ranks = np.append(np.argsort(self.order), -1)
        expect((ranks[self.parents] < ranks[:-1, None]).all(), "parents")
        expect_array(self.shared, "shared baskets", np.float32, (*self.parents.shape, 2), below=2**53)
