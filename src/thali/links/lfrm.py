"""The generative latent feature relational model."""

from dataclasses import dataclass

from thali.links.fit.latent.cells import Cells
from thali.links.fit.latent.gibbs import SWEEPS, sample_latent
from thali.links.latent import LatentLinkModel
from thali.links.record.latent import LatentFeatures
from thali.model.run import Run
from thali.model.settings import setting


@dataclass(kw_only=True, eq=False)
class LFRM(LatentLinkModel):
    """Binary node features under the Indian buffet process and a logistic likelihood, by Gibbs sampling.

    It scores pairs as MedLFRM does, and `predict` gives the log-odds of a link, averaged over the posterior.

    Args:
        max_features: A cap on the number of features, which the data chooses. Reaching it is warned of.
            With more than 8 relations, about all are used.
        concentration: The number of features that a node is expected to hold before the data is seen.
        sweeps: The length of the chain. Its first quarter is discarded.
    """

    concentration: float = setting(3.0, least=0.001, most=1000)
    sweeps: int = setting(SWEEPS, least=1)

    def _train(self, cells: Cells, run: Run) -> LatentFeatures:
        return sample_latent(
            cells, run, max_features=int(self.max_features), concentration=self.concentration, sweeps=int(self.sweeps)
        )
