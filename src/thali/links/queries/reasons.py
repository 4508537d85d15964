"""The nodes and communities through which two nodes are joined, for `explain`."""

import numpy as np

from thali.links.features._paths import HUB
from thali.links.features.content import NodeContent
from thali.links.record.graph import IN, OUT, Graph
from thali.links.record.model import LinkRecord
from thali.links.record.scorers import LatentScorer
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection.lists import pick_among
from thali.selection.options import ListOptions
from thali.selection.variety import Variety


def node_reasons(record: LinkRecord, source: int, target: int) -> tuple[list[str], Array, Array]:
    """Return the kind, node and weight of each reason. Longer paths count only where no neighbour is shared."""
    graph = record.graph
    kind, (nodes, weights) = "neighbour", _shared_neighbours(graph, source, target)
    if not len(nodes):
        kind, (nodes, weights) = "path", _first_steps(graph, source, target)
    kinds = [kind] * len(nodes)
    way = IN if source >= (graph.n_sources or graph.n_nodes) else OUT
    for family in record.ranking.engine.families if record.ranking else ():
        if isinstance(family, NodeContent) and family.way & way:
            like, similarities = family.similar_to(graph, source, target, way)
            is_new = ~np.isin(like, nodes)
            kinds += ["similar"] * int(is_new.sum())
            nodes, weights = np.append(nodes, like[is_new]), np.append(weights, similarities[is_new])
    if graph.directed and graph.has_links(np.array([target]), np.array([source]))[0]:
        return ["reverse link", *kinds], np.append(target, nodes), np.append(1.0, weights)
    return kinds, nodes, weights


def feature_reasons(record: LinkRecord, source: int, target: int, relation: int) -> tuple[Array, Array]:
    """Return the source's communities, and the links that each leads one to expect between the pair."""
    if isinstance(record.scorer, LatentScorer):
        return record.scorer.feature_support(source, target, relation)
    ends, communities = np.array([[source], [target]]), record.scorer.communities
    return communities.labels[source], communities.affinity(*ends)[0] * record.graph.degrees(ends).prod()


def strongest(scores: Array, nodes: Array, options: ListOptions, variety: Variety) -> Array:
    """Order the eligible reasons, of which the first are these nodes. Options move nodes only among their places."""
    eligible = scores > 0
    if options.allowed is not None:
        eligible[: len(nodes)] &= options.allowed[nodes]
    order = np.flatnonzero(eligible)[np.argsort(-scores[eligible], kind="stable")]
    places = np.flatnonzero(order < len(nodes))
    if (options.diversity or options.boosts is not None or options.quotas is not None) and len(ranked := order[places]):
        picked = pick_among(Rows.one(nodes[ranked].astype(np.int32), np.log(scores[ranked])), options, variety).indices
        order[places[: len(picked)]] = ranked[(picked[:, None] == nodes[ranked]).argmax(axis=1)]
        order = np.delete(order, places[len(picked) :])
    return order


def _shared_neighbours(graph: Graph, source: int, target: int) -> tuple[Array, Array]:
    """Return the common neighbours, and each one's term of resource allocation: one over its degree."""
    shared = np.intersect1d(graph.neighbours[source], graph.neighbours[target])
    return shared, 1 / np.maximum(graph.degrees(shared), 1)


def _first_steps(graph: Graph, source: int, target: int) -> tuple[Array, Array]:
    """Return the source's neighbours that begin three-step paths to the target, and those paths' weight.

    A path weighs one over the product of its inner nodes' degrees. As in the scores, none passes through a hub.
    """
    nears, fars = (graph.neighbours[end] for end in (source, target))
    nears, fars = (
        inner[(graph.degrees(inner) <= HUB) & (inner != source) & (inner != target)] for inner in (nears, fars)
    )
    weights = np.zeros(graph.n_nodes)
    weights[fars] = 1 / np.maximum(graph.degrees(fars), 1)
    onward = graph.neighbours.take(nears)
    weights = np.bincount(onward.owners(), weights[onward.indices], len(nears)) / np.maximum(onward.sizes, 1)
    return nears[weights > 0], weights[weights > 0]
