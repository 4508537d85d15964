"""F(S), the log weight that a FLIC gives a set before normalisation."""

import numpy as np

from thali.baskets.flic import Flic
from thali.numerics.arrays import Array, Rows
from thali.numerics.kernel import kernel
from thali.numerics.threads import balanced_blocks


def log_weights(flic: Flic, sets: Rows) -> Array:
    values = flic.pair_scale(sets.sizes) * pair_sums(flic, sets)
    _add_dimension_terms(flic.utilities, flic.weights, flic.signs, sets.starts, sets.indices, values)
    return values


def pair_sums(flic: Flic, sets: Rows) -> Array:
    """Return the sum of the pair terms within each set, before `pair_scale`."""
    sums, pairs = np.zeros(len(sets)), flic.pairs
    if pairs.values is not None and len(pairs.values):
        for part in balanced_blocks(sets.starts, 500_000):
            starts = sets.starts[part.start : part.stop + 1]
            _sum_pairs(pairs.starts, pairs.indices, pairs.values, starts, sets.indices, sums[part])
    return sums


@kernel
def _add_dimension_terms(
    utilities: Array, weights: Array, signs: Array, starts: Array, items: Array, values: Array
) -> None:
    tops = np.empty(len(signs), np.float32)
    for row in range(len(values)):
        for dimension in range(len(signs)):
            tops[dimension] = 0
        for entry in range(starts[row], starts[row + 1]):
            item, overlap = items[entry], 0.0
            for dimension in range(len(signs)):
                overlap += signs[dimension] * min(tops[dimension], weights[item, dimension])
                tops[dimension] = max(tops[dimension], weights[item, dimension])
            values[row] += utilities[item] - overlap


@kernel
def _sum_pairs(pair_starts: Array, partners: Array, terms: Array, starts: Array, items: Array, sums: Array) -> None:
    is_earlier = np.zeros(len(pair_starts) - 1, np.float32)
    for row in range(len(sums)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            for pair in range(pair_starts[items[entry]], pair_starts[items[entry] + 1]):
                total += terms[pair] * is_earlier[partners[pair]]
            is_earlier[items[entry]] = 1
        for entry in range(starts[row], starts[row + 1]):
            is_earlier[items[entry]] = 0
        sums[row] = total
