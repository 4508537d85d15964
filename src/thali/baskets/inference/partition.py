"""FLID's exact partition function and marginals, in O(items ^ dimensions) steps at most.

Once it is settled which item has each dimension's largest weight, the other items are independent. So a depth-first
walk takes each dimension's items by falling weight, and tries each free one first as in the set, then as out of it.
"""

from typing import NamedTuple

import numpy as np

from thali.baskets.flic import Flic
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel

_MOST_STEPS = 20_000_000
_FREE, _IN, _OUT = 0, 1, 2


class _Walk(NamedTuple):
    order: Array  # dimensions x items, by falling weight
    tops: Array  # the signed weights in that order
    utilities: Array  # less each item's signed weights
    free_terms: Array  # log(1 + exp(utility))


def exact_inference(flic: Flic, given: Array) -> tuple[float, Array] | None:
    """Return the log of the total weight of the sets that hold `given`, and the marginals; None if that is slow."""
    used = (flic.signs != 0) & flic.weights.any(axis=0)
    weights = flic.weights[:, used].T.astype(np.float64)
    order = np.ascontiguousarray(np.argsort(-weights, axis=1, kind="stable"))
    signed = weights * flic.signs[used, None]
    utilities = flic.utilities - signed.sum(axis=0)
    tops = np.ascontiguousarray(np.take_along_axis(signed, order, axis=1))
    walk = _Walk(order, tops, utilities, np.logaddexp(0, utilities))
    states = np.full(len(utilities), _FREE, np.int8)
    states[given] = _IN
    start = utilities[given].sum() + walk.free_terms[states == _FREE].sum()

    # The first walk finds the total, by which the second can add up probabilities without overflow.
    log_total = _walk(walk, states.copy(), start, np.inf, np.zeros((2, len(utilities))))
    if log_total == np.inf:
        return None
    settled_in, settled = tallies = np.zeros((2, len(utilities)))
    _walk(walk, states, start, log_total, tallies)
    return log_total, np.clip(settled_in + (1 - settled) * np.exp(utilities - walk.free_terms), 0, 1)


@kernel
def _walk(walk: _Walk, states: Array, start: float, log_total: float, tallies: Array) -> float:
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
            if states[item] == _OUT:
                place += 1
                continue
            if states[item] == _FREE:
                trail[depth, 0], trail[depth, 1], values[depth] = dimension, place, value
                depth += 1
                states[item] = _IN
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
            if states[item] == _IN:
                tallies[0, item] += mass
                states[item] = _OUT
                place, value = place + 1, values[depth - 1] - free_terms[item]
                break
            tallies[1, item] += mass
            states[item] = _FREE
            depth -= 1
    return np.inf
