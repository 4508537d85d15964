"""The scorers of a graph with one relation: a learned ranker of evidence, or a plain formula in its place."""

from dataclasses import dataclass

import numpy as np

from thali.learning.ranker import Ranker
from thali.links.graph import IN, OUT, Graph
from thali.links.neighbourhood.evidence import Evidence
from thali.links.paths import walking_order
from thali.links.plain import PLAIN_SCORES, plain_scores
from thali.links.scorer import Scorer, Search
from thali.numerics.arrays import Array, expect
from thali.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class NeighbourhoodScorer(Scorer):
    evidence: Evidence
    ranker: Ranker | str  # or the name of a plain score

    @property
    def is_linear(self) -> bool:
        return isinstance(self.ranker, str)

    def score(self, graph: Graph, sources: Array, targets: Array, relations: Array) -> Array:
        if isinstance(self.ranker, str):
            return plain_scores(graph, self.ranker, sources, targets)
        order, backwards = walking_order(graph, sources, targets)
        origins, ends = np.where(backwards, (targets[order], sources[order]), (sources[order], targets[order]))
        scores = np.empty(len(order), np.float32)
        scores[order] = self.ranker.scores(self.evidence.columns(graph, origins, ends, np.where(backwards, IN, OUT)))
        return scores

    def shortlists(self, graph: Graph, search: Search, always: Array | None = None) -> Rows:
        found = self.evidence.shortlists(graph, search, always)
        origins, ends = search.nodes[found.owners()], found.indices
        if isinstance(self.ranker, str):
            scores = plain_scores(graph, self.ranker, *((origins, ends) if search.way == OUT else (ends, origins)))
        else:
            scores = self.ranker.scores(self.evidence.columns(graph, origins, ends, search.way))
        return Rows(found.starts, ends, scores)

    def memberships(self) -> Rows:
        return self.evidence.communities.memberships()

    def feature_support(self, graph: Graph, source: int, target: int, relation: int) -> tuple[Array, Array]:
        """Return the links that each shared community leads one to expect between the pair."""
        ends, communities = np.array([[source], [target]]), self.evidence.communities
        return communities.labels[source], communities.affinity(*ends)[0] * graph.degrees(ends).prod()

    def check(self, graph: Graph, n_relations: int) -> None:
        self.evidence.check(graph)
        if isinstance(self.ranker, str):
            expect(self.ranker in PLAIN_SCORES, "the formula")
        else:
            self.ranker.check(self.evidence.width(graph))
