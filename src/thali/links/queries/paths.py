"""Short paths between pairs of nodes, summed under several weightings."""

from functools import cache

import numpy as np

from thali.links.queries._paths import HUB, WIDTH, Weighting, weigh_paths
from thali.links.record.graph import IN, OUT, Graph
from thali.numerics.arrays import Array

# Sizes that keep one kernel call short, even on a dense graph.
NODES_IN_BLOCK, PAIRS_IN_BLOCK = 64, 2048

# Each lane divides a three-step path by these powers of its two inner nodes' degrees.
L3_LANE = 1
_EVEN = [(0, 0), (0.5, 0.5), (1, 1), (0.75, 0.75)]
_UNEVEN = [(0, 1), (1, 0), (0.5, 1), (1, 0.5)]
# A directed graph gives its last four lanes to the ways of the first two steps.
_TURNS = [(OUT, OUT), (OUT, IN), (IN, OUT), (IN, IN)]


def path_sums(graph: Graph, origins: Array, ends: Array) -> Array:
    """Return a row for each pair, with the columns that `_paths` names. Pairs should come grouped by origin."""
    sums = np.zeros((len(origins), WIDTH), np.float32)
    origins, ends = np.array(origins, np.int32), np.array(ends, np.int32)
    weigh_paths(graph.adjacency, _weighting(graph.directed), graph.directed, origins, ends, sums)
    return sums


def walking_order(graph: Graph, sources: Array, targets: Array) -> tuple[Array, Array]:
    """Return the order that groups pairs by their end with fewer neighbours, and where that end is the target."""
    backwards = graph.degrees(targets) < graph.degrees(sources)
    order = np.argsort(np.where(backwards, targets, sources), kind="stable")
    return order, backwards[order]


@cache
def _weighting(directed: bool) -> Weighting:
    powers = np.array(_EVEN + ([(0.5, 0.5)] * 4 if directed else _UNEVEN))
    degrees = np.maximum(np.arange(HUB + 1), 1)[:, None]
    turns = np.ones((4, 4, len(powers)), np.float32)
    if directed:
        ways = np.arange(4)
        for lane, (first, second) in enumerate(_TURNS, len(_EVEN)):
            turns[:, :, lane] = np.outer(ways & first > 0, ways & second > 0)
    near, far = ((degrees ** -powers[:, end]).astype(np.float32) for end in (0, 1))
    return Weighting(near, far, turns)
