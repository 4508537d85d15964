"""The textbook scores, which need no fit, as the baselines of an evaluation.

Paths ignore direction, and the degree product is the source's links out times the target's links in. L3 leaves out
the paths through nodes of more than 2,048 neighbours, without which one node could cost the whole graph.
"""

import numpy as np

from thali.links.features._paths import ADAMIC_ADAR, ALLOCATION, COMMON, HUB, LONG
from thali.links.features.paths import L3_LANE, PAIRS_IN_BLOCK, path_sums, walking_order
from thali.links.queries.search import PartnerSearch, best_eligible, dense_blocks
from thali.links.record.graph import IN, OUT, Graph
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.options import ListOptions

_COLUMNS = {
    "common neighbours": COMMON,
    "Adamic-Adar": ADAMIC_ADAR,
    "resource allocation": ALLOCATION,
    "L3": LONG + L3_LANE,
}
FORMULAS = (*_COLUMNS, "degree product")


def formula_scores(graph: Graph, name: str, sources: Array, targets: Array) -> Array:
    """Return the named score of each pair, as float32."""
    if name not in _COLUMNS:
        return (graph.degrees(sources, OUT) * graph.degrees(targets, IN)).astype(np.float32)
    order, backwards = walking_order(graph, sources, targets)
    origins, ends = np.where(backwards, (targets[order], sources[order]), (sources[order], targets[order]))
    scores = np.empty(len(order), np.float32)
    for block in blocks(len(order), PAIRS_IN_BLOCK):
        scores[order[block]] = path_sums(graph, origins[block], ends[block])[:, _COLUMNS[name]]
    return scores


def formula_lists(graph: Graph, name: str, nodes: Array, n: int, *, known: Rows | None = None) -> Rows:
    """Return each node's n best new targets by the named score, among all nodes. Ties go to the lower node.

    `known` holds the cells never to list, as in a LinkRecord. By default they are the graph's links.
    """
    from scipy import sparse

    every = np.arange(graph.n_nodes)
    degrees = np.maximum(graph.neighbours.sizes, 1)
    weights = {
        "Adamic-Adar": 1 / np.log(np.maximum(degrees, 2)),
        "resource allocation": 1 / degrees,
        "L3": (degrees <= HUB) / np.sqrt(degrees),
    }.get(name, np.ones(graph.n_nodes))
    links = graph.neighbours.matrix(graph.n_nodes)
    step = sparse.diags_array(weights.astype(np.float32)).tocsr() @ links
    step.eliminate_zeros()
    received = graph.degrees(every, IN).astype(np.float32)

    search = PartnerSearch.of(graph, graph.neighbours if known is None else known, nodes, OUT, 0, ListOptions(n))
    found = [Rows.empty(0, np.float32)]
    for block in dense_blocks(len(nodes), graph.n_nodes):
        if name in _COLUMNS:
            reached = links[nodes[block]] @ step
            scores = (reached @ step if name == "L3" else reached).toarray()
        else:
            scores = np.outer(graph.degrees(nodes[block], OUT).astype(np.float32), received)
        found.append(best_eligible(scores, search, block))
    return Rows.stacked(found)
