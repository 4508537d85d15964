"""Gibbs sweeps over a FLID, or over a blend of it with a model of independent items."""

from typing import Any, NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, load, maximum, minimum, splat, store, total
from thali.numerics.streams import below, new_stream, restart, uniform

_MOST_SWAPS = 16  # a sweep


class Target(NamedTuple):
    utilities: Array
    weights: Array
    signs: Array
    given_tops: Array  # each dimension's largest weight among the given items
    free: Array  # the other items
    logits: Array  # of the independent model, for every item
    odds: Array  # its odds, accumulated over `free`


@inline
def _gain(target: Target, tops: Array, item: int) -> float:
    overlap = splat(0)
    for lane in range(0, len(tops), LANES):
        overlap += load(target.signs, lane) * minimum(load(target.weights, item * len(tops) + lane), load(tops, lane))
    return float(target.utilities[item] - total(overlap))


@inline
def _raise_tops(target: Target, tops: Array, item: int) -> None:
    for lane in range(0, len(tops), LANES):
        store(tops, lane, maximum(load(tops, lane), load(target.weights, item * len(tops) + lane)))


@inline
def _find_tops(target: Target, tops: Array, members: Array, count: np.int64) -> None:
    for lane in range(0, len(tops), LANES):
        store(tops, lane, load(target.given_tops, lane))
    for slot in range(count):
        _raise_tops(target, tops, members[slot])


@kernel
def sweep(target: Target, inside: Array, blend: float, key: int, log_ratios: Array, chances: Array) -> None:
    """Move each chain (a row of flags) under blend x F + (1 - blend) x the independent model's log weight.

    Writes the difference of the two for each new set to `log_ratios`, and adds each item's conditional probability
    to the chain's row of `chances`.
    """
    logits, free = target.logits, target.free
    members, tops = np.empty(len(logits), np.int64), np.empty(len(target.signs), np.float32)
    stream = new_stream(key, 0)
    for chain in range(len(inside)):
        restart(stream, key, chain)
        holds = inside[chain]
        count: Any = np.int64(0)
        for item in free:
            members[count] = item
            count += holds[item]

        # Swaps carry a chain between substitutes that it could rarely hold together, or do without.
        for _ in range(min(2 * count, _MOST_SWAPS)):
            slot = below(stream, count)
            old, members[slot] = members[slot], members[count - 1]
            members[count - 1] = old
            mark, low, high = uniform(stream) * target.odds[-1], 0, len(free) - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if target.odds[middle] < mark else (low, middle)
            new = free[low]
            if not holds[new]:
                _find_tops(target, tops, members, count - 1)
                rise = _gain(target, tops, new) - logits[new] - _gain(target, tops, old) + logits[old]
                if np.log(uniform(stream)) < blend * rise:
                    holds[old], holds[new], members[count - 1] = False, True, new

        _find_tops(target, tops, members, count)
        for item in free:
            if holds[item]:
                slot = np.int64(0)
                while members[slot] != item:
                    slot += 1
                count -= 1
                members[slot] = members[count]
                leads = splat(0)
                for lane in range(0, len(tops), LANES):
                    weights = load(target.weights, item * len(tops) + lane)
                    leads += (weights >= load(tops, lane)) * (weights > 0)
                if total(leads):
                    _find_tops(target, tops, members, count)
            logit = logits[item] + blend * (_gain(target, tops, item) - logits[item])
            chance = np.float32(1) / (np.float32(1) + np.exp(np.float32(-logit)))
            chances[chain, item] += chance
            holds[item] = uniform(stream) < chance
            if holds[item]:
                members[count] = item
                count += 1
                _raise_tops(target, tops, item)

        _find_tops(target, tops, members, np.int64(0))
        log_ratios[chain] = 0.0
        for slot in range(count):  # type: ignore[assignment]
            log_ratios[chain] += _gain(target, tops, members[slot]) - logits[members[slot]]
            _raise_tops(target, tops, members[slot])
