"""The kernel that retrieves, in bounded time, the nodes that short walks from one node reach most strongly."""

import math
from typing import NamedTuple

import numpy as np

from thali.links.features._paths import HUB, stride_of
from thali.links.record.graph import Adjacency
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import prefetch

FRONTIER = 192  # the third step is taken from this many of the nodes that two steps reach most strongly


class Origins(NamedTuple):
    """Whom to find partners for, and among whom. Barred nodes come as ragged rows, one for each node."""

    nodes: Array
    allowed: Array  # a mask over all nodes
    barred_starts: Array
    barred: Array


class _Best(NamedTuple):
    """A min-heap that keeps the best of the nodes it is offered. It starts full of zero weights, which are no one."""

    weights: Array
    nodes: Array


@inline
def _replace_worst(best: _Best, size: int, weight: float, node: int) -> None:
    weights, nodes = best
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and weights[child + 1] < weights[child]
        if weights[child] >= weight:
            break
        weights[at], nodes[at] = weights[child], nodes[child]
        at = child
    weights[at], nodes[at] = weight, node


@inline
def _spread(graph: Adjacency, node: int, weight: float, flow: Array, reached: Array, count: int) -> int:
    """Share a weight among the neighbours of a node that is not a hub, and list those reached for the first time."""
    starts, nodes, _ = graph
    degree = starts[node + 1] - starts[node]
    if degree <= HUB:
        share = np.float32(weight / degree)
        for entry in range(starts[node], starts[node + 1]):
            prefetch(flow, nodes[np.uint64(entry)])
        for entry in range(starts[node], starts[node + 1]):
            neighbour = np.uint32(nodes[np.uint64(entry)])
            reached[np.uint64(count)] = neighbour
            count += flow[neighbour] == 0
            flow[neighbour] += share
    return count


@kernel
def find_reached(graph: Adjacency, request: Origins, out: Array) -> None:
    """Fill `out`, which is origins x 2 x any reach, with the best eligible nodes by two steps and by three.

    A node comes at most once for each origin. Places for which there is none stay as they were.
    """
    starts, nodes, _ = graph
    n_nodes, reach = len(starts) - 1, out.shape[2]
    flow = np.zeros(n_nodes, np.float32)
    reached = np.empty(n_nodes + 1, np.int32)
    taken = np.zeros(n_nodes, np.int32)  # the last row, counted from 1, that listed or barred each node
    best = _Best(np.zeros(reach, np.float32), np.zeros(reach, np.int32))
    frontier = _Best(np.zeros(FRONTIER, np.float32), np.zeros(FRONTIER, np.int32))
    for row in range(len(request.nodes)):
        origin, stamp, count = request.nodes[row], row + 1, 0
        for entry in range(request.barred_starts[row], request.barred_starts[row + 1]):
            taken[request.barred[entry]] = stamp
        for entry in range(starts[origin], starts[origin + 1], stride_of(starts[origin + 1] - starts[origin])):
            count = _spread(graph, nodes[entry], 1.0, flow, reached, count)

        for steps in range(2, 4):
            for place in range(count):
                if steps == 2:
                    prefetch(starts, reached[min(place + 8, count - 1)])
                node = reached[place]
                weight, flow[node] = flow[node], 0
                if weight > best.weights[0] and taken[node] != stamp and request.allowed[node]:
                    _replace_worst(best, reach, weight, node)
                if steps == 2 and weight > frontier.weights[0] and node != origin:
                    degree = starts[node + 1] - starts[node]
                    weight /= np.float32(math.sqrt(degree))
                    if weight > frontier.weights[0] and 0 < degree <= HUB:
                        _replace_worst(frontier, FRONTIER, weight, node)
            for rank in range(reach - 1, -1, -1):  # the heap empties worst first
                if best.weights[0] > 0:
                    out[row, steps - 2, rank], taken[best.nodes[0]] = best.nodes[0], stamp
                _replace_worst(best, rank, best.weights[rank], best.nodes[rank])
                best.weights[rank] = 0
            count = 0
            for place in range(FRONTIER):
                prefetch(nodes, starts[frontier.nodes[min(place + 4, FRONTIER - 1)]])
                if frontier.weights[place] > 0:
                    count = _spread(graph, frontier.nodes[place], frontier.weights[place], flow, reached, count)
                    frontier.weights[place] = 0
