"""The kernels of FLID's log weights and of its exact partition function."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel

_MOST_STEPS = 20_000_000
FREE, IN, OUT = 0, 1, 2


class Walk(NamedTuple):
    order: Array  # dimensions x items, by falling weight
    tops: Array  # the signed weights in that order
    utilities: Array  # less each item's signed weights
    free_terms: Array  # log(1 + exp(utility))


@kernel
def add_dimension_terms(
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
def total_weight(walk: Walk, states: Array, start: float, log_total: float, tallies: Array) -> float:
    """Return the log total weight, or infinity when the steps run out.

    Adds to `tallies` the probability of the branches that put each item in, and of those that settle it either way.
    """
    order, tops, utilities, free_terms = walk
    n_dimensions, n_items = order.shape
    # The trail lists the settled items, with the dimension, place and log weight at which the walk met each.
    trail, values = np.empty((n_items, 2), np.int64), np.empty(n_items)
    depth, dimension, place, value = 0, 0, 0, start
    peak, scaled_total, mass = -np.inf, 0.0, 0.0
    for _ in range(_MOST_STEPS):
        if dimension < n_dimensions and place < n_items:
            item = order[dimension, place]
            if states[item] == OUT:
                place += 1
                continue
            if states[item] == FREE:
                trail[depth, 0], trail[depth, 1], values[depth] = dimension, place, value
                depth += 1
                states[item] = IN
                tallies[0, item] -= mass
                tallies[1, item] -= mass
                value += utilities[item] - free_terms[item]
            value += tops[dimension, place]
            dimension, place = dimension + 1, 0
            continue

        # A leaf: every maximum is settled, or every item is out and this is the empty set.
        if value > peak:
            peak, scaled_total = value, scaled_total * np.exp(peak - value)
        scaled_total += np.exp(value - peak)
        mass += np.exp(value - log_total)
        while True:
            if depth == 0:
                return float(peak + np.log(scaled_total))
            dimension, place = trail[depth - 1, 0], trail[depth - 1, 1]
            item = order[dimension, place]
            if states[item] == IN:
                tallies[0, item] += mass
                states[item] = OUT
                place, value = place + 1, values[depth - 1] - free_terms[item]
                break
            tallies[1, item] += mass
            states[item] = FREE
            depth -= 1
    return np.inf
