"""The record of FLIC, facility location with complements. FLID and the modular model are special cases.

    F(S) = sum_i utility_i + sum_d sign_d (max_i weight_id - sum_i weight_id) + pair_scale(|S|) sum_{i<j} pair_ij

with i and j in S. In FLID and the modular model, P(S) is proportional to exp F(S). BasketModel only completes
baskets by F: for its distribution of whole ones, see joint.py.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thali.baskets.record._gains import add_pair_gains, dimension_gains
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.rows import Ragged, Rows
from thali.numerics.simd import LANES

_LARGEST = 1e6  # keeps every sum of parameters finite in float32


@dataclass(frozen=True, eq=False)
class Flic:
    utilities: Array  # items
    weights: Array  # items x dimensions, none negative; columns of zeros pad the rows to whole vectors
    signs: Array  # 1 for a substitute dimension, -1 for a complement dimension, 0 for padding
    pairs: Rows  # each item's partners, ascending, with the pair terms; symmetric
    pair_damping: float = 0.0

    @classmethod
    def without_pairs(cls, utilities: Array, weights: Array, signs: Array) -> Self:
        return cls(utilities, weights, signs, replace(Rows.empty(len(utilities)), values=np.zeros(0, np.float32)))

    def pair_scale(self, size: Array | int) -> Array:
        """Return the factor on the pair terms of a set: the more items it holds, the less each pair says."""
        return np.maximum(np.asarray(size) - 1.0, 1.0) ** -self.pair_damping

    def gains(self, contexts: Rows) -> Array:
        """Score every item as the one that completes each context (contexts x items).

        A score is F(context + item) up to a constant of the context. Those of the context's own items mean nothing.
        """
        gains = np.empty((len(contexts), len(self.utilities)), np.float32)
        dimension_gains(self.utilities, self.weights, self.signs, contexts.starts, contexts.indices, gains)
        if len(self.pairs.indices):
            scales = self.pair_scale(contexts.sizes + 1).astype(np.float32)
            add_pair_gains(Ragged.of(self.pairs), contexts.starts, contexts.indices, scales, gains)
        return gains

    def check(self, n_items: int) -> None:
        expect_array(self.utilities, "utilities", np.float32, (n_items,))
        expect_array(self.signs, "signs", np.float32, (None,))
        expect(len(self.signs) % LANES == 0 and np.isin(self.signs, (-1, 0, 1)).all(), "signs")
        expect_array(self.weights, "weights", np.float32, (n_items, len(self.signs)), below=int(_LARGEST))
        self.pairs.check("pair terms", n_items, n_items, np.float32)
        for values in (self.utilities, self.pairs.values):
            expect(values is not None and -_LARGEST < values.min(initial=0) <= values.max(initial=0) < _LARGEST, "size")
        expect(0 <= self.pair_damping <= 1, "pair damping")


def without_zeros(counts: Array) -> Array:
    """Give the items that were never counted as much in all as those counted once (Good-Turing), up to a half each."""
    return np.maximum(counts, min((1 + (counts == 1).sum()) / max((counts == 0).sum(), 1), 0.5))
