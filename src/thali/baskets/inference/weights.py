"""F(S), the log weight that FLID or the modular model gives a set before normalisation."""

import numpy as np

from thali.baskets.flic import Flic
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.rows import Rows


def log_weights(flic: Flic, sets: Rows) -> Array:
    values = np.zeros(len(sets))
    _add_dimension_terms(flic.utilities, flic.weights, flic.signs, sets.starts, sets.indices, values)
    return values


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
