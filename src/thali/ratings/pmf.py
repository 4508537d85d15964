"""Matrix factorisation under squared error: PMF and its Bayesian form (Salakhutdinov and Mnih, 2008)."""

from dataclasses import dataclass

import numpy as np

from thali.errors import InputError
from thali.model.run import Run
from thali.model.settings import setting
from thali.numerics.arrays import Array
from thali.numerics.streams import generator
from thali.ratings.alternating.loop import (
    Estimate,
    alternate,
    crowding,
    draw_key,
    independent,
    random_rows,
    update_side,
    warn_if_collapsed,
)
from thali.ratings.base import RatingBase
from thali.ratings.factors import Factors, Normal
from thali.ratings.observed import Observed
from thali.ratings.sampling.priors import draw_normal_wishart

_PENALTY = 0.55  # for each unit of crowding
_BIAS_PENALTY = 4.0
_LEAST_NOISE = 0.2
_WARM_UP = 4  # steps of PMF that start BPMF's chain


@dataclass(kw_only=True, eq=False)
class PMF(RatingBase):
    """Probabilistic matrix factorisation, with biases, at its posterior mode by alternating least squares.

    Args:
        n_factors: The length of a user's and an item's vector.
        penalty: The weight of the vectors' squared lengths against the squared errors, for ratings scaled to a
            variance of 1. None sets it from the number of ratings that a user and an item have.
        iterations: Updates of both sides.
    """

    n_factors: int = setting(32, least=1, most=512)
    penalty: float | None = setting(None, least=1e-4, most=1e9)
    iterations: int = setting(15, least=1)

    def _train(self, observed: Observed, run: Run) -> Factors:
        squares = _Squares(observed, run)
        penalty = _PENALTY * crowding(observed) if self.penalty is None else float(self.penalty)
        run.fact("penalty used", penalty)
        estimate = alternate(
            observed,
            run,
            lambda: squares.start(self.n_factors),
            lambda estimate, step: squares.descend(estimate, step, penalty),
            width=self.n_factors,
            steps=self.iterations,
        )
        warn_if_collapsed(estimate, "Try a lower penalty.")
        return squares.factors(estimate)


@dataclass(kw_only=True, eq=False)
class BPMF(RatingBase):
    """Bayesian probabilistic matrix factorisation, with biases, by Gibbs sampling. It learns its priors and noise.

    Args:
        n_factors: The length of a user's and an item's vector.
        iterations: The length of the chain. Its first quarter is discarded.
    """

    n_factors: int = setting(32, least=1, most=512)
    iterations: int = setting(80, least=1)

    def _train(self, observed: Observed, run: Run) -> Factors:
        squares, penalty = _Squares(observed, run), _PENALTY * crowding(observed)
        width = min(self.n_factors, len(observed.by_user), len(observed.by_item))

        def update(estimate: Estimate, step: int) -> None:
            if step < _WARM_UP:
                squares.descend(estimate, step, penalty)
            else:
                squares.draw(estimate, step)

        estimate = alternate(
            observed,
            run,
            lambda: squares.start(width),
            update,
            width=width,
            steps=_WARM_UP + self.iterations,
            averaged=self.iterations - self.iterations // 4,
        )
        # The product of two averages is not the average product; on little data, that shifts every score.
        estimate.items[:, 0] += squares.residuals(estimate).mean()
        warn_if_collapsed(estimate, "Try RatingModel.")
        return squares.factors(estimate)


class _Squares:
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
        self.levels = ((observed.levels - self.mean) / self.scale).astype(np.float32)

    def start(self, n_factors: int) -> Estimate:
        users, items = random_rows(self.observed, n_factors, 0.1, self.run.seed)
        return Estimate(users, items, np.zeros((len(users), 0), np.float32), 1.0)

    def descend(self, estimate: Estimate, step: int, penalty: float) -> None:
        prior = independent(_BIAS_PENALTY**-0.5, penalty**-0.5, estimate.users.shape[1] - 1)
        self._update(estimate, (prior, prior), 1.0, step, sampling=False)
        errors = self._errors(estimate, step)
        estimate.noise = max(float(np.sqrt(np.mean(errors**2, dtype=np.float64))), _LEAST_NOISE)

    def draw(self, estimate: Estimate, step: int) -> None:
        rng = generator(self.run.seed, step, 0)
        users, items = (Normal(*draw_normal_wishart(rows, rng)) for rows in (estimate.users, estimate.items))
        self._update(estimate, (users, items), estimate.noise**-2, step, sampling=True)
        errors = self._errors(estimate, step)
        estimate.noise = float(np.sqrt((1 + np.sum(errors**2, dtype=np.float64) / 2) / rng.gamma(1 + len(errors) / 2)))

    def residuals(self, estimate: Estimate) -> Array:
        return self.levels[self.observed.by_user.values] - estimate.scores(self.observed, self.run.workers)

    def factors(self, estimate: Estimate) -> Factors:
        users, items = estimate.users * self.scale, estimate.items
        return Factors.of(
            self.observed,
            users[:, 1:],
            items[:, 1:],
            noise=estimate.noise * self.scale,
            user_bias=users[:, 0],
            item_bias=items[:, 0] * self.scale + self.mean,
        )

    def _update(
        self, estimate: Estimate, priors: tuple[Normal, Normal], precision: float, step: int, *, sampling: bool
    ) -> None:
        by_user, by_item, workers = self.observed.by_user, self.observed.by_item, self.run.workers
        weights, pulls = np.full(len(by_user.indices), precision, np.float32), self.levels * np.float32(precision)
        keys = [draw_key(self.run, sampling, step, stage) for stage in (1, 2)]
        estimate.users = update_side(
            by_user, estimate.items, weights, pulls[by_user.values], priors[0], keys[0], workers
        )
        estimate.items = update_side(
            by_item, estimate.users, weights, pulls[by_item.values], priors[1], keys[1], workers
        )

    def _errors(self, estimate: Estimate, step: int) -> Array:
        errors = self.residuals(estimate)
        self.run.trace("training RMSE", step, self.scale * np.sqrt(np.mean(errors**2, dtype=np.float64)))
        return errors
