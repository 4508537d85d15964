"""The normal likelihood of PMF and BPMF."""

import numpy as np

from thali.errors import InputError
from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.streams import generator
from thali.ratings.fit.alternating import loop
from thali.ratings.fit.alternating.loop import RatingEstimate
from thali.ratings.fit.assembly import factors_from_rows
from thali.ratings.fit.observed import Observed
from thali.ratings.fit.sampling.priors import draw_normal_wishart
from thali.ratings.record.factors import Factors, Normal

_BIAS_PENALTY = 4.0
_LEAST_NOISE = 0.2


class Squares:
    """Steps under a normal likelihood, on ratings scaled to a mean of 0 and a variance of 1."""

    def __init__(self, observed: Observed, run: Run) -> None:
        self.observed, self.run = observed, run
        ratings = observed.levels[observed.by_user.values]
        self.mean, self.scale = float(ratings.mean()), float(ratings.std())
        if not 1e-3 < self.scale < 1e4 or abs(self.mean) > 1e3 * self.scale:  # the record keeps ratings' own units
            raise InputError(
                f"Ratings with a mean of {self.mean:g} and a deviation of {self.scale:g} are beyond this model's "
                "precision. Rescale them, or use RatingModel."
            )
        self.count = len(ratings)
        self.levels = ((observed.levels - self.mean) / self.scale).astype(np.float32)

    def start(self, n_factors: int) -> RatingEstimate:
        users, items = loop.random_rows(self.observed, n_factors, 0.1, self.run.seed)
        return RatingEstimate(users, items, np.zeros((len(users), 0), np.float32), 1.0)

    def descend(self, estimate: RatingEstimate, step: int, penalty: float) -> float:
        """Take one step of PMF, and return its objective: half of the squared errors and penalties."""
        prior = loop.independent(_BIAS_PENALTY**-0.5, penalty**-0.5, estimate.users.shape[1] - 1)
        loop.update_both(self.observed, self.run, estimate, self._terms(1), (prior, prior), None)
        squares = self._squared_error(estimate, step)
        estimate.noise = max((squares / self.count) ** 0.5, _LEAST_NOISE)
        return squares / 2 + _distance(estimate.users, prior) + _distance(estimate.items, prior)

    def draw(self, estimate: RatingEstimate, step: int) -> float:
        """Take one sweep of BPMF, and return minus the log density of the ratings and rows, given their priors."""
        rng = generator(self.run.seed, step, 0)
        users, items = (Normal(*draw_normal_wishart(rows, rng)) for rows in (estimate.users, estimate.items))
        loop.update_both(self.observed, self.run, estimate, self._terms(estimate.noise**-2), (users, items), step)
        squares = self._squared_error(estimate, step)
        estimate.noise = float(np.sqrt((1 + squares / 2) / rng.gamma(1 + self.count / 2)))
        objective = squares / (2 * estimate.noise**2) + self.count * np.log(estimate.noise)
        for rows, prior in (estimate.users, users), (estimate.items, items):
            objective += _distance(rows, prior) - len(rows) * np.linalg.slogdet(prior.precision)[1] / 2
        return float(objective)

    def residuals(self, estimate: RatingEstimate) -> Array:
        return self.levels[self.observed.by_user.values] - estimate.scores(self.observed, self.run.workers)

    def factors(self, estimate: RatingEstimate) -> Factors:
        items = np.column_stack([estimate.items[:, 0] * self.scale + self.mean, estimate.items[:, 1:]])
        return factors_from_rows(self.observed, estimate.users * self.scale, items, estimate.noise * self.scale)

    def _terms(self, precision: float) -> loop.Terms:
        ratings = self.levels[self.observed.by_user.values]
        return np.full(len(ratings), precision, np.float32), ratings * np.float32(precision)

    def _squared_error(self, estimate: RatingEstimate, step: int) -> float:
        squares = float(np.sum(self.residuals(estimate) ** 2, dtype=np.float64))
        self.run.trace("training RMSE", step, self.scale * (squares / self.count) ** 0.5)
        return squares


def _distance(rows: Array, prior: Normal) -> float:
    """Return half the rows' summed squared Mahalanobis distances from the prior's mean."""
    return float(np.sum((rows - prior.mean) @ prior.precision * (rows - prior.mean)) / 2)
