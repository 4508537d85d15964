"""Infinite probabilistic max-margin matrix factorisation (Xu, Zhu and Zhang, 2012 and 2013)."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from thali.errors import counted, option, warn
from thali.model.run import Run
from thali.model.settings import setting
from thali.numerics.arrays import Array
from thali.numerics.streams import generator
from thali.ratings.base import RatingBase
from thali.ratings.fit.alternating import loop
from thali.ratings.fit.alternating.loop import RatingEstimate
from thali.ratings.fit.alternating.margins import Margins
from thali.ratings.fit.binary.averages import blended_after_matching, pruned
from thali.ratings.fit.binary.start import binary_start
from thali.ratings.fit.binary.steps import COUNT, BinarySteps
from thali.ratings.fit.observed import Observed
from thali.ratings.record.factors import Factors

_ITERATIONS = {"variational": 30, "gibbs": 80}
_WARM_UP = 10  # variational steps that start a chain


@dataclass(kw_only=True, eq=False)
class IPM3F(RatingBase):
    """Users hold binary features under the Indian buffet process, items load on them, and the loss is the hinge.

    Both fits start with one feature for each dimension that stands out from the noise. Users and items also have
    biases, and each user has thresholds.

    Args:
        method: "variational" fits a stick-breaking posterior to those features. "gibbs" runs a chain that also adds,
            deletes, splits and merges them.
        max_features: A cap that bounds time and memory. Reaching it is warned of.
        concentration: The number of features that a user is expected to hold before the data is seen.
        cost: The papers' C, at their margin of 9. None sets it from the rating scale: 0.05 for five stars. A higher
            cost brings more features.
        iterations: Updates of both sides: by default 30, or 80 for a chain, whose first quarter is discarded.
    """

    method: Literal["variational", "gibbs"] = "variational"
    max_features: int = setting(100, least=1, most=512)
    concentration: float = setting(3.0, least=0.001, most=1000)
    cost: float | None = setting(None, least=1e-6, most=100)
    iterations: int | None = setting(None, least=1)

    @property
    def n_features_(self) -> int:
        """The number of features that some user more likely holds than not."""
        return self._record.factors.n_dimensions

    @property
    def memberships_(self) -> Array:
        """The chance that each of `users_` holds each feature, with the commonest feature first."""
        return np.clip(self._record.factors.users.rows[:-1, 1 : 1 + self.n_features_], 0, 1)

    def _train(self, observed: Observed, run: Run) -> Factors:
        chain, iterations = self.method == "gibbs", self.iterations or _ITERATIONS[self.method]
        bounding, drawing = (
            BinarySteps(
                Margins(observed, run, self.cost, sampling=sampling), float(self.concentration), sampling == chain
            )
            for sampling in (False, True)
        )

        def start() -> RatingEstimate:
            with run.stage("Finding features"):
                found = binary_start(bounding.margins, self.max_features)
            spare = (0, 0), (0, chain * (1 + self.max_features - found.users.shape[1]))
            return replace(found, users=np.pad(found.users, spare), items=np.pad(found.items, spare))

        def update(estimate: RatingEstimate, step: int) -> None:
            if chain and step == _WARM_UP:
                chances = estimate.users[:, 1:]
                chances[:] = generator(run.seed, step, 3).random(chances.shape) < chances
            (drawing.draw if chain and step >= _WARM_UP else bounding.settle)(estimate, step)

        averaged = iterations - iterations // 4 if chain else 1
        estimate = loop.alternate(
            observed,
            run,
            start,
            update,
            width=self.max_features,
            steps=iterations + chain * _WARM_UP,
            averaged=averaged,
            blend=blended_after_matching,
        )
        if any(count == self.max_features for _, count in run.account.traces[COUNT][-averaged:]):
            warn(
                f"IPM3F reached its cap of {counted(self.max_features, 'feature')}, so the data did not decide their "
                f"number. Raise {option('max_features')}, or lower {option('cost')}."
            )
        estimate = pruned(estimate)
        run.fact(COUNT, estimate.users.shape[1] - 1)
        run.fact("features per user", float(estimate.users[:, 1:].sum(dtype=np.float64)) / observed.n_users)
        loop.warn_if_collapsed(estimate, "Try a higher cost.")
        return bounding.margins.factors(estimate)
