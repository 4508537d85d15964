"""The default rating model."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from thali.data.features import Features
from thali.model.run import Run
from thali.ratings.base import RatingBase
from thali.ratings.fit.ease import EasePlan
from thali.ratings.fit.sampling.sampler import SweepPlan, sample_factors
from thali.ratings.fit.sampling.steps import MAX_MARGIN, PROBIT
from thali.ratings.fit.source import RatingMatrix
from thali.ratings.fit.spectrum import Spectrum
from thali.ratings.queries.cold_items import dense_features
from thali.ratings.record.factors import Factors

_EFFORTS = {
    "quick": (SweepPlan(width=16, sweeps=12, burn_in=4), EasePlan(rank=96, pair_effort=128)),
    "normal": (SweepPlan(width=32, sweeps=80, burn_in=12, most_sweeps=240), EasePlan()),
    "thorough": (SweepPlan(width=64, sweeps=240, burn_in=30), EasePlan(rank=256, passes=4, pair_effort=1024)),
}


@dataclass(kw_only=True, eq=False)
class RatingModel(RatingBase):
    """Ordinal matrix factorisation by Gibbs sampling, with learned priors, so there is no rank or penalty to tune.

    `effort` trades time for accuracy. `likelihood` is "probit" or "max-margin" (a hinge loss at each threshold).
    `liked` is the lowest rating that counts as liking; by default, 70% of the way up the scale.
    """

    effort: Literal["quick", "normal", "thorough"] = "normal"
    likelihood: Literal["probit", "max-margin"] = "probit"

    _is_distributed: ClassVar[bool] = True

    @property
    def n_dimensions_(self) -> int:
        """How many dimensions of taste the data used, beside the biases."""
        return self._record.factors.n_dimensions

    @property
    def _n_factors(self) -> int:
        return self._record.factors.users.rows.shape[1] - 1

    def _ease_plan(self) -> EasePlan:
        return _EFFORTS[self.effort][1]

    def _learn(self, matrix: RatingMatrix, spectrum: Spectrum, features: list[Features | None], run: Run) -> Factors:
        plan = _EFFORTS[self.effort][0].fitted_to(int(matrix.by_user.sizes.sum()), len(matrix.users), len(matrix.items))
        sides = zip(features, (matrix.users, matrix.items), strict=True)
        tables = [None if table is None else dense_features(table, ids) for table, ids in sides]
        likelihood = PROBIT if self.likelihood == "probit" else MAX_MARGIN
        ratings = matrix.by_user, matrix.by_item
        factors = sample_factors(ratings, tables, spectrum, len(matrix.scale), likelihood, plan, run)
        run.fact("sweeps", plan.sweeps)
        run.fact("dimensions used", f"{factors.n_dimensions} of {plan.width - 1}")
        return factors
