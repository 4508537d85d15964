"""All that is counted in some baskets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from thali.cluster.executors import OnThreads
from thali.features.relations.contexts import Relations, find_relations
from thali.features.relations.counting import count_pairs, with_baskets
from thali.features.relations.pair_counts import PairCounts
from thali.features.relations.partners import Partners, Standing
from thali.features.relations.trend import Trend
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers

_NEVER_BOUGHT = 0.01  # what stands for no sales, so that a logarithm can be taken


@dataclass(frozen=True, eq=False)
class BasketCounts:
    pairs: PairCounts
    trend: Trend | None = None  # if the baskets had times
    found: Relations | None = None  # if not, they are derived when first needed

    @classmethod
    def of(cls, baskets: Rows, n_items: int, times: Array | None = None, n_jobs: int | None = 1) -> Self:
        """Count baskets, which may be empty or repeat an item. `times` has a number for each."""
        baskets = Rows.from_keys(np.unique(baskets.keys()), len(baskets))
        with Workers(n_jobs) as workers:
            pairs = count_pairs([baskets], n_items, OnThreads(workers))
        return cls(pairs, None if times is None or not len(times) else Trend.of(baskets, n_items, times))

    def updated(self, baskets: Rows, n_items: int, times: Array | None = None) -> Self:
        """Add one or more baskets of distinct items, which may be new."""
        trend = self.trend and self.trend.updated(baskets, n_items, times, self.pairs.n_baskets)
        return type(self)(with_baskets(self.pairs, baskets, n_items), trend)

    @cached_property
    def relations(self) -> Relations:
        with Workers(1) as workers:
            return self.found or find_relations(self.pairs, Partners.of(self.pairs, workers), workers)

    @cached_property
    def sales(self) -> Array:
        """How many baskets hold each item, as float32."""
        return single(np.maximum(self.pairs.counts, _NEVER_BOUGHT))

    @cached_property
    def recent(self) -> Array:
        return self.sales if self.trend is None else self.trend.recent(self.sales)

    @cached_property
    def standing(self) -> Standing:
        return Standing.of(self.sales, self.recent)

    def check(self, n_items: int) -> None:
        for part in (self.pairs, self.trend, self.found):
            if part is not None:
                part.check(n_items)
