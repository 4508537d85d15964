"""LinkModel, the default model for links."""

from dataclasses import dataclass

from thali.links.base import LinkBase
from thali.links.fit.inputs import GraphData
from thali.links.fit.latent.variational import MarginPlan, fit_latent
from thali.links.fit.relational import fit_relations
from thali.links.fit.training import LEAST_LINKS, learn, node_vectors
from thali.links.latent import latent_scorer
from thali.links.record.graph import Graph
from thali.links.record.scorers import Scorer
from thali.model.run import Run
from thali.numerics.arrays import Array

_DENSE = 0.02  # with this share of the pairs linked, latent features alone serve several relations best


@dataclass(kw_only=True, eq=False)
class LinkModel(LinkBase):
    """Suggests links in any graph, with nothing to tune.

    It hides some links and learns which features find them in this graph: short paths, degrees, communities, spectral
    factors and side tables. Given times, it also learns which links form next.
    Several relations get binary latent features that they share. A graph that is too small to learn from gets a plain
    formula, and a warning.

    A fitted model, and so its file, holds every link of the graph.
    """

    def _learn(self, inputs: GraphData, graph: Graph, run: Run) -> tuple[Scorer, Array]:
        by_relation = inputs.n_relations > 1 and graph.n_links >= LEAST_LINKS
        if by_relation and (inputs.links.value is not None or graph.n_links > _DENSE * graph.n_pairs):
            run.fact("scores", "latent features shared by the relations")
            return latent_scorer(fit_latent(inputs.cells(), run, MarginPlan()))
        scorer = learn(inputs, graph, run)
        run.fact("communities", len(scorer.communities.volumes))
        vectors = node_vectors(graph, scorer.communities, run)
        return fit_relations(scorer, graph, inputs.cells(), run) if by_relation else scorer, vectors
