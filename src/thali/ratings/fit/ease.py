"""Fitting the EASE term: a ridge regression of each item's column of who rated what on all the others.

Its Gram matrix is taken to be low rank plus sparse, so that it has a closed-form inverse and nothing is items x items.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thali.model.run import Run
from thali.numerics.arrays import Array, single
from thali.numerics.linear import widened
from thali.numerics.streams import generator, key_of
from thali.ratings.fit.grouped import Grouped, partner_sums
from thali.ratings.fit.pair_terms import pair_excesses
from thali.ratings.fit.spectrum import Spectrum
from thali.ratings.record.ease import Ease, damping

# Both are in units of the largest eigenvalue that independent choices would give.
_NOISE_FLOOR = 0.7
_RIDGE = 0.5
_THIN = 0.2  # data is wholly thin once the ridge takes this share of even the leading direction
_POPULARITY_WEIGHTS = 0.1, 10.0  # in ratings, where the ridge takes none of that direction, and all of it


class EasePlan(NamedTuple):
    """How much work goes into who rated what."""

    rank: int = 128
    passes: int = 3
    pair_effort: int = 256


class EaseFit(NamedTuple):
    spectrum: Spectrum
    ease: Ease
    is_clear: Array  # for each direction: whether it is stronger than any that noise would make

    def trusted(self, trust: float) -> Ease:
        """Return the EASE term with all that may be noise, the other directions and the pair terms, times `trust`."""
        gains = single(self.ease.gains * np.where(self.is_clear, 1, trust))
        return replace(self.ease, gains=gains, pairs=replace(self.ease.pairs, values=self.ease.pairs.data * trust))


def fit_ease(by_user: Grouped, by_item: Grouped, plan: EasePlan, run: Run) -> EaseFit:
    shape = len(by_item.sizes), min(plan.rank, len(by_user.sizes), len(by_item.sizes))
    spectrum = Spectrum.of(by_user, by_item, generator(run.seed).standard_normal(shape, np.float32), plan.passes)
    counts, strengths = by_item.sizes, spectrum.strengths
    user_scales, item_scales = damping(by_user.sizes) ** 2, damping(counts) ** 2
    diagonal = item_scales * partner_sums(by_item, user_scales[:, None])[:, 0]
    row_squares = user_scales * partner_sums(by_user, item_scales[:, None])[:, 0]
    density = counts.sum() / len(counts) / len(user_scales)
    edge = sum(np.sqrt(squares @ squares / squares.sum()) for squares in (diagonal, row_squares)) ** 2
    floor = max(_NOISE_FLOOR * edge * (1 - density), strengths[-1] * (len(strengths) == plan.rank))
    kept = max(int((strengths > floor).sum()), 1)
    sources, signals = spectrum.items[:, :kept], np.maximum(strengths[:kept] - floor, 0)
    loadings = sources / damping(counts)[:, None] * np.sqrt(signals)
    ridge = _RIDGE * edge + np.average(np.maximum(diagonal - (loadings**2).sum(axis=1), 0), weights=counts)
    pairs = pair_excesses(by_user, counts, loadings, plan.pair_effort, key_of(run.seed, 0, 0, 0, 0), run.workers)
    terms = pairs.values * damping(counts)[pairs.owners()] / damping(counts)[pairs.indices] / ridge

    shrinkage = float(ridge / (signals[0] + ridge))
    # In thin data, one busy user or item makes a direction by itself. Hold each to the noise of the rows it rests on.
    on_users = spectrum.users[:, :kept] ** 2 / user_scales[:, None]
    on_items = sources**2 / item_scales[:, None]
    own_edges = (np.sqrt(row_squares @ on_users) + np.sqrt(diagonal @ on_items)) ** 2 * (1 - density)
    excesses = np.maximum(_NOISE_FLOOR * own_edges - floor, 0)
    signals = np.maximum(signals - min(shrinkage / _THIN, 1) * excesses, 0)
    is_clear = strengths[:kept] > own_edges
    strengths, gains, is_clear = widened(np.vstack([strengths[:kept], signals / (signals + ridge), is_clear]))
    popularity_weight = float(np.interp(shrinkage, (0, 1), _POPULARITY_WEIGHTS))
    # Shunning dislikes costs a few hits, and thin data has no lead over popularity to pay with.
    dislike_weight = float(np.interp(shrinkage, (_THIN / 2, _THIN), (1, 0)))
    pairs = replace(pairs, values=single(terms))
    ease = Ease(widened(sources), strengths, gains, single(counts), pairs, popularity_weight, dislike_weight)
    return EaseFit(spectrum, ease, is_clear > 0)
