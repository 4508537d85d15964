"""The search for a node's likeliest partners: among all nodes, or among the few hundred that are worth scoring."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thali.engine.candidates import Wanted
from thali.engine.family import Family, retrieve
from thali.links.features.base import NodeRequests, Partners
from thali.links.record.graph import RELATION, Graph
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.options import ListOptions
from thali.selection.top import top_n

_DENSE_BLOCK = 1 << 22  # scores held at once when every node is scored


class PartnerSearch(NamedTuple):
    """A request for the likeliest partners of some nodes."""

    nodes: Array  # int32
    way: int  # OUT asks for targets, IN for sources
    relation: int
    barred: Rows  # for each node, itself and the partners that are already known
    allowed: Array  # a mask over all nodes
    depth: int  # how many each node needs

    @classmethod
    def of(
        cls, graph: Graph, known: Rows, nodes: Array, way: int, relation: int, options: ListOptions
    ) -> "PartnerSearch":
        """Ask for partners outside the `known` cells, coded as in a LinkRecord."""
        nodes, cells = nodes.astype(np.int32), known.take(nodes)
        cells = cells.where((cells.data // RELATION == relation) & (cells.data & way > 0))
        barred = Rows(cells.starts + np.arange(len(nodes) + 1), np.insert(cells.indices, cells.starts[:-1], nodes))
        return cls(nodes, way, relation, barred, graph.partners(way, options.allowed), options.depth)

    def candidates(
        self, sources: Sequence[Family[NodeRequests]], graph: Graph, always: Array | None = None
    ) -> Partners:
        """Ask the candidate sources. The nodes `always` are candidates wherever they are eligible."""
        wanted, given = Wanted(self.depth, self.allowed, self.barred), None
        if always is not None:
            count = len(self.nodes)
            given = wanted.eligible(Rows(np.arange(count + 1) * len(always), np.tile(always, count)))
        return retrieve(sources, NodeRequests(graph, self.nodes, self.way), wanted, given)


def dense_blocks(count: int, n_nodes: int) -> list[slice]:
    """Cut a batch into blocks whose scores against every node take bounded memory."""
    return blocks(count, _DENSE_BLOCK // n_nodes)


def best_eligible(scores: Array, search: PartnerSearch, block: slice) -> Rows:
    """Return the best eligible partners of a block of the search's nodes. It overwrites their rows of scores."""
    barred = search.barred.take(np.arange(block.start, block.stop))
    scores[barred.owners(), barred.indices] = -np.inf
    scores[:, ~search.allowed] = -np.inf
    return top_n(scores, search.depth)
