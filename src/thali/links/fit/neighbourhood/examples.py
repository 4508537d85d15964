"""Examples for the ranker: hide some links, search the rest of the graph as a query would, and label what turns up.

The hidden links take no part in any evidence, so nothing that describes a pair can give its label away.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.learning.ranker import Examples
from thali.links.queries.columns import pair_columns
from thali.links.queries.paths import NODES_IN_BLOCK
from thali.links.queries.search import PartnerSearch, candidates
from thali.links.record.evidence import Evidence
from thali.links.record.graph import IN, OUT, Graph
from thali.links.record.timeline import Timeline
from thali.numerics.arrays import Array, joined
from thali.numerics.keys import pack, unpack
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks
from thali.selection.options import ListOptions

_MOST_LINKS = 12  # hidden links kept for one node, on average
_MOST_NON_LINKS = 40  # likewise, where the data lists its non-links
_ALWAYS = 3.0  # a candidate at place p is kept with chance _ALWAYS / (p + 1)
_FAR = 6  # non-links drawn at random for one node


@dataclass(frozen=True, eq=False)
class Fold:
    """A graph with some of its links hidden."""

    whole: Graph
    visible: Graph
    hidden: Graph
    non_links: Graph | None  # the known ones; None if every unlisted pair is one
    present: Array | None = None  # a mask of the nodes that take part; None: all

    @classmethod
    def of(cls, graph: Graph, hide: Array, non_links: Graph | None) -> Self:
        """Hide the links that a mask over `graph.links()` marks."""
        sources, targets = graph.links()
        visible, hidden = (graph.with_only(sources[part], targets[part]) for part in (~hide, hide))
        return cls(graph, visible, hidden, non_links)

    def examples(self, evidence: Evidence, most_nodes: int, rng: np.random.Generator, workers: Workers) -> Examples:
        """Sample pairs around some of the nodes that lost a link, or that have known non-links."""
        every = np.arange(self.whole.n_nodes)
        has_lost = self.hidden.degrees(every, OUT) > 0
        if self.non_links is None:
            chances = self._chance_of_loss(has_lost, evidence.timeline)
        else:
            has_lost |= self.non_links.degrees(every, OUT) > 0
            chances = np.ones(len(every))
        nodes = np.flatnonzero(has_lost)
        nodes = np.sort(rng.choice(nodes, min(most_nodes, len(nodes)), replace=False)).astype(np.int32)
        sides = zip(
            np.split(nodes, [np.searchsorted(nodes, self.whole.n_sources or len(every))]), (OUT, IN), strict=True
        )
        jobs = [(side[block], way) for side, way in sides for block in blocks(len(side), NODES_IN_BLOCK)]
        parts = workers.map(
            lambda job: self._around(evidence, job[0][0], job[0][1], chances, job[1]),
            zip(jobs, rng.spawn(len(jobs)), strict=True),
        )
        return joined(parts)

    def _chance_of_loss(self, has_lost: Array, timeline: Timeline | None) -> Array:
        """Return how often nodes of each one's side and degree, or activity, lost a link and so gave examples."""
        every = np.arange(len(has_lost))
        if timeline is None:
            groups = 2 * np.round(2 * np.log2(self.visible.degrees(every, OUT) + 1)).astype(int)
        else:
            groups = 2 * np.ceil(np.log2(16 * timeline.recent_activity() + 1)).astype(int)
        groups += every >= (self.whole.n_sources or 0)
        return (np.bincount(groups, has_lost) / np.maximum(np.bincount(groups), 1))[groups]

    def _around(self, evidence: Evidence, nodes: Array, way: int, chances: Array, rng: np.random.Generator) -> Examples:
        search = PartnerSearch.of(self.visible, self.visible.neighbours, nodes, way, 0, ListOptions(1, self.present))
        links, link_rates = _thinned(_row_keys(self.hidden, nodes, way), len(nodes), _MOST_LINKS, rng)
        if self.non_links is not None:
            others, rates = _thinned(_row_keys(self.non_links, nodes, way), len(nodes), _MOST_NON_LINKS, rng)
            keys = np.sort(np.concatenate([links, others]))
            rates = rates[unpack(keys)[0]]
        else:
            keys, rates = self._with_unlisted(links, search, candidates(evidence, self.visible, search), rng)
        owners, ends = unpack(keys)
        origins = nodes[owners]
        offsets = np.log(link_rates[owners] / (rates * chances[origins])).astype(np.float32)
        return Examples(
            pair_columns(evidence, self.visible, origins, ends, way), np.isin(keys, links), offsets, origins
        )

    def _with_unlisted(
        self, links: Array, search: PartnerSearch, shortlists: Rows, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Add non-links, mostly from the top of the shortlists. Return all keys, and their chances as non-links."""
        n_nodes, partners = len(search.nodes), np.flatnonzero(search.allowed)
        near, near_rates = shortlists.keys(), np.minimum(_ALWAYS / (shortlists.data + 1), 1)
        far = pack(np.arange(n_nodes).repeat(_FAR), rng.choice(partners, _FAR * n_nodes))
        drawn = np.concatenate([near[rng.random(len(near)) < near_rates], far])
        owners, ends = unpack(drawn)
        drawn = drawn[search.nodes[owners] != ends]
        keys = np.union1d(np.setdiff1d(drawn, _row_keys(self.whole, search.nodes, search.way)), links)
        missed = np.full(len(keys), (1 - 1 / len(partners)) ** _FAR)
        _, among_keys, among_near = np.intersect1d(keys, near, assume_unique=True, return_indices=True)
        missed[among_keys] *= 1 - near_rates[among_near]
        return keys, 1 - missed


def _row_keys(graph: Graph, nodes: Array, way: int) -> Array:
    rows = graph.neighbours.take(nodes)
    return rows.keys()[rows.data & way > 0]


def _thinned(keys: Array, n_rows: int, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Keep about `most` keys of each row. Return them, and each row's chance of keeping one."""
    owners = unpack(keys)[0]
    rates = most / np.maximum(np.bincount(owners, minlength=n_rows), most)
    return keys[rng.random(len(keys)) < rates[owners]], rates
