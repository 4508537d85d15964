"""The chance that someone chooses an item, given what they have rated.

It is a ridge regression of each item on all the others, whose Gram matrix is taken to be low rank plus sparse, so
that it can be inverted in closed form and nothing is items x items.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thali.model.run import Run
from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.linear import row_sums, widened
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES
from thali.numerics.streams import key_of
from thali.ratings.grouped import Grouped, partner_sums
from thali.ratings.pairs import pair_excesses
from thali.ratings.spectrum import Spectrum, damping

# Both are in units of the largest eigenvalue that independent choices would give.
_NOISE_FLOOR = 0.7
_RIDGE = 0.5
POPULARITY_WEIGHT = 0.1  # in ratings: popularity decides only where a history says next to nothing


@dataclass(frozen=True, eq=False)
class Choice:
    """Item i in a history adds sources[i] . targets[j] + pairs[i, j] to item j."""

    sources: Array  # items x rank, a whole number of vectors
    strengths: Array  # the eigenvalues
    gains: Array  # how much of each direction the regression keeps
    counts: Array  # float32: each item's ratings, or an estimate for an item that has none
    pairs: Rows

    @classmethod
    def fit(cls, by_user: Grouped, by_item: Grouped, spectrum: Spectrum, rank: int, pair_effort: int, run: Run) -> Self:
        """`rank` is what the spectrum was asked for: if it has fewer directions, it has them all."""
        counts, strengths = by_item.sizes, spectrum.strengths
        user_scales, item_scales = damping(by_user.sizes) ** 2, damping(counts) ** 2
        diagonal = item_scales * partner_sums(by_item, user_scales[:, None])[:, 0]
        row_squares = user_scales * partner_sums(by_user, item_scales[:, None])[:, 0]
        density = counts.sum() / len(counts) / len(user_scales)
        edge = sum(np.sqrt(squares @ squares / squares.sum()) for squares in (diagonal, row_squares)) ** 2
        floor = max(_NOISE_FLOOR * edge * (1 - density), strengths[-1] * (len(strengths) == rank))
        kept = max(int((strengths > floor).sum()), 1)
        sources, signals = spectrum.items[:, :kept], np.maximum(strengths[:kept] - floor, 0)
        loadings = sources / damping(counts)[:, None] * np.sqrt(signals)
        ridge = _RIDGE * edge + np.average(np.maximum(diagonal - (loadings**2).sum(axis=1), 0), weights=counts)
        pairs = pair_excesses(by_user, counts, loadings, pair_effort, key_of(run.seed, 0, 0, 0, 0), run.workers)
        terms = pairs.values * damping(counts)[pairs.owners()] / damping(counts)[pairs.indices] / ridge
        strengths, gains = widened(np.vstack([strengths[:kept], signals / (signals + ridge)]))
        return cls(widened(sources), strengths, gains, single(counts), replace(pairs, values=single(terms)))

    def targets(self, items: Array | slice) -> Array:
        return self.sources[items] * self.gains * np.sqrt(self.counts[items, None])

    @property
    def popularity(self) -> Array:
        return self.counts * np.float32(POPULARITY_WEIGHT / self.counts.sum(dtype=np.float64))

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
        sums = row_sums(raters.starts, places.astype(np.int32), tastes) * damping(raters.sizes)[:, None] ** 2
        sources, counts = self.sources.copy(), self.counts.copy()
        sources[items], counts[items] = sums / np.where(self.strengths > 0, self.strengths, 1), raters.sizes
        return replace(self, sources=sources, counts=counts)

    def check(self, n_items: int) -> None:
        expect_array(self.sources, "the choice term", np.float32, (n_items, None))
        for array in (self.strengths, self.gains):
            expect_array(array, "the choice term", np.float32, self.sources.shape[1:])
        expect_array(self.counts, "the items' counts", np.float32, (n_items,))
        expect(len(self.gains) % LANES == 0 and self.counts.min() > 0, "the choice term")
        self.pairs.check("the pair terms", n_items, n_items, np.float32)
