"""The max-margin likelihood as M3F and IPM3F use it: its scale for the data at hand, and its step."""

import numpy as np

from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.regression import block_of, row_blocks
from thali.numerics.streams import generator, key_of
from thali.ratings.fit._hinge import Hinge, ScoredRatings, collapse_users
from thali.ratings.fit.alternating import loop
from thali.ratings.fit.alternating.loop import RatingEstimate, crowding
from thali.ratings.fit.assembly import factors_from_rows
from thali.ratings.fit.observed import Observed
from thali.ratings.record.factors import Factors

MARGIN = 9.0  # the papers' unit of score
CENTRE_SCALE = 1.5 * MARGIN  # how far the users' mean thresholds stray from even spacing
THRESHOLD_SCALE = 0.6 * MARGIN  # and one user's from that mean
_COST = 0.05
_NOISE = 1.3 * MARGIN  # of the normal link that turns scores into probabilities
# A real factor's prior variance for each unit of slack. A mode overfits where an average does not, so it is tighter.
MODE_VARIANCE, DRAW_VARIANCE = 16.0, 28.0


class Margins:
    """The hinge loss of some ratings at every threshold of their users."""

    def __init__(self, observed: Observed, run: Run, cost: float | None, *, sampling: bool) -> None:
        self.observed, self.run, self.sampling, self.levels = observed, run, sampling, observed.by_user.data
        counts = np.bincount(self.levels, minlength=len(observed.levels))
        positions = np.arange(len(counts))
        mean = np.average(positions, weights=counts)
        # How many thresholds a typical error crosses, where five stars as people use them count as 1.
        self.spread = float(np.sqrt((np.average((positions - mean) ** 2, weights=counts) + 0.75) / 2))
        self.cost = _COST / self.spread**2 if cost is None else float(cost)
        self.bias_scale = MARGIN * self.spread
        # Priors on factors scale with this, so that they shrink noise equally on dense and on sparse data.
        self.slack = self.spread / crowding(observed)
        self.factor_scale = ((DRAW_VARIANCE if sampling else MODE_VARIANCE) * self.slack) ** 0.5
        self.objective = "objective: hinge minus the log prior of a draw" if sampling else "objective: hinge plus KL"
        self.even = 2 * MARGIN * (positions[:-1] + 0.5 - mean)

    def start(self, users: Array, items: Array) -> RatingEstimate:
        thresholds = np.tile(self.even.astype(np.float32), (len(users), 1))
        return RatingEstimate(users, items, thresholds, _NOISE * max(self.spread, 1))

    def collapse(self, estimate: RatingEstimate, step: int, penalty: float | None = None) -> loop.Terms:
        """Update the thresholds, and return each rating's weight and potential, user by user.

        Given the `penalty` on the estimate's rows, also trace its objective.
        """
        ratings, key = self.observed.by_user, key_of(self.run.seed, step, 0)
        scores, centres = estimate.scores(self.observed, self.run.workers), self._centres(estimate.thresholds, step)
        hinge = Hinge(self.cost, MARGIN, centres, np.eye(len(centres)) / THRESHOLD_SCALE**2, self.sampling)
        strays = loop.penalty(estimate.thresholds - centres, THRESHOLD_SCALE) + loop.penalty(
            centres - self.even, CENTRE_SCALE
        )
        weights, potentials = np.empty((2, len(scores)), np.float32)

        def collapse(users: slice) -> float:
            starts, own = block_of(ratings, users)
            block = ScoredRatings(starts, self.levels[own], scores[own], weights[own], potentials[own])
            return collapse_users(block, estimate.thresholds[users], hinge, key, users.start)

        shortfall = sum(self.run.workers.map(collapse, row_blocks(ratings)))
        if penalty is not None:
            self.run.trace(self.objective, step, self.cost * shortfall + strays + penalty)
            self.run.trace("hinge loss of a rating, in margins", step, shortfall / MARGIN / len(scores))
        return weights, potentials

    def bias_penalty(self, estimate: RatingEstimate) -> float:
        return sum(loop.penalty(rows[:, 0], self.bias_scale) for rows in (estimate.users, estimate.items))

    def start_real(self, n_factors: int) -> RatingEstimate:
        return self.start(*loop.random_rows(self.observed, n_factors, self.factor_scale / 2, self.run.seed))

    def update_real(self, estimate: RatingEstimate, step: int, *, traced: bool = True) -> None:
        """Take one step of M3F."""
        penalty = sum(loop.penalty(rows[:, 1:], self.factor_scale) for rows in (estimate.users, estimate.items))
        terms = self.collapse(estimate, step, penalty + self.bias_penalty(estimate) if traced else None)
        prior = loop.independent(self.bias_scale, self.factor_scale, estimate.users.shape[1] - 1)
        loop.update_both(self.observed, self.run, estimate, terms, (prior, prior), step if self.sampling else None)

    def factors(self, estimate: RatingEstimate) -> Factors:
        self.run.fact("cost used", self.cost)
        return factors_from_rows(self.observed, estimate.users, estimate.items, estimate.noise, estimate.thresholds)

    def _centres(self, thresholds: Array, step: int) -> Array:
        precision = CENTRE_SCALE**-2 + len(thresholds) / THRESHOLD_SCALE**2
        potential = self.even / CENTRE_SCALE**2 + thresholds.sum(axis=0, dtype=np.float64) / THRESHOLD_SCALE**2
        return generator(self.run.seed, step).normal(potential / precision, precision**-0.5 if self.sampling else 0)
