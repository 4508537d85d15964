"""The kernel that matches the junction trees to counts, an item at a time. Inner loops run over the segments."""

from typing import NamedTuple

import numpy as np

from thali.baskets.queries.distributions._trees import Trees
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

_MOST_STEPS = 12
_TOLERANCE, _FACTOR_TOLERANCE = 0.001, 0.02  # relative
_LEAST_FACTOR, _MOST_FACTOR = 1e-4, 1e7
_LEAST_ODDS, _MOST_ODDS = 1e-25, 1e9


class Goals(NamedTuple):
    baskets: Array  # of each segment, with those of no or one item that the trees would also make
    chances: Array  # items x segments
    shared: Array  # items x parents x (least, most)


@kernel
def _match_chances(odds: Array, factors: Array, above: Array, wanted: Array, held: Array, sums: Array) -> None:
    """Give an item its chance in each segment, by Newton's method. `held` gets its chance with each state."""
    n_states, n_segments = above.shape
    for step in range(_MOST_STEPS + 1):
        for segment in range(n_segments):
            sums[0, segment], sums[1, segment] = 0, 1e-30
        for state in range(n_states):
            factor = factors[state]
            for segment in range(n_segments):
                raised = odds[segment] * factor
                lacking = np.float32(1) / (np.float32(1) + raised)
                held[state, segment] = above[state, segment] * raised * lacking
                sums[0, segment] += held[state, segment]
                sums[1, segment] += held[state, segment] * lacking
        n_off = 0
        for segment in range(n_segments):
            chance = wanted[segment]
            n_off += abs(chance - sums[0, segment]) > np.float32(_TOLERANCE) * chance * (np.float32(1.001) - chance)
        if n_off == 0 or step == _MOST_STEPS:
            return
        for segment in range(n_segments):
            ratio = np.float32(1) + (wanted[segment] - sums[0, segment]) / sums[1, segment]
            ratio = min(max(ratio, np.float32(0.2)), np.float32(100))
            odds[segment] = min(max(odds[segment] * ratio, np.float32(_LEAST_ODDS)), np.float32(_MOST_ODDS))


@inline
def _odds_ratio(both: float, own: float, other: float, everything: float) -> float:
    return max(both, 1e-12) * max(everything - own - other + both, 0.1) / max(own - both, 0.1) / max(other - both, 0.1)


@kernel
def _match_parent(trees: Trees, goals: Goals, item: int, slot: int, above: Array, held: Array) -> bool:
    """Move one parent's factor as near to 1 as the bounds on their shared baskets allow. Return whether it moved."""
    both = own = other = everything = 0.0
    for state in range(len(above)):
        with_item, in_all = np.float32(0), np.float32(0)
        for segment in range(len(goals.baskets)):
            with_item += goals.baskets[segment] * held[state, segment]
            in_all += goals.baskets[segment] * above[state, segment]
        has_parent = state >> slot & 1
        own, everything = own + float(with_item), everything + float(in_all)
        both, other = both + has_parent * float(with_item), other + has_parent * float(in_all)
    now, factors = _odds_ratio(both, own, other, everything), trees.factors[item]
    least = _odds_ratio(goals.shared[item, slot, 0], own, other, everything) / now
    most = _odds_ratio(goals.shared[item, slot, 1], own, other, everything) / now
    factor = factors[1 << slot]
    wanted = min(max(min(max(1.0, factor * least), factor * most), _LEAST_FACTOR), _MOST_FACTOR)
    if abs(wanted / factor - 1) < _FACTOR_TOLERANCE:
        return False
    factors[1 << slot] = wanted
    for state in range(3, len(factors)):
        lowest = state & -state
        factors[state] = factors[lowest] * factors[state - lowest]
    # What the parent now explains, the item's own odds no longer need to.
    reached = min(max(both, goals.shared[item, slot, 0]), goals.shared[item, slot, 1])
    rest = np.float32(max(own - reached, 0.1) / max(own - both, 0.1))
    for segment in range(len(goals.baskets)):
        trees.odds[item, segment] *= rest
    return True


@kernel
def calibrate(trees: Trees, goals: Goals, rows: Array, families: Array) -> None:
    """Take the items in order, so that the joint distribution of each one's parents is already settled.

    An item that is a first parent keeps that of itself and its parents in `families[rows[item]]`.
    """
    n_states, n_segments = trees.factors.shape[1], trees.odds.shape[1]
    above, held = np.empty((n_states, n_segments), np.float32), np.empty((n_states, n_segments), np.float32)
    sums = np.empty((2, n_segments), np.float32)
    for item in trees.order:
        first = trees.parents[item, 0]
        for state in range(n_states):
            for segment in range(n_segments):
                above[state, segment] = first < 0 and state == 0
        for wider in range(2 * n_states if first >= 0 else 0):
            target, source = above[trees.narrowed[item, wider]], families[rows[first], wider]
            for segment in range(n_segments):
                target[segment] += source[segment]
        odds, factors, wanted = trees.odds[item], trees.factors[item], goals.chances[item]
        _match_chances(odds, factors, above, wanted, held, sums)
        for _ in range(_MOST_STEPS):
            moved = False
            for slot in range(trees.parents.shape[1]):
                if trees.parents[item, slot] >= 0 and _match_parent(trees, goals, item, slot, above, held):
                    _match_chances(odds, factors, above, wanted, held, sums)
                    moved = True
            if not moved:
                break
        for state in range(n_states if rows[item] >= 0 else 0):
            without, within = families[rows[item], state], families[rows[item], n_states + state]
            for segment in range(n_segments):
                without[segment] = max(above[state, segment] - held[state, segment], np.float32(0))
                within[segment] = held[state, segment]
