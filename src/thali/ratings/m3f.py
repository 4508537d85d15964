"""Max-margin matrix factorisation (Rennie and Srebro, 2005), and its Gibbs form (Xu, Zhu and Zhang, 2013)."""

from dataclasses import dataclass
from typing import Literal

from thali.model.run import Run
from thali.model.settings import setting
from thali.ratings.base import RatingBase
from thali.ratings.fit.alternating import loop
from thali.ratings.fit.alternating.margins import Margins
from thali.ratings.fit.observed import Observed
from thali.ratings.record.factors import Factors


@dataclass(kw_only=True, eq=False)
class M3F(RatingBase):
    """Real factors and biases under the hinge loss, with thresholds between the levels for each user.

    Args:
        method: "mode" minimises the penalised loss. "gibbs" averages a chain, and is usually more accurate.
        n_factors: The length of a user's and an item's vector.
        cost: The papers' C, at their margin of 9. None sets it from the rating scale: 0.05 for five stars.
        iterations: Updates of both sides. A chain's first quarter is discarded.
    """

    method: Literal["mode", "gibbs"] = "mode"
    n_factors: int = setting(32, least=1, most=512)
    cost: float | None = setting(None, least=1e-6, most=100)
    iterations: int = setting(50, least=1)

    def _train(self, observed: Observed, run: Run) -> Factors:
        sampling = self.method == "gibbs"
        margins = Margins(observed, run, self.cost, sampling=sampling)
        estimate = loop.alternate(
            observed,
            run,
            lambda: margins.start_real(self.n_factors),
            margins.update_real,
            width=self.n_factors,
            steps=self.iterations,
            averaged=self.iterations - self.iterations // 4 if sampling else 1,
        )
        loop.warn_if_collapsed(estimate, "Try a higher cost.")
        return margins.factors(estimate)
