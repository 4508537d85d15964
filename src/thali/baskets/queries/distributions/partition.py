"""FLID's exact partition function and marginals, in O(items ^ dimensions) steps at most.

Once it is settled which item has each dimension's largest weight, the other items are independent. So a depth-first
walk takes each dimension's items by falling weight, and tries each free one first as in the set, then as out of it.
"""

import numpy as np

from thali.baskets.queries.distributions._partition import FREE, IN, Walk, add_dimension_terms, total_weight
from thali.baskets.record.flic import Flic
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows


def log_weights(flic: Flic, sets: Rows) -> Array:
    """Return F(S), the log weight of each set before normalisation."""
    values = np.zeros(len(sets))
    add_dimension_terms(flic.utilities, flic.weights, flic.signs, sets.starts, sets.indices, values)
    return values


def exact_inference(flic: Flic, given: Array) -> tuple[float, Array] | None:
    """Return the log of the total weight of the sets that hold `given`, and the marginals; None if that is slow."""
    used = (flic.signs != 0) & flic.weights.any(axis=0)
    weights = flic.weights[:, used].T.astype(np.float64)
    order = np.ascontiguousarray(np.argsort(-weights, axis=1, kind="stable"))
    signed = weights * flic.signs[used, None]
    utilities = flic.utilities - signed.sum(axis=0)
    tops = np.ascontiguousarray(np.take_along_axis(signed, order, axis=1))
    walk = Walk(order, tops, utilities, np.logaddexp(0, utilities))
    states = np.full(len(utilities), FREE, np.int8)
    states[given] = IN
    start = utilities[given].sum() + walk.free_terms[states == FREE].sum()

    # The first walk finds the total, by which the second can add up probabilities without overflow.
    log_total = total_weight(walk, states.copy(), start, np.inf, np.zeros((2, len(utilities))))
    if log_total == np.inf:
        return None
    settled_in, settled = tallies = np.zeros((2, len(utilities)))
    total_weight(walk, states, start, log_total, tallies)
    return log_total, np.clip(settled_in + (1 - settled) * np.exp(utilities - walk.free_terms), 0, 1)
