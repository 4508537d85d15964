"""What the training baskets say about pairs of items."""

from dataclasses import dataclass

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.rows import Rows

OWN_WEIGHT = 0.25  # of an item in its own context, which makes it a little similar to its partners


@dataclass(frozen=True, eq=False)
class Relations:
    counts: Array  # float32: how many baskets hold each item
    company: Rows  # each item's context: what it is bought with, as a row of length 1, or empty
    complements: Rows  # best first; the values are standard deviations above chance
    substitutes: Rows  # best first; the values are the contexts' cosine times the share of meetings that is missing

    def check(self, n_items: int) -> None:
        expect_array(self.counts, "item counts", np.float32, (n_items,))
        expect((self.counts > 0).all(), "item counts")
        for name in ("company", "complements", "substitutes"):
            getattr(self, name).check(name, n_items, n_items, np.float32)
