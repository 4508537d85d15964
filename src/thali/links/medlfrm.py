"""The max-margin latent feature relational model."""

from dataclasses import dataclass

from thali.errors import InputError, option
from thali.links.fit.latent.cells import Cells
from thali.links.fit.latent.selection import counted_features
from thali.links.fit.latent.variational import MarginPlan, fit_latent
from thali.links.latent import LatentLinkModel
from thali.links.record.latent import LatentFeatures
from thali.model.run import Run
from thali.model.settings import setting


@dataclass(kw_only=True, eq=False)
class MedLFRM(LatentLinkModel):
    """Binary node features under the Indian buffet process, fitted to the hinge loss by variational inference.

    A pair scores `z[source] @ W[relation] @ z[target]` plus a linear term in its attributes. All relations share the
    features. A graph with too many pairs to list is fitted by stochastic updates, at a cost that follows its links.

    Args:
        max_features: A cap on the number of features, which the data chooses. Reaching it is warned of.
            With more than 8 relations, about all are used.
        concentration: The number of features that a node is expected to hold before the data is seen.
        cost: The paper's C, for a link; non-links cost less, by how much commoner they are. None gives the Bayesian
            form, which learns the weights' prior variance instead.
        margin: How far from zero a score must be to cost nothing.
        symmetric: Whether a pair scores the same either way round. By default, if the graph is undirected.
        rounds: Updates of all the features and weights. Scores are averaged over the last two thirds.
    """

    concentration: float = setting(MarginPlan.concentration, least=0.001, most=1000)
    cost: float | None = setting(MarginPlan.cost, least=1e-6, most=1e6)
    margin: float = setting(MarginPlan.margin, least=0.001, most=1000)
    symmetric: bool | None = None
    rounds: int = setting(MarginPlan.rounds, least=1)

    def _train(self, cells: Cells, run: Run) -> LatentFeatures:
        if self.symmetric is not None and self.symmetric != cells.symmetric:
            if not self.symmetric:
                raise InputError(f"Only a directed graph can be asymmetric. Read it with {option('directed', True)}.")
            cells = cells.undirected()
        plan = MarginPlan(int(self.max_features), self.concentration, self.margin, self.cost, int(self.rounds))
        return fit_latent(cells, run, plan, lambda known: counted_features(known, run, plan))
