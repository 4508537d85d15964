"""Training examples: hide some links, retrieve candidates from the rest of the graph as a query would, and label them.

The hidden links take no part in any feature, so nothing that describes a pair can give its label away.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from thali.engine.candidates import Candidates
from thali.engine.examples import NEW, Examples, chances_by_rank, chances_of_at_most, labels_of
from thali.engine.family import Family, feature_values
from thali.engine.ranker import Ranker
from thali.links.features.base import NodeRequests
from thali.links.features.paths import NODES_IN_BLOCK
from thali.links.queries.search import PartnerSearch
from thali.links.record.graph import IN, OUT, Graph
from thali.model.run import Run
from thali.numerics.arrays import Array, joined, single
from thali.numerics.keys import find, pack, run_starts
from thali.numerics.rows import Rows
from thali.numerics.streams import key_of
from thali.numerics.threads import Workers, blocks
from thali.selection.options import ListOptions

Families: TypeAlias = tuple[Family[NodeRequests], ...]
Describe: TypeAlias = Callable[[Graph, int], Families]  # fits them to a graph, on a numbered random stream

_MOST_LINKS = 12  # hidden links kept for one node, on average
_MOST_NON_LINKS = 40  # likewise, where the data lists its non-links
_SURE = 7  # a node's best candidates, which are always kept
_FAR = 6  # non-links drawn at random for one node
_BUSY = 10  # neighbours, past which a node's many links are damped in the pointwise loss
_EPOCHS, _UNITS = 5, (32, 16)
_POINTWISE = 2.0  # `predict` compares pairs of different nodes, so the scores' level matters


@dataclass(frozen=True, eq=False)
class Fold:
    """A graph with some of its links hidden."""

    whole: Graph
    visible: Graph
    hidden: Graph
    non_links: Graph | None  # the known ones; None if every unlisted pair is one
    present: Array | None = None  # a mask of the nodes that may be candidates; None: all
    activity: Array | None = None  # of each node, in a dated graph

    @classmethod
    def of(cls, graph: Graph, hide: Array, non_links: Graph | None) -> Self:
        """Hide the links that a mask over `graph.links()` marks."""
        sources, targets = graph.links()
        visible, hidden = (graph.with_only(sources[part], targets[part]) for part in (~hide, hide))
        return cls(graph, visible, hidden, non_links)

    def examples(
        self,
        families: Families,
        most_nodes: int,
        rng: np.random.Generator,
        workers: Workers,
        asking: Array | bool = True,
    ) -> Examples:
        """Make a request of each of some nodes that lost a link, or that have known non-links."""
        every = np.arange(self.whole.n_nodes)
        has_lost = self.hidden.degrees(every, OUT) > 0
        if self.non_links is None:
            chances = self._chance_of_loss(has_lost)
        else:
            has_lost |= self.non_links.degrees(every, OUT) > 0
            chances = np.ones(len(every))
        nodes = np.flatnonzero(has_lost & asking)
        nodes = np.sort(rng.choice(nodes, min(most_nodes, len(nodes)), replace=False)).astype(np.int32)
        sides = np.split(nodes, [np.searchsorted(nodes, self.whole.n_sources or len(every))])
        jobs = [
            NodeRequests(self.visible, side[block], way)
            for side, way in zip(sides, (OUT, IN), strict=True)
            for block in blocks(len(side), NODES_IN_BLOCK)
        ]
        streams = rng.spawn(len(jobs))
        return joined(workers.map(lambda at: self._sampled(families, jobs[at], chances, streams[at]), range(len(jobs))))

    def _chance_of_loss(self, has_lost: Array) -> Array:
        """Return how often nodes of each one's side and degree, or activity, lost a link and so gave examples."""
        every = np.arange(len(has_lost))
        if self.activity is None:
            groups = 2 * np.round(2 * np.log2(self.visible.degrees(every, OUT) + 1)).astype(int)
        else:
            groups = 2 * np.ceil(np.log2(16 * self.activity + 1)).astype(int)
        groups += every >= (self.whole.n_sources or 0)
        return (np.bincount(groups, has_lost) / np.maximum(np.bincount(groups), 1))[groups]

    def _sampled(
        self, families: Families, requests: NodeRequests, chances: Array, rng: np.random.Generator
    ) -> Examples:
        """A non-link also stands for those of the like nodes that lost no link, which keeps scores on one scale."""
        links = _thinned(_partners(self.hidden, requests), _MOST_LINKS, rng)
        if self.non_links is None:
            others = self._unlisted(families, requests, rng)
        else:
            others = _thinned(_partners(self.non_links, requests), _MOST_NON_LINKS, rng)
        rows = links.beside(others)
        is_link = rows.places() < links.sizes.repeat(rows.sizes)
        rates = rows.data * np.where(is_link, 1, chances[requests.nodes].repeat(rows.sizes))
        columns = feature_values(families, Candidates.given(requests, rows))
        groups = np.full(len(rates), NEW, np.uint8)
        counts = single(1 + self.visible.degrees(requests.nodes)[:, None] / _BUSY) ** -0.5
        return Examples(rows.sizes, columns, single(is_link)[:, None], single(1 / rates), groups, counts)

    def _unlisted(self, families: Families, requests: NodeRequests, rng: np.random.Generator) -> Rows:
        """Draw non-links, mostly from the best candidates, with their chances of being drawn."""
        graph, nodes = self.visible, requests.nodes
        search = PartnerSearch.of(graph, graph.neighbours, nodes, requests.way, 0, ListOptions(1, self.present))
        near, partners = search.candidates(families, graph).rows, np.flatnonzero(search.allowed)
        near = Rows(near.starts, near.indices, chances_by_rank(near.owners(), near.data, _SURE))
        far = pack(np.arange(len(nodes)).repeat(_FAR), rng.choice(partners, _FAR * len(nodes)))
        drawn = np.sort(np.append(near.keys()[rng.random(len(near.indices)) < near.data], far))
        linked = np.sort(np.append(search.barred.keys(), _partners(self.whole, requests).keys()))
        rows = Rows.from_keys(drawn[run_starts(drawn) & (find(linked, drawn) < 0)], len(nodes))
        missed = (1 - 1 / len(partners)) ** _FAR * (1 - labels_of(near, rows).astype(np.float64))
        return Rows(rows.starts, rows.indices, 1 - missed)


def train(examples: Examples, names: tuple[str, ...], stream: int, run: Run, epochs: int = _EPOCHS) -> Ranker:
    """Train one small network, since a node has hundreds of candidates and few features."""
    key, workers = key_of(run.seed, stream), run.workers
    return Ranker.fit(examples, names, key, workers, pointwise=_POINTWISE, epochs=epochs, members=1, units=_UNITS)[0]


def _partners(graph: Graph, requests: NodeRequests) -> Rows:
    rows = graph.neighbours.take(requests.nodes)
    return rows.where(rows.data & requests.way > 0)


def _thinned(rows: Rows, most: int, rng: np.random.Generator) -> Rows:
    """Keep about `most` entries of each row, with their chances of being kept."""
    chances = chances_of_at_most(rows.owners(), np.ones(len(rows.indices)), most)
    return Rows(rows.starts, rows.indices, chances).where(rng.random(len(chances)) < chances)
