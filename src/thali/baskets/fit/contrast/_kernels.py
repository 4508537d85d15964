"""The kernels of FLID's training by noise contrastive estimation. Noise sets are drawn as they are needed."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, load, maximum, prefetch, splat, sqrt, store, total, where
from thali.numerics.streams import below, bits, new_stream

JITTER = 0.001  # weights start below this, and are redrawn below it when a step makes them negative
JITTERS = 4096
_LOW_BITS = np.uint64(0xFFFFFFFF)


class FlidParameters(NamedTuple):
    """The first axis of `excesses` and `weights` holds the values and, for AdaGrad, their summed squared slopes."""

    excesses: Array  # items + 1: each utility less the noise's log odds; last, the noise's log partition less FLID's
    weights: Array  # items x padded dimensions
    is_used: Array  # 1 for each dimension, 0 for padding


class Noise(NamedTuple):
    """Independent items: a Poisson number of draws with repeats gives each item its frequency."""

    turns: Array  # alias table: 0 for a data set, else 1 + the number of draws for a noise set
    items: Array  # alias table of those draws
    log_ratio: float  # of noise sets to data sets
    weight: float  # how many noise sets each drawn one stands for
    stride: int  # from one data set to the next; it shares no factor with their number, so a pass meets each once
    jitters: Array  # small random weights, to replace those that a step makes negative


@kernel
def fill_aliases(shares: Array, order: Array, aliases: Array) -> None:
    """Build Walker's alias table of shares whose mean is 1, given in ascending `order`. Overwrites `shares`.

    A draw takes a random row's own number if 32 random bits are below its first entry, and else its second.
    """
    poor, rich = 0, len(order) - 1
    short = -1  # an item that gave away so much that it needs filling up itself
    while poor < rich or (poor == rich and short >= 0):
        item, donor = order[poor] if short < 0 else short, order[rich]
        poor += short < 0
        aliases[item, 0], aliases[item, 1] = min(max(shares[item], 0.0) * 2.0**32, 2.0**32 - 1), donor
        shares[donor] -= 1 - shares[item]
        short = donor if shares[donor] < 1 and poor < rich else -1
        rich -= short >= 0
    aliases[order[rich], 1] = order[rich]


@inline
def _draw(aliases: Array, stream: Array) -> np.uint64:
    word = bits(stream)
    row = (word >> np.uint64(32)) * np.uint64(len(aliases)) >> np.uint64(32)
    alias = np.uint64(aliases[row, 1])
    return alias + (row - alias) * np.uint64((word & _LOW_BITS) < aliases[row, 0])


@kernel
def contrast(
    parameters: FlidParameters, noise: Noise, starts: Array, items: Array, n_steps: int, step: float, key: int
) -> float:
    """Take gradient steps, each on the next data set or a fresh noise set.

    Return the objective: the sum of the log chances that were given to the right class.
    """
    excesses, weights = parameters.excesses, parameters.weights
    is_adaptive, n_items, width = len(weights) > 1, weights.shape[1], weights.shape[2]
    last_turn, members = np.full(n_items, -1, np.int32), np.empty(n_items + 2, np.uint32)
    tops = np.empty(width, np.float32)
    stream = new_stream(key, 0)
    objective, products, counts = 0.0, np.ones(2), np.ones(2, np.float32)  # for data sets, and for noise sets
    counts[1] = noise.weight
    next_basket = below(stream, len(starts) - 1)
    for turn in range(n_steps):
        kind = np.int64(_draw(noise.turns, stream))
        size = np.uint64(0)
        if kind:
            for _ in range(kind - 1):
                item = _draw(noise.items, stream)
                members[size] = item
                size += np.uint64(last_turn[item] != turn)
                last_turn[item] = turn
                prefetch(weights, np.int64(item) * width)
        else:
            for entry in range(starts[next_basket], starts[next_basket + 1]):
                members[size] = items[entry]
                size += np.uint64(1)
            next_basket += noise.stride
            next_basket -= (len(starts) - 1) * (next_basket >= len(starts) - 1)
            prefetch(items, starts[next_basket])

        logit = excesses[0, n_items] - np.float32(noise.log_ratio)
        for member in range(size):
            logit += excesses[0, members[member]]
        overlap = splat(0)
        for lane in range(0, width, LANES):
            top, summed = splat(0), splat(0)
            for member in range(size):
                weight = load(weights, np.int64(members[member]) * width + lane)
                top = maximum(top, weight)
                summed += weight
            store(tops, lane, top)
            overlap += summed - top
        slope = np.float32(kind == 0) - np.float32(1) / (np.float32(1) + np.exp(total(overlap) - logit))
        is_noise = np.int64(kind > 0)
        products[is_noise] *= max(1.0 - abs(slope), 1e-8)
        if products[is_noise] < 1e-250:  # one logarithm serves many steps
            objective += counts[is_noise] * np.log(products[is_noise])
            products[is_noise] = 1
        slope *= counts[is_noise]

        move = np.float32(step) * slope
        members[size] = n_items
        for member in range(size + np.uint64(1)):
            if is_adaptive:
                excesses[1, members[member]] += slope * slope
                excesses[0, members[member]] += move / np.sqrt(excesses[1, members[member]])
            else:
                excesses[0, members[member]] += move
        jitter = np.int64(bits(stream) % np.uint64(JITTERS))
        for lane in range(0, width, LANES):
            top, is_used = load(tops, lane), load(parameters.is_used, lane)
            for member in range(size):
                at = np.int64(members[member]) * width + lane
                weight = load(weights, at)
                # The largest weight cancels out of F. Of equal ones, the first counts as the largest.
                is_top = weight >= top
                top = where(is_top, np.inf, top)
                change = where(is_top, 0, is_used * move)
                if is_adaptive:
                    squares = load(weights, n_items * width + at) + where(is_top, 0, slope * slope)
                    store(weights, n_items * width + at, squares)
                    change /= sqrt(squares)
                weight -= change
                jitter += LANES
                store(weights, at, where(weight < 0, load(noise.jitters, jitter & (JITTERS - 1)), weight))
    return float(objective + np.log(products[0]) + counts[1] * np.log(products[1]))
