"""What a fitted link model must be able to do, on integer nodes. Every query is written once against this."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thali.links.graph import IN, RELATION, Graph
from thali.links.latent.record import LatentFeatures
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.options import ListOptions
from thali.selection.top import top_n

_DENSE_BLOCK = 1 << 22  # scores held at once when every node is scored
_LEAST_MEMBERSHIP = 0.05


class Search(NamedTuple):
    """A request for the likeliest partners of some nodes."""

    nodes: Array  # int32
    way: int  # OUT asks for targets, IN for sources
    relation: int
    barred: Rows  # for each node, the partners that are already known
    allowed: Array  # a mask over all nodes
    depth: int  # how many each node needs

    @classmethod
    def of(cls, graph: Graph, known: Rows, nodes: Array, way: int, relation: int, options: ListOptions) -> "Search":
        """Ask for partners outside the `known` cells, coded as in a LinkRecord."""
        cells = known.take(nodes)
        barred = cells.where((cells.data // RELATION == relation) & (cells.data & way > 0))
        return cls(nodes.astype(np.int32), way, relation, barred, graph.partners(way, options.allowed), options.depth)


class Scorer(ABC):
    """Subclasses are records. The graph that they were fitted to is stored beside them, and passed in."""

    @property
    def is_linear(self) -> bool:
        """Whether its scores are counts or the like, and not log-odds."""
        return False

    @abstractmethod
    def score(self, graph: Graph, sources: Array, targets: Array, relations: Array) -> Array:
        """Return each pair's score as float32. An undirected pair comes with its lower node first."""

    @abstractmethod
    def shortlists(self, graph: Graph, search: Search) -> Rows:
        """Return each node's eligible partners with their scores: at least `search.depth`, if there are that many."""

    @abstractmethod
    def memberships(self) -> Rows:
        """Return each node's features, with values from 0 to 1."""

    @abstractmethod
    def feature_support(self, graph: Graph, source: int, target: int, relation: int) -> tuple[Array, Array]:
        """Return some of the source's features, and how much each speaks for the link."""

    @abstractmethod
    def check(self, graph: Graph, n_relations: int) -> None: ...


@dataclass(frozen=True, eq=False)
class LatentScorer(Scorer):
    """Scores from binary latent features, which are cheap enough to work out for every partner."""

    latent: LatentFeatures

    def score(self, graph: Graph, sources: Array, targets: Array, relations: Array) -> Array:
        return self.latent.score(sources, targets, relations)

    def shortlists(self, graph: Graph, search: Search) -> Rows:
        found = []
        for block in dense_blocks(len(search.nodes), graph.n_nodes):
            scores = self.latent.score_rows(search.nodes[block], search.relation, incoming=search.way == IN)
            found.append(best_eligible(scores, search, block))
        return stacked(found)

    def memberships(self) -> Rows:
        chances = self.latent.memberships
        held = chances >= _LEAST_MEMBERSHIP
        return Rows(starts_of(held.sum(axis=1)), np.nonzero(held)[1].astype(np.int32), chances[held])

    def feature_support(self, graph: Graph, source: int, target: int, relation: int) -> tuple[Array, Array]:
        held = np.flatnonzero(self.latent.features[:, source].mean(axis=0) >= _LEAST_MEMBERSHIP)
        return held, self.latent.contributions(source, target, relation).sum(axis=1)[held]

    def check(self, graph: Graph, n_relations: int) -> None:
        self.latent.check(graph.n_nodes, n_relations)


def dense_blocks(count: int, n_nodes: int) -> list[slice]:
    """Cut a batch into blocks whose scores against every node take bounded memory."""
    return blocks(count, _DENSE_BLOCK // n_nodes)


def best_eligible(scores: Array, search: Search, block: slice) -> Rows:
    """Return the best eligible partners of a block of the search's nodes. It overwrites their rows of scores."""
    barred = search.barred.take(np.arange(block.start, block.stop))
    scores[barred.owners(), barred.indices] = -np.inf
    scores[np.arange(len(scores)), search.nodes[block]] = -np.inf
    scores[:, ~search.allowed] = -np.inf
    return top_n(scores, search.depth)


def stacked(parts: list[Rows]) -> Rows:
    """Join blocks of scored rows, of which there may be none."""
    return Rows.stacked([Rows(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32)), *parts])
