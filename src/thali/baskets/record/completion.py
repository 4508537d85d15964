"""What the second stage of `BasketModel`'s completion holds, beside FLIC and the counts."""

from dataclasses import dataclass

import numpy as np

from thali.engine.ranker import Ranker
from thali.features.content import Content
from thali.numerics.arrays import expect, expect_array
from thali.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Completion:
    neighbours: Rows  # each item's most telling partners, with two float32 sums: BASKETS and SPLIT
    ranker: Ranker
    content: Content | None = None

    def check(self, n_items: int) -> None:
        rows = self.neighbours
        Rows(rows.starts, rows.indices).check("neighbours", n_items, n_items)
        expect(rows.values is not None, "neighbours")
        expect_array(rows.data, "neighbours", np.float32, (len(rows.indices), 2), below=2**62)
        expect(rows.data[:, 0].min(initial=1) >= 1, "neighbours")
        self.ranker.check(1)
        if self.content is not None:
            self.content.check(n_items)
