"""The ranker's inputs, forward pass and loss."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, load, log, maximum, minimum, splat, store, where

TILE = 4  # rows whose sums stay in registers together
MOST_SPREADS = 6.0
BORROWED = 0.5


@kernel
def scale_inputs(columns: Array, used: Array, scaling: Array, out: Array) -> None:
    """Put the `used` columns on a log scale and standardise them. `scaling` has rows 1 / floor, slope and shift."""
    width = out.shape[1]
    for row in range(len(columns)):
        for at in range(width):
            out[row, at] = columns[row, np.uint32(used[at])]
    for row in range(len(columns)):
        for at in range(0, width, LANES):
            value = load(out, row * width + at)
            size = log(minimum(maximum(value, -value) * load(scaling, at), 1e30) + 1)
            value = where(value < 0, -size, size) * load(scaling, width + at) + load(scaling, 2 * width + at)
            store(out, row * width + at, minimum(maximum(value, -MOST_SPREADS), MOST_SPREADS))


@inline
def _layer(inputs: Array, first: int | np.int64, weights: Array, biases: Array, out: Array) -> None:
    """Set `out` to `relu(inputs[first : first + TILE] @ weights + biases)`, whose width is a multiple of 2 * LANES."""
    depth, width = weights.shape
    for at in range(0, width, 2 * LANES):
        a = b = c = d = load(biases, at)
        e = f = g = h = load(biases, at + LANES)
        for k in range(depth):
            low, high = load(weights, k * width + at), load(weights, k * width + at + LANES)
            one, two = splat(inputs[first, k]), splat(inputs[first + 1, k])
            three, four = splat(inputs[first + 2, k]), splat(inputs[first + 3, k])
            a, b, c, d = a + one * low, b + two * low, c + three * low, d + four * low
            e, f, g, h = e + one * high, f + two * high, g + three * high, h + four * high
        for part, sums in enumerate((a, e, b, f, c, g, d, h)):
            store(out, part // 2 * width + at + part % 2 * LANES, maximum(sums, 0.0))


@kernel
def add_network(inputs: Array, first: Array, first_bias: Array, second: Array, second_bias: Array, last: Array,
                direct: Array, lower: Array, upper: Array, out: Array) -> None:  # fmt: skip
    """Add one network's log-odds to `out`, for whole tiles. Unlike BLAS, it rounds a row alike in any batch."""
    for row in range(np.uint64(0), np.uint64(len(inputs)), np.uint64(TILE)):
        _layer(inputs, np.int64(row), first, first_bias, lower)
        _layer(lower, np.int64(0), second, second_bias, upper)
        for at in range(TILE):
            odds = np.float32(0)
            for k in range(len(last)):
                odds += upper[at, k] * last[k]
            for k in range(len(direct)):
                odds += inputs[np.int64(row) + at, k] * direct[k]
            out[np.int64(row) + at] += odds


@kernel
def list_errors(starts: Array, chances: Array, labels: Array, weights: Array, groups: Array, pointwise: Array,
                errors: Array) -> float:  # fmt: skip
    """Set `errors` to the loss's slope in each row's log-odds, and return the listwise part of the loss.

    The pointwise part is logistic. The listwise part is the cross-entropy of a list's labels with its chances, each
    over their sum: once among all rows with a group, and once among those of group 1. There labels are scarce, so the
    first head borrows the last one's.
    """
    loss, last = 0.0, labels.shape[1] - 1
    for at in range(len(starts) - 1):
        rows = range(np.uint64(starts[at] - starts[0]), np.uint64(starts[at + 1] - starts[0]))
        for head in range(last + 1):
            for row in rows:
                errors[row, head] = pointwise[at, head] * weights[row] * (chances[row, head] - labels[row, head])
            for most in range(1, 3):
                borrowed, expected, seen, hits = BORROWED * (most == 1 and head == 0), 1e-30, 0.0, 0.0
                for row in rows:
                    weight, label = (
                        weights[row] * (0 < groups[row] <= most),
                        labels[row, head] + borrowed * labels[row, last],
                    )
                    expected += weight * chances[row, head]
                    seen, hits = seen + weight * label, hits + weight * (label > 0)
                if seen == 0:
                    continue
                scale = np.sqrt(min(hits, 10))  # as a list's ideal gain grows
                for row in rows:
                    weight, chance = scale * weights[row] * (0 < groups[row] <= most), chances[row, head]
                    share = (labels[row, head] + borrowed * labels[row, last]) / seen
                    errors[row, head] += weight * (1 - chance) * (chance / expected - share)
                    if weight * share > 0:
                        loss -= weight * share * np.log(chance / expected + 1e-30)
    return loss


@kernel
def adam_step(
    weights: Array, gradient: Array, moments: Array, rate: float, forgetting: float, shrinking: float
) -> None:
    step, fresh, kept = np.float32(rate), np.float32(forgetting), np.float32(1 - shrinking)
    for at in range(len(weights)):
        slope = gradient[at] + np.float32(1e-12)  # keeps an unused unit's moments from becoming subnormal, and slow
        moments[0, at] += np.float32(0.1) * (slope - moments[0, at])
        moments[1, at] += fresh * (slope * slope - moments[1, at])
        weights[at] = weights[at] * kept - step * moments[0, at] / (np.sqrt(moments[1, at]) + np.float32(1e-6))
