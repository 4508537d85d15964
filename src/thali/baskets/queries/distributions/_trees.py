"""Exact inference in the junction tree of each segment.

An item's *state* says which of its parents are in the basket, a bit for each. Its *family* adds its own bit on top.
"""

import math
from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.streams import new_stream, uniform


class Trees(NamedTuple):
    """An item's odds of being in a basket are those of its segment, times the factor of its state."""

    order: Array  # parents first
    parents: Array  # items x slots; -1 for none
    narrowed: Array  # uint8, items x families: the state that each family of its first parent means for the item
    odds: Array  # float32, items x segments
    factors: Array  # float32, items x states


@inline
def _state(trees: Trees, holds: Array, item: int) -> int:
    """`holds` marks a basket's items, and ends in a zero for the parent -1."""
    state = 0
    for slot in range(trees.parents.shape[1]):
        state |= holds[trees.parents[item, slot]] << slot
    return state


@kernel
def log_ratios(trees: Trees, holds: Array, logs: Array) -> None:
    """Add, for each segment, the log of a basket's probability over the empty one's."""
    for item in range(len(trees.order)):
        factor = np.float64(trees.factors[item, _state(trees, holds, item)])
        if holds[item] or factor != 1:
            for segment in range(len(logs)):
                odds = np.float64(trees.odds[item, segment])
                logs[segment] += math.log((odds * factor if holds[item] else 1.0) * (1 + odds) / (1 + odds * factor))


@kernel
def addition_ratios(trees: Trees, holds: Array, ratios: Array) -> None:
    """Write the factor by which adding each item changes a basket's probability (items x segments)."""
    for item in trees.order:
        state, odds, own = _state(trees, holds, item), trees.odds[item], ratios[item]
        factor = np.float64(trees.factors[item, state])
        for segment in range(len(odds)):
            own[segment] = odds[segment] * factor
        for slot in range(trees.parents.shape[1]):
            raised = np.float64(trees.factors[item, state | 1 << slot])
            if raised != factor:
                theirs, lift = ratios[trees.parents[item, slot]], raised / factor if holds[item] else 1.0
                for segment in range(len(odds)):
                    theirs[segment] *= lift * (1 + odds[segment] * factor) / (1 + odds[segment] * raised)


@kernel
def condition(trees: Trees, odds: Array, holds: Array, tilt: float, chances: Array, below: Array) -> float:
    """Restrict one segment to the baskets that hold the marked items, and weigh each other item in them by `tilt`.

    Writes each item's new chance in each state, and returns the log of the total weight. `odds` is the segment's, and
    `below` is scratch (items x families) for the weight of an item's descendants.
    """
    n_items, n_states = chances.shape
    is_reached, message, log_total = np.zeros(n_items, np.bool_), np.empty(n_states), 0.0
    for item in trees.order[::-1]:
        if not (is_reached[item] or holds[item] or tilt != 1):
            for state in range(n_states):
                raised = np.float64(odds[item]) * trees.factors[item, state]
                chances[item, state] = raised / (1 + raised)
            continue
        for state in range(n_states):
            raised = np.float64(odds[item]) * trees.factors[item, state]
            without, within = (0.0, raised) if holds[item] else (1.0, raised * tilt)
            if is_reached[item]:
                without, within = without * below[item, state], within * below[item, n_states + state]
            chances[item, state] = within / (without + within)
            message[state] = (without + within) / (1 + raised)
        first, peak = trees.parents[item, 0], 0.0
        if first < 0:
            log_total += math.log(message[0])
            continue
        for family in range(2 * n_states):
            earlier = below[first, family] if is_reached[first] else 1.0
            below[first, family] = earlier * message[trees.narrowed[item, family]]
            peak = max(peak, below[first, family])
        for family in range(2 * n_states):
            below[first, family] = max(below[first, family] / peak, 1e-200)
        is_reached[first] = True
        log_total += math.log(peak)
    return log_total


@kernel
def add_marginals(trees: Trees, chances: Array, weight: float, families: Array, marginals: Array) -> None:
    """Add `weight` times each item's probability. `families` is scratch (items x families)."""
    n_states = chances.shape[1]
    above = np.empty(n_states)
    for item in trees.order:
        first = trees.parents[item, 0]
        for state in range(n_states):
            above[state] = first < 0 and state == 0
        for family in range(2 * n_states if first >= 0 else 0):
            above[trees.narrowed[item, family]] += families[first, family]
        for state in range(n_states):
            within = above[state] * chances[item, state]
            families[item, state], families[item, n_states + state] = above[state] - within, within
            marginals[item] += weight * within


@kernel
def draw(trees: Trees, chances: Array, key: int, holds: Array) -> None:
    """Mark the items of one random basket."""
    stream = new_stream(key, 0)
    for item in trees.order:
        holds[item] = uniform(stream) < chances[item, _state(trees, holds, item)]
