"""The sampler's current draw, and where it starts."""

from dataclasses import dataclass

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.streams import generator
from thali.ratings.fit.assembly import thresholds_of
from thali.ratings.fit.grouped import Block, Grouped
from thali.ratings.fit.sampling.priors import FeatureGroup, RowPrior
from thali.ratings.fit.sampling.steps import Likelihood
from thali.ratings.fit.spectrum import Spectrum
from thali.ratings.record.ease import damping
from thali.ratings.record.factors import Normal

_SCORE_SPREAD = 1.25  # the usual deviation of score + noise, in units of the noise
_FACTOR_SPREAD = 0.3
_SHRINKAGE = 20  # a row's start counts the overall histogram as this many ratings


@dataclass
class SideDraw:
    rows: Array
    extras: Array  # each user's thresholds, or each item's 1 / noise
    prior: RowPrior


@dataclass
class Chain:
    sides: list[SideDraw]  # users, then items
    threshold_prior: Normal


def _count_levels(block: Block, n_levels: int) -> tuple[Array]:
    count = len(block.starts) - 1
    cells = np.repeat(np.arange(count) * n_levels, np.diff(block.starts)) + block.levels
    return (np.bincount(cells, minlength=count * n_levels).reshape(count, n_levels).astype(np.float32),)


def start_chain(
    ratings: tuple[Grouped, Grouped],
    groups: list[list[FeatureGroup]],
    n_levels: int,
    width: int,
    likelihood: Likelihood,
    seed: int,
) -> Chain:
    """Start thresholds and biases from histograms, and the items' factors from the ratings' singular vectors."""
    from scipy.special import ndtri

    by_user, by_item = ratings
    histograms = by_user.apply(_count_levels, n_levels)[0]
    shares = histograms.sum(axis=0, dtype=np.float64) + 0.5
    shares /= shares.sum()
    below = np.cumsum(histograms + _SHRINKAGE * shares, axis=1)
    cuts = _SCORE_SPREAD * ndtri(below[:, :-1] / below[:, -1:])
    users = np.zeros((len(cuts), width), np.float32)
    users[:, 0] = -cuts[:, cuts.shape[1] // 2]
    thresholds = thresholds_of(np.diff(cuts))

    rng, counts = generator(seed, 0), by_item.sizes
    normal_scores = ndtri(np.cumsum(shares) - shares / 2)
    items = _FACTOR_SPREAD / 3 * rng.standard_normal((len(counts), width), np.float32)
    vectors = Spectrum.of(by_user, by_item, items, 2, normal_scores).items[:, : width - 1]
    vectors = vectors / (damping(counts) ** 2 * (counts + _SHRINKAGE) ** 0.75)[:, None]
    lengths = np.sqrt(np.average(vectors**2, axis=0, weights=counts))
    items[:, 1 : 1 + len(lengths)] = _FACTOR_SPREAD * vectors / lengths
    totals = by_item.apply(_count_levels, n_levels)[0] @ normal_scores
    items[:, 0] = _SCORE_SPREAD * totals / (counts + _SHRINKAGE / 2)

    centre = likelihood.coordinates(thresholds).mean(axis=0)
    sides = [
        SideDraw(users, thresholds, RowPrior.start(groups[0], width)),
        SideDraw(items, np.ones(len(items), np.float32), RowPrior.start(groups[1], width)),
    ]
    return Chain(sides, Normal(single(centre), single(np.eye(len(centre)) / 0.3**2)))
