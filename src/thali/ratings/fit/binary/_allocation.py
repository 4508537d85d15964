"""Dealing up to two features out to the users one after another, with the loadings integrated out.

A user's pattern is a number whose two bits say which they hold. An item's belief is the normal posterior, given the
users so far, of its bias and two loadings: three rows of covariances, and then the means.
"""

import math

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.row_solver import GaussianTerms
from thali.numerics.streams import new_stream, uniform

_PSEUDOCOUNT = 0.25


@inline
def _evidence(terms: GaussianTerms, user: int, a: float, b: float, beliefs: Array) -> float:
    """Return the log-likelihood of a user's ratings, if they hold `a` of the first feature and `b` of the second."""
    gain, volume = 0.0, 1.0
    for entry in range(terms.starts[user], terms.starts[user + 1]):
        item, weight, potential = terms.partners[entry], terms.weights[entry], terms.potentials[entry]
        mean = beliefs[item, 3, 0] + a * beliefs[item, 3, 1] + b * beliefs[item, 3, 2]
        variance = beliefs[item, 0, 0] + a * (beliefs[item, 1, 1] + 2 * beliefs[item, 0, 1])
        variance += b * (beliefs[item, 2, 2] + 2 * (beliefs[item, 0, 2] + a * beliefs[item, 1, 2]))
        widening = 1 + variance * weight
        gain += (mean * (2 * potential - weight * mean) + variance * potential * potential) / widening
        volume *= widening
        if volume > 1e200:
            gain, volume = gain - math.log(volume), 1.0
    return (gain - math.log(volume)) / 2


@inline
def _learn(terms: GaussianTerms, user: int, a: float, b: float, beliefs: Array, sums: Array) -> None:
    """Take a user's ratings into their items' beliefs, as a Kalman filter does."""
    for entry in range(terms.starts[user], terms.starts[user + 1]):
        item, weight = terms.partners[entry], terms.weights[entry]
        for row in range(4):
            sums[row] = beliefs[item, row, 0] + a * beliefs[item, row, 1] + b * beliefs[item, row, 2]
        share = 1 / (1 + weight * (sums[0] + a * sums[1] + b * sums[2]))
        for row in range(3):
            beliefs[item, 3, row] += sums[row] * (terms.potentials[entry] - weight * sums[3]) * share
            for column in range(3):
                beliefs[item, row, column] -= sums[row] * sums[column] * weight * share


@kernel
def allocate(
    terms: GaussianTerms, order: Array, former: Array, patterns: Array, n_patterns: int, key: int, beliefs: Array
) -> float:
    """Draw the `patterns` that are -1, and return log(the likelihood of all / the chance of drawing all so).

    A pattern's chance is its evidence, times how often it has gone to users with the same `former` pattern.
    """
    stream, tallies = new_stream(key, 0), np.full((4, 4), _PSEUDOCOUNT)
    gains, sums, result = np.empty(4), np.empty(4), 0.0
    for user in order:
        best, total = -np.inf, 0.0
        for pattern in range(n_patterns):
            gains[pattern] = _evidence(terms, user, float(pattern & 1), float(pattern >> 1), beliefs)
            best = max(best, gains[pattern])
        for pattern in range(n_patterns):
            total += tallies[former[user], pattern] * math.exp(gains[pattern] - best)
            sums[pattern] = total
        if patterns[user] < 0:
            patterns[user], drawn = 0, uniform(stream) * total
            for pattern in range(n_patterns - 1):
                patterns[user] += sums[pattern] < drawn
        chosen = patterns[user]
        result += best + math.log(total / tallies[former[user], chosen])
        tallies[former[user], chosen] += 1
        _learn(terms, user, float(chosen & 1), float(chosen >> 1), beliefs, sums)
    return result
