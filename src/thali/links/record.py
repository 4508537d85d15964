"""The record that every link model fits, and its answers on integer nodes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thali.data.containers import Links
from thali.data.ids import Vocabulary
from thali.links.graph import IN, NON_LINK, OUT, RELATION, Graph
from thali.links.paths import NODES_IN_BLOCK, PAIRS_IN_BLOCK, walking_order
from thali.links.scorer import Scorer, Search, stacked
from thali.links.sides import Sides
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks
from thali.selection.batches import in_batches
from thali.selection.lists import pick_among, pick_shortlisted
from thali.selection.options import ListOptions
from thali.selection.variety import Variety

_CANDIDATES_IN_BLOCK = 1 << 15


@dataclass(frozen=True, eq=False)
class LinkRecord:
    """In the methods, node -1 is one that the model does not know."""

    nodes: Vocabulary  # in a bipartite graph, the sources
    targets: Vocabulary | None  # its other side, numbered after them
    relations: Vocabulary | None
    graph: Graph  # the links of all relations together
    # Every known link and non-link, listed at both ends with its code as the value. None if that is `graph`.
    known: Rows | None
    scorer: Scorer
    variety: Variety

    @cached_property
    def sides(self) -> Sides:
        return Sides(self.nodes, self.targets)

    def cells(self) -> Links:
        """Return the links and known non-links that the model was fitted to."""
        known = self.graph.neighbours if self.known is None else self.known
        sources, targets = known.owners(), known.indices
        once = np.flatnonzero(sources < targets if self.graph.symmetric else known.data & OUT)
        once = once[np.argsort(known.data[once] // RELATION, kind="stable")]
        codes = known.data[once].astype(np.int32)
        return Links(
            source=sources[once],
            target=targets[once],
            nodes=self.nodes,
            targets=self.targets,
            directed=self.graph.directed,
            relation=None if self.relations is None else codes // RELATION,
            relations=self.relations,
            value=np.where(codes & NON_LINK, -1, 1).astype(np.int8) if (codes & NON_LINK).any() else None,
        )

    def score(self, sources: Array, targets: Array, relations: Array, workers: Workers) -> Array:
        if not self.graph.directed:
            sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
        scores = self._by_degree(sources, targets)
        known = np.flatnonzero((sources >= 0) & (targets >= 0) & (relations >= 0))
        known = known[walking_order(self.graph, sources[known], targets[known])[0]]  # blocks then share few walks

        def fill(block: slice) -> None:
            pairs = known[block]
            scores[pairs] = self.scorer.score(self.graph, sources[pairs], targets[pairs], relations[pairs])

        workers.map(fill, blocks(len(known), PAIRS_IN_BLOCK))
        return scores

    def lists(
        self,
        nodes: Array,
        way: int,
        relation: int,
        options: ListOptions,
        n_jobs: int | None,
        cluster: str | None = None,
    ) -> Rows:
        """Return each node's suggestions. The options are over all nodes.

        In a bipartite graph each known node's side sets its way, and `way` is that of the unknown ones.
        """
        size = min(NODES_IN_BLOCK, _CANDIDATES_IN_BLOCK // max(options.depth, 1))
        shared = self if cluster is None else replace(self, nodes=Vocabulary(()), targets=None), way, relation
        return in_batches(_block_lists, nodes, options, *shared, size=size, n_jobs=n_jobs, cluster=cluster)

    def shortlists(self, nodes: Array, way: int, relation: int, allowed: Array | None, depth: int) -> Rows:
        ways = np.full(len(nodes), way)
        if self.graph.n_sources is not None:
            ways[nodes >= 0] = np.where(nodes[nodes >= 0] < self.graph.n_sources, OUT, IN)
        groups = [np.flatnonzero((ways == each) & (nodes >= 0)) for each in (OUT, IN)]
        cells, options = self.graph.neighbours if self.known is None else self.known, ListOptions(depth, allowed)
        found = [
            self.scorer.shortlists(self.graph, Search.of(self.graph, cells, nodes[group], each, relation, options))
            for group, each in zip(groups, (OUT, IN), strict=True)
            if len(group)
        ]
        if (nodes < 0).any():
            found.append(self._most_linked(way, options))
        known = np.concatenate(groups)
        places = np.full(len(nodes), len(known))
        places[known] = np.arange(len(known))
        return stacked(found).take(places)

    def _most_linked(self, way: int, options: ListOptions) -> Rows:
        partners = np.flatnonzero(self.graph.partners(way, options.allowed)).astype(np.int32)
        ends = (np.full(len(partners), -1), partners)
        return pick_among(
            Rows.one(partners, self._by_degree(*(ends if way == OUT else ends[::-1]))), options, self.variety
        )

    def _by_degree(self, sources: Array, targets: Array) -> Array:
        """Return the log of the links that degrees alone would lead one to expect, an unknown node having none."""
        sent = np.where(sources < 0, 0, self.graph.degrees(sources, OUT))
        received = np.where(targets < 0, 0, self.graph.degrees(targets, IN))
        total = len(self.graph.neighbours.indices) + self.graph.n_nodes
        return np.log((sent + 1.0) * (received + 1.0) / total).astype(np.float32)

    def check(self) -> None:
        for vocabulary in (self.nodes, self.targets, self.relations):
            if vocabulary is not None:
                expect(len(vocabulary), "ids")
                vocabulary.check()
        self.graph.check()
        expect(self.graph.n_nodes == len(self.nodes) + len(self.targets or ()), "the number of nodes")
        expect(self.graph.n_sources == (None if self.targets is None else len(self.nodes)), "the two sides")
        if self.known is not None:
            self.known.check("the known cells", self.graph.n_nodes, self.graph.n_nodes, np.int32)
            codes = self.known.data
            expect_array(codes, "the known cells", np.int32, (None,), below=RELATION * len(self.relations or [0]))
        self.scorer.check(self.graph, len(self.relations or [0]))
        self.variety.check(self.graph.n_nodes)


def _block_lists(nodes: Array, options: ListOptions, record: LinkRecord, way: int, relation: int) -> Rows:
    def shortlist(places: Array, allowed: Array | None, depth: int) -> Rows:
        return record.shortlists(nodes[places], way, relation, allowed, min(depth, record.graph.n_nodes))

    return pick_shortlisted(shortlist, len(nodes), options, record.variety, linear=record.scorer.is_linear)
