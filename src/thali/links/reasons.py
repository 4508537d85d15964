"""The nodes through which two nodes are joined, for `explain`."""

import numpy as np

from thali.links._paths import HUB
from thali.links.graph import Graph
from thali.numerics.arrays import Array


def shared_neighbours(graph: Graph, source: int, target: int) -> tuple[Array, Array]:
    """Return the common neighbours, and each one's term of resource allocation: one over its degree."""
    shared = np.intersect1d(graph.neighbours[source], graph.neighbours[target])
    return shared, 1 / np.maximum(graph.degrees(shared), 1)


def first_steps(graph: Graph, source: int, target: int) -> tuple[Array, Array]:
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
    return nears, np.bincount(onward.owners(), weights[onward.indices], len(nears)) / np.maximum(onward.sizes, 1)
