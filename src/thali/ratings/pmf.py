"""Matrix factorisation under squared error: PMF and its Bayesian form (Salakhutdinov and Mnih, 2008)."""

from dataclasses import dataclass

from thali.model.run import Run
from thali.model.settings import setting
from thali.ratings.base import RatingBase
from thali.ratings.fit.alternating import loop
from thali.ratings.fit.alternating.loop import RatingEstimate
from thali.ratings.fit.alternating.squares import Squares
from thali.ratings.fit.observed import Observed
from thali.ratings.record.factors import Factors

_PENALTY = 0.55  # for each unit of crowding
_WARM_UP = 4  # steps of PMF that start BPMF's chain
_PMF_OBJECTIVE = "objective: squared error plus penalty"
_BPMF_OBJECTIVE = "objective: minus the log density of a draw"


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
        squares = Squares(observed, run)
        penalty = _PENALTY * loop.crowding(observed) if self.penalty is None else float(self.penalty)
        run.fact("penalty used", penalty)
        estimate = loop.alternate(
            observed,
            run,
            lambda: squares.start(self.n_factors),
            lambda estimate, step: run.trace(_PMF_OBJECTIVE, step, squares.descend(estimate, step, penalty)),
            width=self.n_factors,
            steps=self.iterations,
        )
        loop.warn_if_collapsed(estimate, "Try a lower penalty.")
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
        squares, penalty = Squares(observed, run), _PENALTY * loop.crowding(observed)
        width = min(self.n_factors, len(observed.by_user), len(observed.by_item))

        def update(estimate: RatingEstimate, step: int) -> None:
            if step < _WARM_UP:
                squares.descend(estimate, step, penalty)
            else:
                run.trace(_BPMF_OBJECTIVE, step - _WARM_UP, squares.draw(estimate, step))

        estimate = loop.alternate(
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
        loop.warn_if_collapsed(estimate, "Try RatingModel.")
        return squares.factors(estimate)
