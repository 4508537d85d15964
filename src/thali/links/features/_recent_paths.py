"""The kernel that weighs a pair's shared neighbours by how lately and how often their links were used."""

import math

import numpy as np

from thali.links.features._paths import HUB, stride_of
from thali.links.record.graph import Adjacency
from thali.links.record.timeline import COUNT, FIRST, LAST
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, Lanes, load, splat, store


@inline
def _weight(spans: Array, entry: int, fading: Array, step: int) -> Lanes:
    """Return a link's weight in each lane, as a path's first step (0) or its second (1)."""
    at = 3 * step * LANES
    age = (
        1
        + spans[entry, FIRST] * load(fading, at + FIRST * LANES)
        + spans[entry, LAST] * load(fading, at + LAST * LANES)
    )
    return (1 + (math.sqrt(spans[entry, COUNT]) - 1) * load(fading, at + COUNT * LANES)) / (age * age)


@kernel
def weigh_recent_paths(graph: Adjacency, spans: Array, fading: Array, origins: Array, ends: Array, out: Array) -> None:
    """Fill each pair's row of `out` with LANES sums over its shared neighbours, each over the root of its degree.

    `spans` are the timeline's links, and `fading` is steps x (FIRST, LAST, COUNT) x LANES. A hub at either end is
    sampled as in `_paths`, so both ends give the same sums.
    """
    starts, nodes, _ = graph
    slots = np.zeros(len(starts) - 1, np.int32)  # of the origin's neighbours in `weights`, from 1
    weights = np.empty((HUB + 1, LANES), np.float32)
    pair = 0
    while pair < len(origins):
        origin, slot = origins[pair], 0
        step = stride_of(starts[origin + 1] - starts[origin])
        for first in range(starts[origin], starts[origin + 1], step):
            near, slot = nodes[first], slot + 1
            slots[near], share = slot, step / math.sqrt(max(starts[near + 1] - starts[near], 1))
            store(weights, slot * LANES, _weight(spans, first, fading, 0) * share)
        while pair < len(origins) and origins[pair] == origin:
            end, sums = ends[pair], splat(0.0)
            stride = stride_of(starts[end + 1] - starts[end])
            for second in range(starts[end], starts[end + 1], stride):
                shared = slots[np.uint32(nodes[np.uint64(second)])]
                if shared:
                    sums += load(weights, shared * LANES) * _weight(spans, second, fading, 1)
            store(out, pair * LANES, sums * stride)
            pair += 1
        for first in range(starts[origin], starts[origin + 1], step):
            slots[nodes[first]] = 0
