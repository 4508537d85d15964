"""The record of FLIC, facility location with complements. FLID and the modular model are special cases.

    F(S) = sum_i utility_i + sum_d sign_d (max_i weight_id - sum_i weight_id) + pair_scale(|S|) sum_{i<j} pair_ij

with i and j in S. Without a size law, P(S) is proportional to exp F(S). With one, a set grows by its gains
to a size drawn from that law: see queries/laws/sized.py.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thali.baskets.record._gains import add_pair_gains, dimension_gains
from thali.baskets.record.reranker import Reranker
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
    pair_damping: float = 0.0  # non-zero only beside a size law
    log_size_law: Array | None = None  # log p(size), for sizes from 0 to the number of items
    usage: Array | None = None  # what the size law's baskets are calibrated to: see `usage_in`
    log_alone: Array | None = (
        None  # each item's log chance of being a one-item basket's; the rest is then about larger ones
    )
    reranker: Reranker | None = None  # of completions; the law of whole sets does without it

    @classmethod
    def without_pairs(cls, utilities: Array, weights: Array, signs: Array) -> Self:
        return cls(utilities, weights, signs, replace(Rows.empty(len(utilities)), values=np.zeros(0, np.float32)))

    def pair_scale(self, size: Array | int) -> Array:
        """Return the factor on the pair terms of a set: the more items it holds, the less each pair says."""
        return np.maximum(np.asarray(size) - 1.0, 1.0) ** -self.pair_damping

    def size_ranks(self) -> Array:
        """Place each size between -1 and 1, by the share of all purchases that are made in smaller baskets."""
        assert self.log_size_law is not None
        purchases = np.exp(self.log_size_law) * np.arange(len(self.log_size_law))
        purchases[1] *= self.log_alone is None
        return np.clip((2 * purchases.cumsum() - purchases) / max(purchases.sum(), 1e-300) - 1, -1, 1)

    def gains(self, contexts: Rows) -> Array:
        """Score every item as the one that completes each context (contexts x items).

        Before any reranking, a score is F(context + item) up to a constant of the context. Those of the context's own
        items mean nothing.
        """
        gains = np.empty((len(contexts), len(self.utilities)), np.float32)
        dimension_gains(self.utilities, self.weights, self.signs, contexts.starts, contexts.indices, gains)
        if len(self.pairs.indices):
            scales = self.pair_scale(contexts.sizes + 1).astype(np.float32)
            add_pair_gains(Ragged.of(self.pairs), contexts.starts, contexts.indices, scales, gains)
        if self.reranker is not None:
            self.reranker.rerank(gains, contexts)
        return gains

    def check(self, n_items: int) -> None:
        expect_array(self.utilities, "utilities", np.float32, (n_items,))
        expect_array(self.signs, "signs", np.float32, (None,))
        expect(len(self.signs) % LANES == 0 and np.isin(self.signs, (-1, 0, 1)).all(), "signs")
        expect_array(self.weights, "weights", np.float32, (n_items, len(self.signs)), below=int(_LARGEST))
        self.pairs.check("pair terms", n_items, n_items, np.float32)
        for values in (self.utilities, self.pairs.values):
            expect(values is not None and -_LARGEST < values.min(initial=0) <= values.max(initial=0) < _LARGEST, "size")
        expect(0 <= self.pair_damping <= (self.log_size_law is not None), "pair damping")
        if self.log_size_law is not None:
            expect_array(self.log_size_law, "size law", np.float64, (n_items + 1,))
            expect(abs(np.logaddexp.reduce(self.log_size_law)) < 1e-6, "size law")
        if self.usage is not None:
            expect_array(self.usage, "usage", np.float64, (3, n_items))
            counts, ranks, _ = self.usage
            expect(self.log_size_law is not None and (counts >= np.abs(ranks)).all() and counts.sum() >= 1, "usage")
        if self.log_alone is not None:
            expect_array(self.log_alone, "one-item baskets", np.float32, (n_items,))
            expect(self.log_size_law is not None and np.abs(self.log_alone).max() < _LARGEST, "one-item baskets")
        if self.reranker is not None:
            expect(self.log_size_law is not None, "reranker")
            self.reranker.check(n_items)


def without_zeros(counts: Array) -> Array:
    """Give the items that were never counted as much in all as those counted once (Good-Turing), up to a half each."""
    return np.maximum(counts, min((1 + (counts == 1).sum()) / max((counts == 0).sum(), 1), 0.5))
