"""The sampler's prior on a relation's weights, which is learned with them.

A feature's weight with itself is normal around a common mean, and its weights with the others around zero, each kind
with its own variance. Where nodes link only to their like, the second variance falls, and a further feature is cheap.
"""

from typing import NamedTuple, Self

import numpy as np

from thali.numerics.arrays import Array

VARIANCE = 4.0  # of the mean and of the linear terms
BIAS_SCALE = 2.5  # the bias's prior is this much wider, since links are rare
OWN_VARIANCES = np.geomspace(0.5, 8, 5)  # equally likely
CROSS_VARIANCES = np.geomspace(1 / 64, 8, 19)


class WeightPrior(NamedTuple):
    own_mean: float = 0.0
    own_variance: float = VARIANCE
    cross_variance: float = VARIANCE

    def moments(self, is_own: Array) -> tuple[Array, Array]:
        """Return the means and variances of some weights, of which a mask marks those on the diagonal."""
        return is_own * self.own_mean, np.where(is_own, self.own_variance, self.cross_variance)

    def redrawn(self, weights: Array, symmetric: bool, rng: np.random.Generator) -> Self:
        """Take a Gibbs step, given the weights among the features that are in use."""
        own, others = weights.diagonal(), ~np.eye(len(weights), dtype=bool)
        precision = 1 / VARIANCE + len(own) / self.own_variance
        mean = float(rng.normal(own.sum() / self.own_variance / precision, precision**-0.5))
        cross = weights[np.triu(others) if symmetric else others]
        return type(self)(mean, _variance(own - mean, OWN_VARIANCES, rng), _variance(cross, CROSS_VARIANCES, rng))


def _variance(values: Array, choices: Array, rng: np.random.Generator) -> float:
    logs = -(np.sum(values**2, dtype=np.float64) / choices + len(values) * np.log(choices)) / 2
    return float(choices[np.argmax(logs + rng.gumbel(size=len(choices)))])
