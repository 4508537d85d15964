"""FLID, the facility location diversity model of Tschiatschek, Djolonga and Krause (AISTATS 2016)."""

from dataclasses import dataclass
from typing import Literal

from thali.baskets.base import SetModel
from thali.baskets.fit.contrast.trainer import FlidTrainer
from thali.baskets.fit.corpus import Corpus
from thali.baskets.record.flic import Flic
from thali.model.run import Run
from thali.model.settings import setting
from thali.numerics.arrays import Array


@dataclass(kw_only=True, eq=False)
class FLID(SetModel):
    """Items have a utility, and a set is penalised where its items share a latent dimension.

    It is trained to tell the data from `noise_ratio` times as many sets of independent items, for `epochs` passes
    over both. `step_size` is the optimizer's first step. The paper's is 0.01 for SGD and 1 for AdaGrad. Those are the
    defaults, but AdaGrad's falls to 0.5 from five to ten dimensions.

    It can push items apart but not draw them together, so `BasketModel` completes baskets better.
    """

    n_dimensions: int = setting(10, least=1, most=1000)
    noise_ratio: float = setting(10, above=0, most=1_000_000)
    epochs: int = setting(20, least=1)
    optimizer: Literal["adagrad", "sgd"] = "adagrad"
    step_size: float | None = setting(None, above=0, most=100)

    @property
    def utilities_(self) -> Array:
        """The utility of each of `items_`."""
        return self._flic.utilities.copy()

    @property
    def weights_(self) -> Array:
        """How much each of `items_` covers each latent dimension (items x dimensions). None is negative."""
        return self._flic.weights[:, self._flic.signs != 0]

    def log_partition(self, *, return_error: bool = False) -> float | tuple[float, float]:
        """Return log Z: exact where that is quick, else by annealed importance sampling.

        `return_error=True` also returns its standard error, which is 0 where it is exact.
        """
        (log_empty,), (error,) = self.log_prob([[]], return_error=True)  # the empty set's weight is 1
        return (-float(log_empty), float(error)) if return_error else -float(log_empty)

    def _train(self, corpus: Corpus, run: Run) -> Flic:
        settings = self.n_dimensions, self.noise_ratio, self.epochs, self.optimizer, self.step_size
        return FlidTrainer(corpus, run, *settings).train()
