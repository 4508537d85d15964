"""The max-margin likelihood of ordinal ratings, reduced to one Gaussian term for each rating.

A rating pays `cost * max(0, shortfall)` at each of its user's thresholds, where the shortfall is how far the score
is from clearing that threshold by `margin` on the right side.
"""

from typing import Any, NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.augmentation import inverse_gaussian
from thali.numerics.kernel import inline, kernel
from thali.numerics.streams import new_stream, normal, restart, uniform

# Without sampling, the kink is rounded off over this share of the margin; a sharp one would pin every score near it.
ROUNDING = 0.25


class Hinge(NamedTuple):
    cost: float
    margin: float
    prior_mean: Array  # of a user's thresholds; float64
    prior_precision: Array  # thresholds x thresholds; float64
    sampling: bool  # if not, the Gaussian term bounds the loss and thresholds move to their mode


class ScoredRatings(NamedTuple):
    """The ratings of some rows. Each is turned into exp(potential * score - weight * score^2 / 2)."""

    starts: Array  # int64, from 0
    levels: Array  # uint8
    scores: Array  # float32, like the two outputs
    weights: Array
    potentials: Array


@inline
def _precision(hinge: Hinge, shortfall: Any, deviate: Any, chance: Any) -> Any:
    half = np.float32(hinge.cost / 2)
    if hinge.sampling:
        return half * half * inverse_gaussian(max(half * abs(shortfall), np.float32(1e-4)), deviate, chance)
    return half / max(abs(shortfall), np.float32(hinge.margin * ROUNDING))


@kernel
def collapse_users(block: ScoredRatings, thresholds: Array, hinge: Hinge, key: int, first_row: int) -> float:
    """Update the thresholds (float32) of a block of users, and write their ratings' weights and potentials.

    Return the sum of the shortfalls before the update.
    """
    longest, loss = 0, 0.0
    for user in range(len(thresholds)):
        longest = max(longest, block.starts[user + 1] - block.starts[user])
    deviates, chances = np.empty(longest, np.float32), np.empty(longest, np.float32)
    precisions = np.empty(longest, np.float32)
    half, margin = np.float32(hinge.cost / 2), np.float32(hinge.margin)
    stream = new_stream(key, first_row)
    for user in range(len(thresholds)):
        restart(stream, key, first_row + user)
        own = slice(block.starts[user], block.starts[user + 1])
        level, score = block.levels[own], block.scores[own]
        weight, potential = block.weights[own], block.potentials[own]
        for entry in range(len(level)):
            weight[entry] = potential[entry] = 0
        for cut in range(thresholds.shape[1]):
            for entry in range(len(level) if hinge.sampling else 0):
                deviates[entry], chances[entry] = normal(stream), uniform(stream)
            threshold, summed, force, missed = thresholds[user, cut], np.float32(0), np.float32(0), np.float32(0)
            for entry in range(len(level)):
                side = np.float32(1 if level[entry] <= cut else -1)
                shortfall = margin - side * (threshold - score[entry])
                precision = precisions[entry] = _precision(hinge, shortfall, deviates[entry], chances[entry])
                summed += precision
                force += precision * (score[entry] + side * margin) + half * side
                missed += max(shortfall, np.float32(0))
            loss += float(missed)
            total = summed + hinge.prior_precision[cut, cut]
            centre = force + hinge.prior_precision[cut, cut] * threshold
            for other in range(thresholds.shape[1]):
                centre -= hinge.prior_precision[cut, other] * (thresholds[user, other] - hinge.prior_mean[other])
            threshold = np.float32(centre / total + (normal(stream) / np.sqrt(total) if hinge.sampling else 0.0))
            thresholds[user, cut] = threshold
            for entry in range(len(level)):
                side = np.float32(1 if level[entry] <= cut else -1)
                weight[entry] += precisions[entry]
                potential[entry] += precisions[entry] * (threshold - side * margin) - half * side
    return loss


@kernel
def collapse_items(
    block: ScoredRatings, users: Array, thresholds: Array, hinge: Hinge, key: int, first_row: int
) -> None:
    """Draw fresh weights and potentials for a block of items. Each rating's user picks its row of `thresholds`."""
    half, margin = np.float32(hinge.cost / 2), np.float32(hinge.margin)
    stream = new_stream(key, first_row)
    for item in range(len(block.starts) - 1):
        restart(stream, key, first_row + item)
        for entry in range(block.starts[item], block.starts[item + 1]):
            weight = potential = np.float32(0)
            for cut in range(thresholds.shape[1]):
                threshold, side = thresholds[users[entry], cut], np.float32(1 if block.levels[entry] <= cut else -1)
                shortfall = margin - side * (threshold - block.scores[entry])
                precision = _precision(hinge, shortfall, np.float32(normal(stream)), np.float32(uniform(stream)))
                weight += precision
                potential += precision * (threshold - side * margin) - half * side
            block.weights[entry], block.potentials[entry] = weight, potential
