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


@kernel
def gather_neighbours(neighbours: Ragged, starts: Array, items: Array, shortlists: Array) -> Array:
    """Return the sum and the maximum, over each cart's items, of their values for each item on its shortlist."""
    found = np.zeros((2, len(shortlists), shortlists.shape[1]), np.float32)
    places = np.full(len(neighbours.starts) - 1, -1, np.int8)
    for cart in range(len(shortlists)):
        for place in range(shortlists.shape[1]):
            places[shortlists[cart, place]] = place
        for item in items[starts[cart] : starts[cart + 1]]:
            for entry in range(neighbours.starts[item], neighbours.starts[item + 1]):
                place = places[neighbours.indices[entry]]
                if place >= 0:
                    found[0, cart, place] += neighbours.values[entry]
                    found[1, cart, place] = max(found[1, cart, place], neighbours.values[entry])
        for item in shortlists[cart]:
            places[item] = -1
    return found
