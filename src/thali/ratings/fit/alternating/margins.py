"""The max-margin likelihood as M3F and IPM3F use it: its scale for the data at hand, and its step."""

import numpy as np

from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.regression import block_of, row_blocks
from thali.numerics.streams import generator, key_of
from thali.ratings.fit._hinge import Hinge, ScoredRatings, collapse_users
from thali.ratings.fit.alternating.loop import RatingEstimate, crowding
from thali.ratings.fit.assembly import factors_from_rows
from thali.ratings.fit.observed import Observed
from thali.ratings.record.factors import Factors

MARGIN = 9.0  # the papers' unit of score
CENTRE_SCALE = 1.5 * MARGIN  # how far the users' mean thresholds stray from even spacing
THRESHOLD_SCALE = 0.6 * MARGIN  # and one user's from that mean
_COST = 0.05
_NOISE = 1.3 * MARGIN  # of the normal link that turns scores into probabilities
_TRACED = 20_000  # thresholds that the traced loss is measured on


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
        # Priors on factors widen with this, which keeps the effect of noise on them the same for any data.
        self.slack = self.spread / crowding(observed)
        self.even = 2 * MARGIN * (positions[:-1] + 0.5 - mean)

    def start(self, users: Array, items: Array) -> RatingEstimate:
        thresholds = np.tile(self.even.astype(np.float32), (len(users), 1))
        return RatingEstimate(users, items, thresholds, _NOISE * max(self.spread, 1))

    def collapse(self, estimate: RatingEstimate, step: int) -> tuple[Array, Array]:
        """Update the thresholds, and return each rating's weight and potential, user by user."""
        ratings, key = self.observed.by_user, key_of(self.run.seed, step, 0)
        scores = estimate.scores(self.observed, self.run.workers)
        precision = np.eye(len(self.even)) / THRESHOLD_SCALE**2
        hinge = Hinge(self.cost, MARGIN, self._centres(estimate.thresholds, step), precision, self.sampling)
        weights, potentials = np.empty((2, len(scores)), np.float32)

        def collapse(users: slice) -> None:
            starts, own = block_of(ratings, users)
            block = ScoredRatings(starts, self.levels[own], scores[own], weights[own], potentials[own])
            collapse_users(block, estimate.thresholds[users], hinge, key, users.start)

        self.run.workers.map(collapse, row_blocks(ratings))
        self.run.trace("hinge loss", step, self._loss(estimate.thresholds, scores))
        return weights, potentials

    def factors(self, estimate: RatingEstimate) -> Factors:
        self.run.fact("cost used", self.cost)
        return factors_from_rows(self.observed, estimate.users, estimate.items, estimate.noise, estimate.thresholds)

    def _centres(self, thresholds: Array, step: int) -> Array:
        precision = CENTRE_SCALE**-2 + len(thresholds) / THRESHOLD_SCALE**2
        potential = self.even / CENTRE_SCALE**2 + thresholds.sum(axis=0, dtype=np.float64) / THRESHOLD_SCALE**2
        return generator(self.run.seed, step).normal(potential / precision, precision**-0.5 if self.sampling else 0)

    def _loss(self, thresholds: Array, scores: Array) -> float:
        """Return the mean loss of a rating, in margins."""
        entries = np.arange(0, len(scores), 1 + len(scores) * len(self.even) // _TRACED)
        users = np.searchsorted(self.observed.by_user.starts, entries, side="right") - 1
        sides = np.where(self.levels[entries, None] <= np.arange(len(self.even)), 1, -1)
        return float(np.maximum(1 - sides * (thresholds[users] - scores[entries, None]) / MARGIN, 0).sum(1).mean())
