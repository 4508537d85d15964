"""The ranker's forward pass."""

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.simd import LANES, load, maximum, splat, total

WIDE = 4 * LANES  # the width of the hidden layer and of factors: a row stays in four vector registers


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
