"""The default model of baskets."""

from dataclasses import dataclass
from typing import ClassVar

from thali.baskets.base import SetModel
from thali.baskets.fit.completion.trainer import train_flic
from thali.baskets.fit.corpus import Corpus
from thali.baskets.record.flic import Flic
from thali.model.run import Run


@dataclass(kw_only=True, eq=False)
class BasketModel(SetModel):
    """FLIC (facility location with complements): latent dimensions and sparse pair terms.

    Its likeliest completions are reranked with co-purchase counts, which serves small carts and rare items. It sizes
    itself to the data and stops on a validation slice, so there is nothing to tune. The probabilities of whole
    baskets come from a mixture of junction trees, which is matched to the same baskets' counts.
    """

    _is_distributed: ClassVar[bool] = True
    _has_joint: ClassVar[bool] = True

    def _train(self, corpus: Corpus, run: Run) -> Flic:
        return train_flic(corpus, run)
