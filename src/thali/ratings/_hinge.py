"""The max-margin likelihood of ordinal ratings, reduced to one Gaussian term for each rating.

A rating pays `cost * max(0, shortfall)` at each of its user's thresholds, where the shortfall is how far the score
is from clearing that threshold by `margin` on the right side.
"""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.augmentation import inverse_gaussian
from thali.numerics.kernel import kernel
from thali.numerics.streams import new_stream, normal, restart, uniform

# Without sampling, the kink is rounded off over this share of the margin; a sharp one would pin every score near it.
ROUNDING = 0.25


class Hinge(NamedTuple):
    cost: float
    margin: float
    prior_mean: Array  # of a user's thresholds; float64
    prior_precision: Array  # thresholds x thresholds; float64
    sampling: bool  # if not, the Gaussian term bounds the loss and thresholds move to their mode


@kernel
def collapse_hinge(
    starts: Array,
    levels: Array,
    scores: Array,
    thresholds: Array,
    hinge: Hinge,
    weights: Array,
    pulls: Array,
    key: int,
    first: int,
    last: int,
) -> None:
    """Update the thresholds of users `first:last`, and turn each rating into exp(pull * f - weight * f^2 / 2).

    `levels` (uint8), `scores`, `weights` and `pulls` (float32) follow the ratings, user by user.
    """
    longest = 0
    for user in range(first, last):
        longest = max(longest, starts[user + 1] - starts[user])
    deviates, chances = np.empty(longest, np.float32), np.empty(longest, np.float32)
    precisions = np.empty(longest, np.float32)
    half, margin = np.float32(hinge.cost / 2), np.float32(hinge.margin)
    least = np.float32(1e-4 if hinge.sampling else half * margin * ROUNDING)
    stream = new_stream(key, first)
    for user in range(first, last):
        restart(stream, key, user)
        own = slice(starts[user], starts[user + 1])
        level, score, weight, pull = levels[own], scores[own], weights[own], pulls[own]
        for entry in range(len(level)):
            weight[entry] = pull[entry] = 0
        for cut in range(thresholds.shape[1]):
            if hinge.sampling:
                for entry in range(len(level)):
                    deviates[entry], chances[entry] = normal(stream), uniform(stream)
            threshold, firmness, force = thresholds[user, cut], np.float32(0), np.float32(0)
            for entry in range(len(level)):
                side = np.float32(1 if level[entry] <= cut else -1)
                distance = max(half * abs(margin - side * (threshold - score[entry])), least)
                if hinge.sampling:
                    precision = half * half * inverse_gaussian(distance, deviates[entry], chances[entry])
                else:
                    precision = half * half / distance
                precisions[entry] = precision
                firmness += precision
                force += precision * (score[entry] + side * margin) + half * side
            total = firmness + hinge.prior_precision[cut, cut]
            centre = force + hinge.prior_precision[cut, cut] * threshold
            for other in range(thresholds.shape[1]):
                centre -= hinge.prior_precision[cut, other] * (thresholds[user, other] - hinge.prior_mean[other])
            threshold = np.float32(centre / total + (normal(stream) / np.sqrt(total) if hinge.sampling else 0.0))
            thresholds[user, cut] = threshold
            for entry in range(len(level)):
                side = np.float32(1 if level[entry] <= cut else -1)
                weight[entry] += precisions[entry]
                pull[entry] += precisions[entry] * (threshold - side * margin) - half * side
