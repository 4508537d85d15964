"""The kinds of fitted link model. The graph that they were fitted to is stored beside them."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from thali.engine.pipeline import Engine
from thali.links.features.base import NodeRequests
from thali.links.features.communities import Communities
from thali.links.features.degrees import Degrees
from thali.links.features.recency import LinkRecency
from thali.links.record.graph import Graph
from thali.links.record.latent import LatentFeatures
from thali.links.record.timeline import Timeline
from thali.numerics.arrays import Array, expect, starts_of
from thali.numerics.rows import Rows

_LEAST_MEMBERSHIP = 0.05


@dataclass(frozen=True, eq=False)
class EngineScorer:
    """The two-stage recommender, on a graph's feature families. A ranker with no network is a plain formula."""

    engine: Engine[NodeRequests]

    @property
    def communities(self) -> Communities:
        communities = self.engine.family(Communities)
        assert communities is not None
        return communities

    @property
    def timeline(self) -> Timeline | None:
        recency = self.engine.family(LinkRecency)
        return None if recency is None else recency.timeline

    def check(self, graph: Graph, n_relations: int) -> None:
        expect(self.engine.family(Communities) and self.engine.family(Degrees), "the feature families")
        self.engine.check(graph.n_nodes)
        if self.timeline is not None:
            self.timeline.check(graph)


@dataclass(frozen=True, eq=False)
class LatentScorer:
    """Binary latent features, which are cheap enough to score every partner."""

    latent: LatentFeatures

    def memberships(self) -> Rows:
        chances = self.latent.memberships
        held = chances >= _LEAST_MEMBERSHIP
        return Rows(starts_of(held.sum(axis=1)), np.nonzero(held)[1].astype(np.int32), chances[held])

    def feature_support(self, source: int, target: int, relation: int) -> tuple[Array, Array]:
        """Return the source's features, and what each adds to the pair's score."""
        held = np.flatnonzero(self.latent.features[:, source].mean(axis=0) >= _LEAST_MEMBERSHIP)
        return held, self.latent.contributions(source, target, relation).sum(axis=1)[held]

    def check(self, graph: Graph, n_relations: int) -> None:
        self.latent.check(graph.n_nodes, n_relations)


@dataclass(frozen=True, eq=False)
class RelationalScorer:
    """A score is the log-odds of any link plus the log of the chance of this relation, given a link."""

    any_link: EngineScorer
    kinds: LatentFeatures
    again: float  # the log-odds of a further relation, which replaces the first term for a pair that has a link
    usual: Rows  # the commonest targets of each relation, then its commonest sources

    @property
    def communities(self) -> Communities:
        return self.any_link.communities

    def check(self, graph: Graph, n_relations: int) -> None:
        self.any_link.check(graph, n_relations)
        self.kinds.check(graph.n_nodes, n_relations)
        expect(np.isfinite(self.again), "the odds of a further relation")
        self.usual.check("the relations' usual nodes", 2 * n_relations, graph.n_nodes)


Scorer: TypeAlias = EngineScorer | LatentScorer | RelationalScorer
