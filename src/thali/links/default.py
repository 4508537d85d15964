"""LinkModel, the default model for links."""

from dataclasses import dataclass

from thali.links.base import LinkBase, latent_scorer
from thali.links.graph import Graph
from thali.links.latent.variational import Plan, fit_latent
from thali.links.neighbourhood.learning import LEAST_LINKS, learn, likeness
from thali.links.pair_table import PairTable
from thali.links.relational import RelationalScorer
from thali.links.scorer import Scorer
from thali.links.task import Task
from thali.model.run import Run
from thali.numerics.arrays import Array

_MOST_PAIR_COLUMNS = 64
_DENSE = 0.02  # with this share of the pairs linked, latent features alone serve several relations best


@dataclass(kw_only=True, eq=False)
class LinkModel(LinkBase):
    """Suggests links in any graph, with nothing to tune.

    It hides some links and learns which evidence finds them in this graph: short paths, degrees, side tables and,
    where validation shows that they help, latent features. Several relations get binary latent features that they
    share. A graph that is too small to learn from gets a plain formula, and a warning.

    A fitted model, and so its file, holds every link of the graph.
    """

    def _learn(self, task: Task, graph: Graph, run: Run) -> tuple[Scorer, Array]:
        by_relation = task.n_relations > 1 and graph.n_links >= LEAST_LINKS
        if by_relation and (task.links.value is not None or graph.n_links > _DENSE * graph.n_pairs):
            run.fact("scores", "latent features shared by the relations")
            return latent_scorer(fit_latent(task.cells(), run, Plan()))
        table = task.pair_features
        pairs = None if table is None else PairTable.of(table, graph.n_nodes, graph.symmetric, _MOST_PAIR_COLUMNS)
        scorer = learn(graph, task.graph(-1), task.node_features, pairs, run)
        run.fact("communities", len(scorer.evidence.communities.volumes))
        vectors = likeness(graph, scorer.evidence.communities, run)
        return RelationalScorer.fit(scorer, graph, task.cells(), run) if by_relation else scorer, vectors
