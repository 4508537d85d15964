"""The search for a node's likeliest partners: among all nodes, or among the few hundred that are worth scoring."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from thali.links.queries._shortlist import Request, find_shortlists
from thali.links.record.evidence import Evidence
from thali.links.record.graph import RELATION, Graph
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.options import ListOptions
from thali.selection.top import top_n

_REACH = 100  # candidates from each length of path
_LEAST = 200  # popular nodes fill a shortlist up to this
_ALL = 1500  # with no more allowed nodes than this, every one is scored
_ACTIVE = 100  # the nodes of a dated graph that are candidates for everyone
_MOST_HINTS = 200  # from one source of hints
_DENSE_BLOCK = 1 << 22  # scores held at once when every node is scored


class PartnerSearch(NamedTuple):
    """A request for the likeliest partners of some nodes."""

    nodes: Array  # int32
    way: int  # OUT asks for targets, IN for sources
    relation: int
    barred: Rows  # for each node, the partners that are already known
    allowed: Array  # a mask over all nodes
    depth: int  # how many each node needs

    @classmethod
    def of(
        cls, graph: Graph, known: Rows, nodes: Array, way: int, relation: int, options: ListOptions
    ) -> "PartnerSearch":
        """Ask for partners outside the `known` cells, coded as in a LinkRecord."""
        cells = known.take(nodes)
        barred = cells.where((cells.data // RELATION == relation) & (cells.data & way > 0))
        return cls(nodes.astype(np.int32), way, relation, barred, graph.partners(way, options.allowed), options.depth)


def dense_blocks(count: int, n_nodes: int) -> list[slice]:
    """Cut a batch into blocks whose scores against every node take bounded memory."""
    return blocks(count, _DENSE_BLOCK // n_nodes)


def best_eligible(scores: Array, search: PartnerSearch, block: slice) -> Rows:
    """Return the best eligible partners of a block of the search's nodes. It overwrites their rows of scores."""
    barred = search.barred.take(np.arange(block.start, block.stop))
    scores[barred.owners(), barred.indices] = -np.inf
    scores[np.arange(len(scores)), search.nodes[block]] = -np.inf
    scores[:, ~search.allowed] = -np.inf
    return top_n(scores, search.depth)


def candidates(evidence: Evidence, graph: Graph, search: PartnerSearch, always: Array | None = None) -> Rows:
    """Return each node's candidates, `always` among them, with their places among those found in the same way."""
    neighbours = graph.neighbours.take(search.nodes)  # some could be linked the other way, or in another relation
    hints = [neighbours.where(~np.isin(neighbours.keys(), search.barred.keys()))]
    hints += [evidence.communities.hints(search.nodes)]
    if always is not None:
        hints += [_for_each(search, always)]
    if evidence.traits is not None:
        hints += [evidence.traits.hints(search.nodes, search.way)]
    if evidence.pairs is not None:
        hints += [evidence.pairs.partners(search.nodes, search.way)]

    reach, n_allowed = max(_REACH, search.depth), int(np.count_nonzero(search.allowed))
    least = n_allowed if n_allowed <= _ALL else max(_LEAST, search.depth)
    n_reserves = least + 1 + int(search.barred.sizes.max())
    head = evidence.popular[: 16 * n_reserves]  # which spares most queries a pass over all nodes
    if len(reserves := head[search.allowed[head]]) < n_reserves:
        reserves = evidence.popular[search.allowed[evidence.popular]]
    if evidence.timeline is not None:
        hints += [_for_each(search, reserves[:_ACTIVE])]
    hinted = reduce(Rows.beside, (Rows(part.starts, part.indices).head(_MOST_HINTS) for part in hints))
    barred = search.barred
    request = Request(
        search.nodes, search.allowed, barred.starts, barred.indices, hinted.starts, hinted.indices, reserves
    )
    width = min(max(2 * reach + int(hinted.sizes.max()), least), n_allowed)
    found, places = np.full((2, len(search.nodes), width), -1, np.int32)
    find_shortlists(graph.adjacency, request, reach, least, found, places)
    listed = found >= 0
    return Rows(starts_of(listed.sum(axis=1)), found[listed], places[listed])


def _for_each(search: PartnerSearch, nodes: Array) -> Rows:
    return Rows(np.arange(len(search.nodes) + 1) * len(nodes), np.tile(nodes, len(search.nodes)))
