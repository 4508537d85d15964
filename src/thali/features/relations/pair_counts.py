"""How many baskets hold each pair of items, exactly. All else that is known of pairs is derived from this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thali.features.pairs import item_blocks
from thali.features.relations._varints import BASKETS, DAMPED, FULL_SIZE, SPLIT, decode_rows
from thali.numerics.arrays import Array, expect, expect_array, single, starts_of
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import Workers

__all__ = ["BASKETS", "DAMPED", "SPLIT", "ItemSums", "PairCounts", "basket_weights", "outsized_above", "usual_size"]

_USUAL_SHARE, _OUTSIZED, _NEVER_OUTSIZED = 0.99, 10, 256


def usual_size(size_counts: Array) -> int:
    """Return the size that nearly all baskets of two or more keep within, given how many have each size."""
    counts = size_counts[2:]
    return 2 + int(np.searchsorted(counts.cumsum(), _USUAL_SHARE * counts.sum() - 1))


def outsized_above(size_counts: Array) -> int:
    """Return the size above which a basket is outsized: of another kind than the rest, which it would outweigh."""
    return max(_OUTSIZED * usual_size(size_counts), _NEVER_OUTSIZED)


def basket_weights(sizes: Array, largest: int) -> Array:
    """Return what each basket adds to its pairs: BASKETS, DAMPED and SPLIT."""
    damped = np.minimum(FULL_SIZE / np.maximum(sizes, 1), 1) * (sizes <= largest)
    return single(np.column_stack([np.ones(len(sizes)), damped, 1 / np.maximum(sizes - 1, 1)]))


class ItemSums(NamedTuple):
    """Sums over each item's baskets of two or more, but for the outsized ones. Such a basket has k items."""

    baskets: Array
    damped: Array
    split: Array
    others: Array  # of k - 1
    degrees: Array  # of DAMPED x (k - 1): its co-occurrences with any item
    firsts: Array  # of 1 / k, the chance that it came first. This one counts its one-item baskets too

    @classmethod
    def of(cls, baskets: Rows, n_items: int, largest: int) -> Self:
        sizes = np.maximum(baskets.sizes, 1)
        weights = basket_weights(sizes, largest) * ((sizes > 1) & (sizes <= largest))[:, None]
        terms = np.column_stack([weights, weights[:, [BASKETS, DAMPED]] * (sizes[:, None] - 1), 1 / sizes])
        return cls(*np.ascontiguousarray((baskets.matrix(n_items).T @ terms).T, np.float32))


@dataclass(frozen=True, eq=False)
class PairCounts:
    """Each item's partners, ascending, in about three bytes each. See `_varints`."""

    n_baskets: int
    counts: Array  # int64: how many baskets hold each item
    sums: ItemSums
    largest: int  # the size above which a basket is outsized
    sizes: Array  # int32: how many partners each item has
    starts: Array  # int64: where each item's bytes start
    packed: Array  # uint8
    most: int | None = None  # partners that an item keeps, where all would be too many

    def __len__(self) -> int:
        return len(self.counts)

    def partners(self, items: Array) -> Rows:
        """Return some items' partners, each with three float32 sums: BASKETS, DAMPED and SPLIT."""
        starts = starts_of(self.sizes[items])
        rows = Ragged(starts, np.empty(starts[-1], np.int32), np.empty((starts[-1], 3), np.float32))
        decode_rows(self.packed, self.starts, items.astype(np.int32), rows)
        return Rows(*rows)

    def chosen(self, choose: Callable[[Array, Rows], Rows], workers: Workers, items: Array | None = None) -> Rows:
        """Join what `choose(items, their partners)` returns for each block of some items, or of all."""
        items = np.arange(len(self)) if items is None else items
        parts = [items[block] for block in item_blocks(self.sizes[items])] or [items]
        return Rows.stacked(workers.map(lambda part: choose(part, self.partners(part)), parts))

    def check(self, n_items: int) -> None:
        expect_array(self.counts, "pair counts", np.int64, (n_items,), below=2**62)
        expect_array(self.sizes, "pair counts", np.int32, (n_items,), below=n_items)
        expect_array(self.packed, "pair counts", np.uint8, (None,))
        expect_array(self.starts, "pair counts", np.int64, (n_items + 1,), below=len(self.packed) + 1)
        expect((self.counts > 0).all() and (np.diff(self.starts) >= 2 * self.sizes).all(), "pair counts")
        expect(self.n_baskets >= self.counts.max() * self.sizes.any(), "pair counts")
        for sums in self.sums:
            expect_array(sums, "pair counts", np.float32, (n_items,), below=2**62)
