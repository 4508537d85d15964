"""The cumulative probit likelihood: a rating is the interval between thresholds in which score + noise falls."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.normal import mass, truncated, truncated_chance
from thali.numerics.simd import LANES, load, log, store
from thali.numerics.streams import gamma, new_stream, normal, restart, uniform
from thali.ratings.fit.grouped import Block

_FAR = np.float32(1e4)  # stands for the thresholds below the lowest level and above the highest
NOISE_SHAPE = 15.0  # an item's noise precision has a gamma prior of mean 1 with this shape


@kernel
def place(block: Block, scores: Array, offsets: Array, thresholds: Array, roots: Array, bounds: Array) -> None:
    """Write the interval in which each rating's standardised noise lies: `bounds` is 2 x (ratings, padded).

    `offsets` are the partners' biases, which `scores` leave out; `roots` are the items' 1 / noise. Tables of the
    block's own side hold its rows only.
    """
    top, length = np.uint64(thresholds.shape[1]), np.uint64(len(block.partners))
    beyond = np.zeros(top + np.uint64(2), np.float32)  # a table, because a branch on the level would be mispredicted
    beyond[0], beyond[-1] = -_FAR, _FAR
    for row in range(np.uint64(len(block.starts) - 1)):
        for entry in range(np.uint64(block.starts[row]), np.uint64(block.starts[row + np.uint64(1)])):
            partner, level = np.uint64(block.partners[entry]), np.uint64(block.levels[entry])
            user, item = (row, partner) if block.by_user else (partner, row)
            score, root = scores[entry] + offsets[partner], roots[item]
            lower = thresholds[user, max(level, np.uint64(1)) - np.uint64(1)] + beyond[level]
            upper = thresholds[user, min(level, top - np.uint64(1))] + beyond[level + np.uint64(1)]
            bounds[0, entry], bounds[1, entry] = (lower - score) * root, (upper - score) * root
    for entry in range(length, np.uint64(bounds.shape[1])):
        bounds[0, entry] = bounds[1, entry] = 0


@kernel
def log_likelihoods(bounds: Array, out: Array) -> None:
    for entry in range(0, len(out), LANES):
        store(out, entry, mass(load(bounds, entry), load(bounds, len(out) + entry)))
    for entry in range(0, len(out), LANES):
        store(out, entry, log(load(out, entry)))


@kernel
def draw_terms(block: Block, scores: Array, roots: Array, bounds: Array, key: int, refit_noise: bool) -> None:
    """Draw each rating's noisy score, and leave its weight in `bounds[0]` and its potential in `bounds[1]`.

    With `refit_noise`, for a block of items, first redraw `roots` given those scores.
    """
    length, stream = bounds.shape[1], new_stream(key, 0)
    draws = np.zeros(length, np.float32)
    for row in range(len(block.starts) - 1):
        restart(stream, key, 2 * (block.first + row))
        for entry in range(np.uint64(block.starts[row]), np.uint64(block.starts[row + 1])):
            draws[entry] = uniform(stream)
    for at in range(0, length, LANES):
        store(draws, at, truncated_chance(load(bounds, at), load(bounds, length + at), load(draws, at)))
    for at in range(0, length, LANES):  # in two loops, the processor overlaps more of their long chains of steps
        store(draws, at, truncated(load(bounds, at), load(bounds, length + at), load(draws, at)))
    for row in range(len(block.starts) - 1):
        first, last = np.uint64(block.starts[row]), np.uint64(block.starts[row + 1])
        if block.by_user:
            for entry in range(first, last):
                root = roots[np.uint64(block.partners[entry])]
                bounds[0, entry], bounds[1, entry] = root * root, root * (root * scores[entry] + draws[entry])
            continue
        spread = np.float32(1) / roots[row]
        if refit_noise:
            squares = np.float32(0)
            for entry in range(first, last):
                squares += draws[entry] * draws[entry]
            restart(stream, key, 2 * (block.first + row) + 1)
            rate = NOISE_SHAPE + squares * spread * spread / 2
            roots[row] = np.sqrt(gamma(stream, NOISE_SHAPE + (last - first) / 2) / rate)
        weight = roots[row] * roots[row]
        for entry in range(first, last):
            bounds[0, entry], bounds[1, entry] = weight, weight * (scores[entry] + spread * draws[entry])


# Every other threshold moves at once. A rating then touches just one that moves, so each is accepted on its own.


@kernel
def propose_thresholds(block: Block, thresholds: Array, mean: Array, precision: Array, parity: int, key: int) -> None:
    """Move the thresholds of one parity at random, in place. The middle one, which is zero, stays.

    `mean` and `precision` are the prior of the log gaps. A step's size must not depend on where it starts.
    """
    n_cuts, stream = thresholds.shape[1], new_stream(key, 0)
    information, gaps = np.empty(n_cuts + 1), np.exp(mean)
    for user in range(len(thresholds)):
        for level in range(n_cuts + 1):
            information[level] = 0
        for entry in range(np.uint64(block.starts[user]), np.uint64(block.starts[user + 1])):
            information[block.levels[entry]] += 1
        for level in range(n_cuts + 1):
            count = information[level]
            information[level] = 0.2 * count
            if 0 < level < n_cuts:
                information[level] += (count + precision[level - 1, level - 1]) / gaps[level - 1] ** 2
        restart(stream, key, 2 * (block.first + user))
        for cut in range(parity, n_cuts, 2):
            if cut != n_cuts // 2:
                thresholds[user, cut] += 2.2 * normal(stream) / np.sqrt(information[cut] + information[cut + 1])


@inline
def _log_prior(thresholds: Array, user: int, mean: Array, precision: Array, offsets: Array) -> float:
    """Return the density of thresholds whose log gaps are normal."""
    result = 0.0
    for gap in range(len(mean)):
        size = thresholds[user, gap + 1] - thresholds[user, gap]
        if size <= 0:
            return -np.inf
        offsets[gap] = np.log(size) - mean[gap]
        result -= offsets[gap] * (1 + precision[gap, gap] * offsets[gap] / 2)
        for other in range(gap):
            result -= offsets[gap] * precision[gap, other] * offsets[other]
    return result


@kernel
def accept_thresholds(
    block: Block, thresholds: Array, proposed: Array, gains: Array, mean: Array, precision: Array, parity: int, key: int
) -> None:
    """Accept some proposed thresholds, by the Metropolis rule. `gains` are each rating's, in log likelihood."""
    n_cuts, stream = thresholds.shape[1], new_stream(key, 0)
    by_level, offsets = np.empty(n_cuts + 1, np.float32), np.empty(len(mean))
    for user in range(len(thresholds)):
        for level in range(n_cuts + 1):
            by_level[level] = 0
        for entry in range(np.uint64(block.starts[user]), np.uint64(block.starts[user + 1])):
            by_level[block.levels[entry]] += gains[entry]
        restart(stream, key, 2 * (block.first + user) + 1)
        before = _log_prior(thresholds, user, mean, precision, offsets)
        for cut in range(parity, n_cuts, 2):
            old = thresholds[user, cut]
            thresholds[user, cut] = proposed[user, cut]
            after = _log_prior(thresholds, user, mean, precision, offsets)
            if np.log(uniform(stream)) < by_level[cut] + by_level[cut + 1] + after - before:
                before = after
            else:
                thresholds[user, cut] = old
