"""Fitting the choice term: a ridge regression of each item's column of who rated what on all the others.

Its Gram matrix is taken to be low rank plus sparse, so that it has a closed-form inverse and nothing is items x items.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thali.model.run import Run
from thali.numerics.arrays import single
from thali.numerics.linear import widened
from thali.numerics.streams import key_of
from thali.ratings.fit.grouped import Grouped, partner_sums
from thali.ratings.fit.pair_terms import pair_excesses
from thali.ratings.fit.spectrum import Spectrum
from thali.ratings.record.choice import Choice, damping

# Both are in units of the largest eigenvalue that independent choices would give.
_NOISE_FLOOR = 0.7
_RIDGE = 0.5


class ChoicePlan(NamedTuple):
    """How much work goes into who rated what."""

    rank: int = 128
    passes: int = 3
    pair_effort: int = 256


def fit_choice(by_user: Grouped, by_item: Grouped, spectrum: Spectrum, plan: ChoicePlan, run: Run) -> Choice:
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
    strengths, gains = widened(np.vstack([strengths[:kept], signals / (signals + ridge)]))
    return Choice(widened(sources), strengths, gains, single(counts), replace(pairs, values=single(terms)))
