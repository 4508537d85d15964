"""Kernels on rows of floats: a graph times a matrix, and the ranker's forward pass."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.simd import LANES, load, maximum, prefetch, splat, store, total

WIDE = 4 * LANES  # the width of these kernels' rows, which stay in four vector registers
_AHEAD = 12  # neighbours' rows fetched in advance


@kernel
def sum_neighbours(starts: Array, neighbours: Array, rows: Array, out: Array) -> None:
    """Set each row of `out` to the sum of the rows that its node's neighbours have."""
    last = len(neighbours) - 1
    for node in range(len(starts) - 1):
        a, b, c, d = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for entry in range(starts[node], starts[node + 1]):
            soon = neighbours[np.uint64(min(entry + _AHEAD, last))] * WIDE
            prefetch(rows, soon)
            prefetch(rows, soon + 2 * LANES)
            at = neighbours[np.uint64(entry)] * WIDE
            a += load(rows, at)
            b += load(rows, at + LANES)
            c += load(rows, at + 2 * LANES)
            d += load(rows, at + 3 * LANES)
        store(out, node * WIDE, a)
        store(out, node * WIDE + LANES, b)
        store(out, node * WIDE + 2 * LANES, c)
        store(out, node * WIDE + 3 * LANES, d)


@kernel
def apply_network(inputs: Array, hidden: Array, output: Array, direct: Array, out: Array) -> None:
    """Set `out` to `relu(inputs @ hidden) @ output + inputs @ direct`.

    Unlike BLAS, it rounds a row the same way in any batch, so equal evidence always gives equal scores.
    """
    for row in range(len(inputs)):
        a, b, c, d, linear = splat(0.0), splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for column in range(inputs.shape[1]):
            value = splat(inputs[row, column])
            a += value * load(hidden, column * WIDE)
            b += value * load(hidden, column * WIDE + LANES)
            c += value * load(hidden, column * WIDE + 2 * LANES)
            d += value * load(hidden, column * WIDE + 3 * LANES)
            linear += value * direct[column]
        units = maximum(a, 0.0) * load(output, 0) + maximum(b, 0.0) * load(output, LANES)
        units += maximum(c, 0.0) * load(output, 2 * LANES) + maximum(d, 0.0) * load(output, 3 * LANES)
        out[row] = total(units + linear / LANES)
