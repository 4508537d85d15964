"""The model in which items are independent."""

from dataclasses import dataclass

import numpy as np

from thali.baskets.base import SetModel
from thali.baskets.fit.corpus import Corpus
from thali.baskets.record.flic import Flic
from thali.model.run import Run
from thali.numerics.arrays import Array


@dataclass(kw_only=True, eq=False)
class Modular(SetModel):
    """Each item is in a basket independently, with its smoothed frequency: the baseline that ranks by popularity."""

    @property
    def utilities_(self) -> Array:
        """The log odds of each item."""
        return self._flic.utilities.copy()

    def _train(self, corpus: Corpus, run: Run) -> Flic:
        no_weights = np.zeros((corpus.n_items, 0), np.float32)
        return Flic.without_pairs(corpus.log_odds.astype(np.float32), no_weights, np.zeros(0, np.float32))
