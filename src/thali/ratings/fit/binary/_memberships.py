"""Updates of users' binary features, given each rating's Gaussian term exp(potential * f - weight * f^2 / 2).

Column 0 of a user's row is a real bias, whose partner is 1; the other columns are features.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.buffet import LOGIT_LIMIT, draw_membership
from thali.numerics.kernel import inline, kernel
from thali.numerics.row_solver import GaussianTerms
from thali.numerics.streams import below, new_stream, normal, restart, uniform

_MOST_NEW = 8  # features that one user can invent at once


class Buffet(NamedTuple):
    """The prior of the sampler. A column that nobody holds is free for a new feature."""

    holders: Array  # of each column; float64
    n_users: int
    concentration: float
    item_scale: float  # the standard deviation of an item's loading
    bias_precision: float


@inline
def _workspace(terms: GaussianTerms, width: int) -> tuple[Array, Array]:
    longest = 0
    for user in range(len(terms.starts) - 1):
        longest = max(longest, terms.starts[user + 1] - terms.starts[user])
    return np.empty((width, longest | 16), np.float32), np.empty(longest, np.float32)


@kernel
def _gather(terms: GaussianTerms, user: int, users: Array, items: Array, loadings: Array, gradients: Array) -> None:
    """Write the loadings of a user's items, a row for each column, and the gradient in each rating's score."""
    first = terms.starts[user]
    for place in range(terms.starts[user + 1] - first):
        item = terms.partners[first + place]
        score = users[user, 0] + items[item, 0]
        loadings[0, place] = 1
        for k in range(np.uint64(1), np.uint64(items.shape[1])):
            loadings[k, place] = items[item, k]
            score += users[user, k] * items[item, k]
        gradients[place] = terms.potentials[first + place] - terms.weights[first + place] * score


@inline
def _parabola(loadings: Array, weights: Array, gradients: Array) -> tuple[Any, Any]:
    """Return the slope and the curvature of the log-likelihood along one column."""
    slope, curvature = np.float32(0), np.float32(0)
    for place in range(len(weights)):
        slope += loadings[place] * gradients[place]
        curvature += loadings[place] * loadings[place] * weights[place]
    return slope, curvature


@inline
def _move(row: Array, k: int, change: float, loadings: Array, weights: Array, gradients: Array) -> None:
    step = np.float32(change)
    row[k] += step
    for place in range(len(weights)):
        gradients[place] -= step * weights[place] * loadings[k, place]


@kernel
def settle_users(terms: GaussianTerms, users: Array, items: Array, logits: Array, bias_precision: float) -> None:
    """Set the bias and then each membership of a block of users to its best, under the prior `logits`."""
    loadings, gradients = _workspace(terms, items.shape[1])
    for user in range(len(users)):
        row, weights = users[user], terms.weights[terms.starts[user] : terms.starts[user + 1]]
        _gather(terms, user, users, items, loadings, gradients)
        for k in range(len(row)):
            slope, curvature = _parabola(loadings[k], weights, gradients)
            if k == 0:
                change = (slope - bias_precision * row[0]) / (curvature + bias_precision)
            else:
                # Solve logit + curvature * sigmoid(logit) = goal. From the inflection, Newton cannot overshoot.
                goal, logit, chance = logits[k - 1] + slope + curvature * row[k], 0.0, 0.5
                for _ in range(30):
                    step = (goal - logit - curvature * chance) / (1 + curvature * chance * (1 - chance))
                    logit += step
                    chance = 1 / (1 + math.exp(-min(max(logit, -LOGIT_LIMIT), LOGIT_LIMIT)))
                    if abs(step) < 0.01:
                        break
                change = chance - row[k]
            _move(row, k, change, loadings, weights, gradients)


@inline
def _count_new(stream: Array, weights: Array, gradients: Array, buffet: Buffet, room: int) -> int:
    """Draw how many features a user holds alone, with their loadings integrated out (by the Gumbel trick)."""
    best, chosen, log_prior = -math.log(-math.log(uniform(stream))), 0, 0.0
    for count in range(1, min(room, _MOST_NEW) + 1):
        log_prior += math.log(buffet.concentration / buffet.n_users / count)
        variance, gain, volume = count * buffet.item_scale**2, 0.0, 1.0
        for place in range(len(weights)):
            widening = 1 + variance * weights[place]
            gain += variance * gradients[place] * gradients[place] / widening
            volume *= widening
            if volume > 1e200:
                gain, volume = gain - math.log(volume), 1.0
        drawn = log_prior + (gain - math.log(volume)) / 2 - math.log(-math.log(uniform(stream)))
        if drawn > best:
            best, chosen = drawn, count
    return chosen


@kernel
def draw_users(terms: GaussianTerms, users: Array, items: Array, buffet: Buffet, key: int, first_row: int) -> None:
    """Gibbs-update a block of users in turn. They drop and invent features, which changes `items` and the holders."""
    width, holders, stream = items.shape[1], buffet.holders, new_stream(key, first_row)
    loadings, gradients = _workspace(terms, width)
    columns = np.empty(width, np.int64)
    for user in range(len(users)):
        restart(stream, key, first_row + user)
        first = terms.starts[user]
        row, weights = users[user], terms.weights[first : terms.starts[user + 1]]
        _gather(terms, user, users, items, loadings, gradients)
        slope, curvature = _parabola(loadings[0], weights, gradients)
        precision = curvature + buffet.bias_precision
        change = (slope - buffet.bias_precision * row[0] + normal(stream) * math.sqrt(precision)) / precision
        _move(row, 0, change, loadings, weights, gradients)

        # A column's place tells its age, so visiting the shared ones in a fixed order would bias the chain.
        n_shared = 0
        for k in range(1, width):
            if holders[k] > row[k]:
                place = below(stream, n_shared + 1)
                columns[n_shared] = columns[place]
                columns[place] = k
                n_shared += 1
        for k in columns[:n_shared]:
            slope, curvature = _parabola(loadings[k], weights, gradients)
            evidence = slope + (row[k] - 0.5) * curvature
            change = draw_membership(stream, holders[k] - row[k], buffet.n_users, 0.0, evidence) - row[k]
            if change:
                holders[k] += change
                _move(row, k, change, loadings, weights, gradients)

        n_free = 0
        for k in range(1, width):
            if holders[k] == row[k]:
                if row[k]:
                    holders[k] = 0
                    _move(row, k, -1.0, loadings, weights, gradients)
                columns[n_free] = k
                n_free += 1
        new = columns[: _count_new(stream, weights, gradients, buffet, n_free)]
        for k in new:
            row[k] = holders[k] = 1
            for item in range(len(items)):
                items[item, k] = buffet.item_scale * normal(stream)
        # A rating sees only the sum of its item's new loadings: draw that, and shift them equally to reach it.
        for place in range(len(weights) if len(new) else 0):  # type: ignore[assignment]
            item, precision = terms.partners[first + place], weights[place] + 1 / (len(new) * buffet.item_scale**2)
            shift = (gradients[place] + normal(stream) * math.sqrt(precision)) / precision
            for k in new:
                shift -= items[item, k]
            for k in new:
                items[item, k] += shift / len(new)
