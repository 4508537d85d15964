"""How much a candidate sells, and in baskets of what size."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from thali.baskets.features.requests import Carts
from thali.baskets.record.flic import without_zeros
from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family
from thali.features.relations.pair_counts import ItemSums
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows

_BEST_SELLERS = 4


@dataclass(frozen=True, eq=False)
class CartPopularity(Family[Carts]):
    """An item's leaning is the log of the typical size of its baskets, less that of all items'."""

    name: ClassVar[str] = "popularity"

    sums: ItemSums

    @property
    def columns(self) -> tuple[str, ...]:
        own = ("log share", "leaning")
        return (*own, *(f"{name} over size" for name in own), "leanings agree", "cart's leaning", "cart's log share")

    def values(self, candidates: Candidates[Carts]) -> Array:
        carts, own = candidates.requests, self._table[candidates.items]
        sums = np.diff(np.vstack([[0, 0], self._table[carts.items.indices]]).cumsum(axis=0)[carts.items.starts], axis=0)
        smallness = candidates.repeated(carts.smallness)[:, None]
        means = candidates.repeated(single(sums[:, ::-1])) * smallness
        return np.hstack([own, own * smallness, own[:, 1:] * means[:, :1], means])

    def retrieve(self, candidates: Candidates[Carts], wanted: Wanted) -> Candidates[Carts]:
        """Offer the items that small baskets hold most often."""
        best, count = self._best_sellers, len(candidates.rows)
        scores = candidates.requests.chances[:, best].ravel()
        return candidates.adding(Rows(np.arange(count + 1) * len(best), np.tile(best, count), scores).where(scores > 0))

    @cached_property
    def shares(self) -> Array:
        sales = joint_sales(self.sums)
        return single(sales / sales.sum())

    @cached_property
    def firsts(self) -> Array:
        """The chance that a basket starts with each item."""
        firsts = self.sums.firsts + self.shares
        return firsts / firsts.sum()

    @cached_property
    def _table(self) -> Array:
        sums = self.sums
        others, split = (each * (sums.baskets.sum() + 1) / (each.sum() + 1) for each in (sums.others, sums.split))
        return single(np.column_stack([np.log(self.shares), (np.log1p(others) - np.log1p(split)) / 2]))

    @cached_property
    def _best_sellers(self) -> Array:
        return np.argsort(-self.sums.split, kind="stable")[:_BEST_SELLERS].astype(np.int32)


def joint_sales(sums: ItemSums) -> Array:
    """Return how often each item is bought with others. Among those that never are, sales alone break the tie."""
    counts, alone = sums.baskets.astype(np.float64), sums.firsts * (sums.baskets == 0)
    return without_zeros(counts) * np.where(counts > 0, 1, (1 + alone / (1 + alone.max())) / 2)
