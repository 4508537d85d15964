"""Running averages of the chain, and the record that they become."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from thali.numerics.arrays import Array, single
from thali.ratings.fit.assembly import FittedSide, factors_from_sides, ordered
from thali.ratings.fit.sampling.chain import Chain, SideDraw
from thali.ratings.fit.sampling.priors import FeatureGroup
from thali.ratings.fit.sampling.steps import Likelihood
from thali.ratings.record.factors import Factors, Normal, score_variances

_USED_VARIANCE = 0.004  # a dimension counts as used if it moves scores by this share of the noise's variance


@dataclass
class SideAverages:
    """Weighted averages over sweeps, for one side."""

    means: Array  # of the rows' conditional means, which vary less than their draws
    variances: Array  # each row's variance in a score
    extras: Array
    centre: Array
    covariance: Array
    implicit_weights: Array

    @classmethod
    def of(cls, draw: SideDraw, means: Array, variances: Array, turn: Array) -> Self:
        prior = draw.prior
        covariance = turn.T @ (turn / prior.precisions[:, None])
        weights = prior.regressions[0].weights @ turn
        return cls(means @ turn, variances, draw.extras.copy(), prior.centre @ turn, covariance, weights)

    def arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]


@dataclass
class Averages:
    weight: float
    sides: list[SideAverages]
    threshold_prior: Normal  # the last draw

    @classmethod
    def add(cls, earlier: Self | None, chain: Chain, means: list[Array], counts: list[Array], weight: float) -> Self:
        """Take in one sweep, reusing the arrays of `earlier`.

        Rotating both sides' factors leaves every score alone, so the chain drifts round, and a plain average would
        blur. Each sweep is first turned to face the average so far (orthogonal Procrustes).
        """
        turn = np.eye(means[0].shape[1], dtype=np.float32)
        if earlier is not None:
            overlap = sum(new.T @ old.means for new, old in zip(means, earlier.sides, strict=True))
            left, _, right = np.linalg.svd(np.asarray(overlap, np.float64)[1:, 1:])
            turn[1:, 1:] = left @ right
        centres = means if earlier is None else [old.means @ turn.T for old in earlier.sides]
        sides = []
        for at, draw in enumerate(chain.sides):
            variances = score_variances(draw.rows - centres[at], centres[1 - at], counts[1 - at])
            sides.append(SideAverages.of(draw, means[at], variances, turn))
        if earlier is None:
            return cls(weight, sides, chain.threshold_prior)
        total = earlier.weight + weight
        for old, new in zip(earlier.sides, sides, strict=True):
            for average, value in zip(old.arrays(), new.arrays(), strict=True):
                value -= average
                value *= weight / total
                average += value
        return cls(total, earlier.sides, chain.threshold_prior)

    def factors(
        self, counts: list[Array], implicit: list[FeatureGroup], bases: tuple[Array, Array], likelihood: Likelihood
    ) -> Factors:
        sides = []
        for at, (own, group) in enumerate(zip(self.sides, implicit, strict=True)):
            weights = group.rotation @ own.implicit_weights
            prior = Normal(single(own.centre - group.centre @ weights), single(np.linalg.inv(own.covariance)))
            sides.append(FittedSide(own.means.copy(), own.variances, prior, single(bases[at] @ weights), counts[at]))
        users, items = sides
        noises = self.sides[1].extras ** -2
        thresholds, gaps = self.sides[0].extras, self.threshold_prior
        if not likelihood.keeps_order:
            thresholds, centres, gaps = ordered(thresholds, 1.0)
            users.rows[:, 0] -= centres
            users.prior.mean[0] -= centres.mean()
        items = items._replace(variances=items.variances + noises)
        return factors_from_sides(users, items, thresholds, gaps, float(noises.mean()), _dimensions_used(users, items))


def _dimensions_used(users: FittedSide, items: FittedSide) -> int:
    """Count the large singular values of the matrix of scores, once the biases are taken out."""
    user_spread, item_spread = (np.cov(side.rows[:, 1:].T, aweights=side.counts, ddof=0) for side in (users, items))
    return int((np.linalg.eigvals(user_spread @ item_spread).real > _USED_VARIANCE).sum())
