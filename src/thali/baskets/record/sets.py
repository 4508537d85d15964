"""All that a fitted set model holds."""

from dataclasses import dataclass

import numpy as np

from thali.baskets.record.dpp import Dpp
from thali.baskets.record.flic import Flic
from thali.baskets.record.joint import JointCounts
from thali.baskets.record.pair_counts import PairCounts
from thali.baskets.record.relations import Relations
from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, expect, expect_array
from thali.selection.variety import Variety

Distribution = Flic | Dpp


@dataclass(frozen=True, eq=False)
class SetRecord:
    items: Vocabulary
    distribution: Distribution
    relations: Relations
    variety: Variety
    pair_counts: PairCounts | None = None  # files of format 1 have none
    recent: Array | None = None  # float32: each item's baskets, the latest counting for more, if they had times
    lists_new_items: bool = False
    joint: JointCounts | None = None  # BasketModel's

    @property
    def recent_counts(self) -> Array:
        return self.relations.counts if self.recent is None else self.recent

    def check(self) -> None:
        self.items.check()
        expect(len(self.items), "the number of items")
        for part in (self.distribution, self.relations, self.variety):
            part.check(len(self.items))
        if self.joint is not None:
            self.joint.check(len(self.items))
        if self.pair_counts is not None:
            self.pair_counts.check(len(self.items))
        expect_array(self.recent_counts, "recent sales", np.float32, (len(self.items),))
        expect((self.recent_counts > 0).all(), "recent sales")
