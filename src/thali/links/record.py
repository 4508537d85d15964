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
from thali.selection.lists import ListOptions, pick_among
from thali.selection.variety import Variety

_CANDIDATES_IN_BLOCK = 1 << 15
_NODES_IN_TASK = 50_000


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

    def lists(self, nodes: Array, way: int, relation: int, options: ListOptions, workers: Workers) -> Rows:
        """Return each node's suggestions. `options.allowed` is over all nodes.

        In a bipartite graph each known node's side sets its way, and `way` is that of the unknown ones.
        """
        size = min(NODES_IN_BLOCK, _CANDIDATES_IN_BLOCK // max(options.depth, 1))
        parts = [nodes[block] for block in blocks(len(nodes), size)]
        return stacked(workers.map(lambda part: self._lists(part, way, relation, options), parts))

    def lists_on(self, cluster: str, nodes: Array, way: int, relation: int, options: ListOptions) -> Rows:
        """Like `lists`, on Ray. Each machine is sent the record once, without its ids."""
        from thali.cluster.connection import connect

        record = replace(self, nodes=Vocabulary(()), targets=None)
        with connect(cluster) as ray:
            size = min(len(nodes) // ray.cores + 1, _NODES_IN_TASK)
            parts = [nodes[block] for block in blocks(len(nodes), size)]
            return stacked(ray.map(_task_lists, parts, record, way, relation, options))

    def _lists(self, nodes: Array, way: int, relation: int, options: ListOptions) -> Rows:
        ways = np.full(len(nodes), way)
        if self.graph.n_sources is not None:
            ways[nodes >= 0] = np.where(nodes[nodes >= 0] < self.graph.n_sources, OUT, IN)
        groups = [np.flatnonzero((ways == each) & (nodes >= 0)) for each in (OUT, IN)]
        cells = self.graph.neighbours if self.known is None else self.known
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
        return pick_among(stacked(found), options, self.variety).take(places)

    def _most_linked(self, way: int, options: ListOptions) -> Rows:
        partners = np.flatnonzero(self.graph.partners(way, options.allowed)).astype(np.int32)
        ends = (np.full(len(partners), -1), partners)
        row = Rows.one(partners, self._by_degree(*(ends if way == OUT else ends[::-1])))
        return pick_among(row, replace(options, n=options.depth, diversity=0.0), self.variety)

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


def _task_lists(nodes: Array, record: LinkRecord, way: int, relation: int, options: ListOptions) -> Rows:
    return record.lists(nodes, way, relation, options, Workers(1))
