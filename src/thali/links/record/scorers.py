"""The three kinds of fitted link model. The graph that they were fitted to is stored beside them."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from thali.learning.ranker import Ranker
from thali.links.record.evidence import Evidence
from thali.links.record.graph import Graph
from thali.links.record.latent import LatentFeatures
from thali.numerics.arrays import Array, expect, starts_of
from thali.numerics.rows import Rows

FORMULAS = ("common neighbours", "Adamic-Adar", "resource allocation", "L3", "degree product")
_LEAST_MEMBERSHIP = 0.05


@dataclass(frozen=True, eq=False)
class NeighbourhoodScorer:
    """A learned ranker of the evidence, or a plain formula in its place."""

    evidence: Evidence
    ranker: Ranker | str  # or one of FORMULAS
    forecaster: Ranker | None = None  # of a dated graph's next links; it alone reads the timeline's columns
    time_share: float = 0.0  # the forecaster's part of a score

    def weighed(self, columns: Array) -> Array:
        """Turn pairs' evidence into their log-odds."""
        assert isinstance(self.ranker, Ranker)
        scores = self.ranker.scores(columns[:, : len(self.ranker.floors)])
        if self.forecaster is not None:
            scores += np.float32(self.time_share) * (self.forecaster.scores(columns) - scores)
        return scores

    def memberships(self) -> Rows:
        return self.evidence.communities.memberships()

    def feature_support(self, graph: Graph, source: int, target: int, relation: int) -> tuple[Array, Array]:
        """Return the links that each shared community leads one to expect between the pair."""
        ends, communities = np.array([[source], [target]]), self.evidence.communities
        return communities.labels[source], communities.affinity(*ends)[0] * graph.degrees(ends).prod()

    def check(self, graph: Graph, n_relations: int) -> None:
        self.evidence.check(graph)
        if isinstance(self.ranker, str):
            expect(self.ranker in FORMULAS, "the formula")
        else:
            self.ranker.check(replace(self.evidence, timeline=None).width(graph))
        expect(
            (self.forecaster is None) == (self.evidence.timeline is None) and 0 <= self.time_share <= 1,
            "the forecaster",
        )
        if self.forecaster is not None:
            self.forecaster.check(self.evidence.width(graph))


@dataclass(frozen=True, eq=False)
class LatentScorer:
    """Binary latent features, which are cheap enough to score every partner."""

    latent: LatentFeatures

    def memberships(self) -> Rows:
        chances = self.latent.memberships
        held = chances >= _LEAST_MEMBERSHIP
        return Rows(starts_of(held.sum(axis=1)), np.nonzero(held)[1].astype(np.int32), chances[held])

    def feature_support(self, graph: Graph, source: int, target: int, relation: int) -> tuple[Array, Array]:
        """Return the source's features, and what each adds to the pair's score."""
        held = np.flatnonzero(self.latent.features[:, source].mean(axis=0) >= _LEAST_MEMBERSHIP)
        return held, self.latent.contributions(source, target, relation).sum(axis=1)[held]

    def check(self, graph: Graph, n_relations: int) -> None:
        self.latent.check(graph.n_nodes, n_relations)


@dataclass(frozen=True, eq=False)
class RelationalScorer:
    """A score is the log-odds of any link plus the log of the chance of this relation, given a link."""

    any_link: NeighbourhoodScorer
    kinds: LatentFeatures
    again: float  # the log-odds of a further relation, which replaces the first term for a pair that has a link
    usual: Rows  # the commonest targets of each relation, then its commonest sources

    def memberships(self) -> Rows:
        return self.any_link.memberships()

    def feature_support(self, graph: Graph, source: int, target: int, relation: int) -> tuple[Array, Array]:
        return self.any_link.feature_support(graph, source, target, relation)

    def check(self, graph: Graph, n_relations: int) -> None:
        self.any_link.check(graph, n_relations)
        self.kinds.check(graph.n_nodes, n_relations)
        expect(np.isfinite(self.again), "the odds of a further relation")
        self.usual.check("the relations' usual nodes", 2 * n_relations, graph.n_nodes)


Scorer: TypeAlias = NeighbourhoodScorer | LatentScorer | RelationalScorer
