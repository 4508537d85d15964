"""Low-rank plus sparse EASE: the chance that someone chooses an item, given what they have rated."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.linear import row_sums
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES


def damping(counts: Array) -> Array:
    """Return the factor on a user's or an item's entries, without which the busiest few would fill the spectrum."""
    return (np.maximum(counts, 1) ** -0.25).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Ease:
    """Item i in a history adds sources[i] . targets[j] + pairs[i, j] to the weight of choosing item j."""

    sources: Array  # items x rank, a whole number of vectors
    strengths: Array  # the eigenvalues
    gains: Array  # how much of each direction the regression keeps
    counts: Array  # float32: each item's ratings, or an estimate for an item that has none
    pairs: Rows
    popularity_weight: float = 0.1  # popularity counts as this many ratings in every history
    dislike_weight: float = 1.0  # from 0 to 1: how much the risk of a dislike lowers a score

    def terms_for(self, item: int) -> Array:
        """Return what each item in a history adds to this one."""
        terms = np.einsum("ij,j->i", self.sources, self.targets(np.array([item]))[0])
        entries = np.flatnonzero(self.pairs.indices == item)
        terms[np.searchsorted(self.pairs.starts, entries, side="right") - 1] += self.pairs.data[entries]
        return terms

    def targets(self, items: Array | slice) -> Array:
        return self.sources[items] * self.gains * np.sqrt(self.counts[items, None])

    @property
    def popularity(self) -> Array:
        return self.counts * np.float32(self.popularity_weight / self.counts.sum(dtype=np.float64))

    @cached_property
    def partners(self) -> Rows:
        """The positive pair terms, as shares of each item's strongest."""
        pairs = self.pairs.where(self.pairs.data > 0)
        terms, strongest = pairs.data / np.sqrt(self.counts[pairs.indices]), np.zeros(len(pairs), np.float32)
        np.maximum.at(strongest, pairs.owners(), terms)
        return Rows(pairs.starts, pairs.indices, terms / strongest[pairs.owners()])

    def extended(self, sources: Array, counts: Array) -> Self:
        """Add items, which have no pair terms."""
        pairs = self.pairs.extended(len(self.pairs) + len(counts))
        sources, counts = single(np.vstack([self.sources, sources])), single(np.append(self.counts, counts))
        return replace(self, sources=sources, counts=counts, pairs=pairs)

    def refitted(self, items: Array, raters: Rows, histories: Rows) -> Self:
        """Place `items` afresh among the others, from the `raters` of each: one more step of subspace iteration."""
        users, places = np.unique(raters.indices, return_inverse=True)
        histories = histories.take(users)
        tastes = row_sums(histories.starts, histories.indices, self.sources) * damping(histories.sizes)[:, None] ** 2
        tastes[histories.sizes == 1] = 0  # one rating says nothing of what goes with what
        sums = row_sums(raters.starts, places.astype(np.int32), tastes) * damping(raters.sizes)[:, None] ** 2
        sources, counts = self.sources.copy(), self.counts.copy()
        sources[items], counts[items] = sums / np.where(self.strengths > 0, self.strengths, 1), raters.sizes
        return replace(self, sources=sources, counts=counts)

    def check(self, n_items: int) -> None:
        expect_array(self.sources, "the EASE term", np.float32, (n_items, None))
        for array in (self.strengths, self.gains):
            expect_array(array, "the EASE term", np.float32, self.sources.shape[1:])
        expect_array(self.counts, "the items' counts", np.float32, (n_items,))
        expect(
            len(self.gains) % LANES == 0 and self.counts.min() > 0 and 0 < self.popularity_weight < np.inf,
            "the EASE term",
        )
        expect(0 <= self.dislike_weight <= 1, "the weight of dislikes")
        self.pairs.check("the pair terms", n_items, n_items, np.float32)
