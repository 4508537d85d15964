"""Kernels that weigh the paths of two and three steps between pairs of nodes.

Every sum is defined by the pair alone, so it is the same from whichever end it is walked. Common neighbours are
exact. For three steps, a hub is never an inner node, and a hub at an end stands for its neighbours by an evenly spaced
sample of them. One node therefore costs at most HUB**2 steps, and each of its partners HUB more.
"""

import math
from typing import NamedTuple

import numpy as np

from thali.links.record.graph import Adjacency
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, load, splat, store

HUB = 2048  # a node with more neighbours than this is a hub

# The columns that `weigh_paths` fills. WAY is how the pair itself is linked. TURNS are four: two-step paths by their
# steps' directions. LONG holds the three-step paths in LANES weightings, and LONG_OUT and LONG_IN those by last step.
COMMON, ADAMIC_ADAR, ALLOCATION, WAY, TURNS, LONG, LONG_OUT, LONG_IN, WIDTH = 0, 1, 2, 3, 4, 8, 16, 24, 32


class Weighting(NamedTuple):
    """Eight ways to weigh a path start-near-far-end, one in each lane. A path's weight is the three tables' product."""

    near: Array  # by the degree of the node next to the start
    far: Array  # by the degree of the node next to the end
    turns: Array  # by 4 * the way of the first step + the way of the second


@inline
def stride_of(degree: int) -> int:
    """Return the step that visits at most HUB of a node's neighbours."""
    return 1 if degree <= HUB else (degree + HUB - 1) // HUB


@inline
def _walk_two_steps(
    graph: Adjacency, weighting: Weighting, start: int, slots: Array, reached: Array, sums: Array
) -> int:
    """Give each node two steps from `start` a slot in `sums`, from 1 up, and weigh the walks to it. Return the end."""
    starts, nodes, ways = graph
    stride = stride_of(starts[start + 1] - starts[start])
    end = 1
    for first in range(starts[start], starts[start + 1], stride):
        near = nodes[first]
        degree = starts[near + 1] - starts[near]
        if degree <= HUB:
            weight = load(weighting.near, degree * LANES) * stride
            for second in range(starts[near], starts[near + 1]):
                far = np.uint32(nodes[second])
                if slots[far] == 0:
                    slots[far], reached[end] = end, far
                    store(sums, end * LANES, 0.0)
                    end += 1
                at = slots[far] * LANES
                turn = load(weighting.turns, (4 * ways[first] + ways[second]) * LANES)
                store(sums, at, load(sums, at) + weight * turn)
    for slot in range(1, end):
        degree = starts[reached[slot] + 1] - starts[reached[slot]]
        weight = load(weighting.far, degree * LANES) if degree <= HUB else splat(0.0)
        store(sums, slot * LANES, load(sums, slot * LANES) * weight)
    return end


@inline
def _last_step(graph: Adjacency, end: int, slots: Array, sums: Array, directed: bool, row: Array) -> None:
    starts, nodes, ways = graph
    stride = stride_of(starts[end + 1] - starts[end])
    every, outward, inward = splat(0.0), splat(0.0), splat(0.0)
    for entry in range(starts[end], starts[end + 1], stride):
        at = np.uint64(entry)
        weight = load(sums, slots[np.uint32(nodes[at])] * LANES)
        every += weight
        if directed:  # a step out to the end is a way in, seen from the end
            outward += weight * (ways[at] >> 1)
            inward += weight * (ways[at] & 1)
    store(row, LONG, every * stride)
    store(row, LONG_OUT, outward * stride)
    store(row, LONG_IN, inward * stride)


@inline
def _add_common(degree: int, from_start: int, from_end: int, row: Array) -> None:
    share = 1 / max(degree, 1)
    row[COMMON] += 1
    row[ADAMIC_ADAR] += 1 / math.log(max(degree, 2))
    row[ALLOCATION] += share
    for first in range(2):
        for second in range(2):
            row[TURNS + 2 * first + second] += share * (from_start >> first & 1) * (from_end >> (1 - second) & 1)


@inline
def _common_neighbours(graph: Adjacency, start: int, end: int, marks: Array, row: Array) -> None:
    starts, nodes, ways = graph
    low, high = starts[end], starts[end + 1]
    if high - low <= 32 * (starts[start + 1] - starts[start]):
        for entry in range(low, high):
            shared = np.uint32(nodes[np.uint64(entry)])
            if marks[shared]:
                _add_common(starts[shared + 1] - starts[shared], marks[shared], ways[entry], row)
        return
    for entry in range(starts[start], starts[start + 1]):  # searching a far longer row beats reading it
        wanted, span = nodes[entry], high - low
        found = low
        while span > 1:
            half = span >> 1
            found += half * (nodes[found + half] <= wanted)
            span -= half
        if nodes[found] == wanted:
            _add_common(starts[wanted + 1] - starts[wanted], ways[entry], ways[found], row)


@kernel
def weigh_paths(
    graph: Adjacency, weighting: Weighting, directed: bool, origins: Array, ends: Array, out: Array
) -> None:
    """Add each pair's sums to its row of `out`, which holds zeros. Neighbouring pairs with one origin share a walk."""
    starts, nodes, ways = graph
    n_nodes = len(starts) - 1
    marks = np.zeros(n_nodes, np.uint8)
    slots = np.zeros(n_nodes, np.int32)
    reached = np.empty(min(n_nodes, HUB * HUB) + 1, np.int32)
    sums = np.empty(len(reached) * LANES, np.float32)
    store(sums, 0, 0.0)  # the slot of every node that was not reached
    pair = 0
    while pair < len(origins):
        origin = origins[pair]
        for entry in range(starts[origin], starts[origin + 1]):
            marks[nodes[entry]] = ways[entry]
        n_slots = _walk_two_steps(graph, weighting, origin, slots, reached, sums)
        while pair < len(origins) and origins[pair] == origin:
            row = out[pair]
            row[WAY] = marks[ends[pair]]
            _common_neighbours(graph, origin, ends[pair], marks, row)
            _last_step(graph, ends[pair], slots, sums, directed, row)
            pair += 1
        for entry in range(starts[origin], starts[origin + 1]):
            marks[nodes[entry]] = 0
        for slot in range(1, n_slots):
            slots[reached[slot]] = 0
