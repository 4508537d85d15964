"""The kernels that score every item against a basket under FLIC."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.rows import Ragged
from thali.numerics.simd import LANES, load, minimum, splat, total


@kernel
def dimension_gains(utilities: Array, weights: Array, signs: Array, starts: Array, items: Array, gains: Array) -> None:
    n_items, width = weights.shape
    tops = np.empty(width, np.float32)
    for context in range(len(starts) - 1):
        for dimension in range(width):
            tops[dimension] = 0
        for entry in range(starts[context], starts[context + 1]):
            for dimension in range(width):
                tops[dimension] = max(tops[dimension], weights[items[entry], dimension])
        for item in range(n_items):
            overlap = splat(0)
            for lane in range(0, width, LANES):
                overlap += load(signs, lane) * minimum(load(weights, item * width + lane), load(tops, lane))
            gains[context, item] = utilities[item] - total(overlap)


@kernel
def add_pair_gains(pairs: Ragged, starts: Array, items: Array, scales: Array, gains: Array) -> None:
    for context in range(len(starts) - 1):
        for entry in range(starts[context], starts[context + 1]):
            for pair in range(pairs.starts[items[entry]], pairs.starts[items[entry] + 1]):
                gains[context, pairs.indices[pair]] += scales[context] * pairs.values[pair]
