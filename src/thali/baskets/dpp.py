"""The determinantal point process, the classic model of sets whose items repel each other."""

from dataclasses import dataclass
from typing import Literal

from thali.baskets.base import SetModel
from thali.baskets.fit.corpus import Corpus
from thali.baskets.fit.determinants.trainer import train_dpp
from thali.baskets.record.dpp import Dpp
from thali.errors import InputError
from thali.model.run import Run
from thali.numerics.arrays import Array

_MOST_ITEMS = 2000


@dataclass(kw_only=True, eq=False)
class DPP(SetModel):
    """A set's probability is proportional to the determinant of its minor of a learned items x items matrix.

    Its likelihoods, marginals and samples are exact. Fitting takes time cubic in the number of items: a warning says
    at the start if it may take minutes, and more than 2,000 items are refused.
    """

    method: Literal["fixed-point", "em"] = "fixed-point"

    @property
    def kernel_(self) -> Array:
        """The matrix L, in the order of `items_`: P(S) = det L[S, S] / det(L + I)."""
        distribution = self._record.distribution
        assert isinstance(distribution, Dpp)
        return distribution.matrix.copy()

    def _train(self, corpus: Corpus, run: Run) -> Dpp:
        if corpus.n_items > _MOST_ITEMS:
            raise InputError(
                f"A DPP takes at most {_MOST_ITEMS:,} items, because its fit is cubic in their number, and the data "
                f"has {corpus.n_items:,}. Use BasketModel, which has no such limit."
            )
        return train_dpp(corpus, self.method, run)
