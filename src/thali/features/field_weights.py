"""Which fields matter: those in which items that behave alike match more often than chance explains."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from thali.features.fields import Field
from thali.numerics.arrays import Array
from thali.numerics.streams import generator
from thali.selection.top import top_n

_POOL = 6000  # the most popular items, whose behaviour is best known
_SUBJECTS = 1000
_NEIGHBOURS = 5
_CHANCE_PAIRS = 12  # for each pair of neighbours
_SIGNIFICANT = 4.0  # standard errors
_TELLING = 0.15  # a field that says what an item is has at least this excess of matches among neighbours
_PRIOR_WEIGHT = 3.0  # where the data is too thin to weigh a field
_LEAST_WEIGHT = 0.1
_PRECISION = 0.3  # of the prior on each weight
_MOST_FIELDS = 8


class PairSample(NamedTuple):
    """Pairs of items that behave alike, followed by more pairs of the same items, matched at random."""

    first: Array
    second: Array
    n_alike: int

    @classmethod
    def of(cls, behaviour: Any, counts: Array) -> Self:
        """`behaviour` is a dense or sparse matrix with rows of length 1, which point the same way for like items."""
        pool = np.argsort(-counts, kind="stable")[: min(_POOL, np.count_nonzero(counts))]
        behaviour, subjects = behaviour[pool], np.arange(0, len(pool), max(-(-len(pool) // _SUBJECTS), 1))
        cosines = behaviour[subjects] @ behaviour.T
        cosines = cosines if isinstance(cosines, np.ndarray) else cosines.toarray()
        cosines[np.arange(len(subjects)), subjects] = 0
        nearest = top_n(cosines, _NEIGHBOURS)
        nearest = nearest.where(nearest.data > cosines.max(axis=1, initial=0)[nearest.owners()] / 2)
        first, second = pool[subjects[nearest.owners()]], pool[nearest.indices]
        shuffled = generator(0).permuted(np.tile(second, (_CHANCE_PAIRS, 1)), axis=1)
        first, second, n_alike = np.tile(first, _CHANCE_PAIRS + 1), np.append(second, shuffled), len(first)
        return cls(first[first != second], second[first != second], n_alike)

    def matches(self, fields: list[Field]) -> Array:
        found = np.array([field.matches(self.first, self.second) for field in fields], np.float64)
        return found.reshape(len(fields), len(self.first))


def weighed(fields: list[Field], behaviour: Any, counts: Array) -> list[Field]:
    """Return the fields that matter, with their weights. The first items have `counts` and rows of `behaviour`.

    If the data proves none, those that it does not refute are believed.
    """
    if not fields:
        return []
    pairs = PairSample.of(behaviour, counts)
    matches = pairs.matches(fields)
    excess, error = _excess(matches, pairs)
    weights = np.zeros(len(fields))
    if (is_proven := excess > _SIGNIFICANT * error).any():
        weights[is_proven] = _regression(matches[is_proven], pairs.n_alike)
    else:
        # A flag, such as in_stock, says nothing of what an item is unless the data proves it.
        describes = np.array([field.kind == "vector" or (field.has_terms and not field.is_flag) for field in fields])
        weights[describes & (excess + 3 * error > _TELLING)] = _PRIOR_WEIGHT
    for at, field in enumerate(fields):
        if field.kind in ("number", "date") and _goes_with_popularity(field, counts):
            weights[at] = max(weights[at], _LEAST_WEIGHT)
    best = np.sort(np.argsort(-weights * np.maximum(excess, 1e-3), kind="stable")[:_MOST_FIELDS])
    best = best[weights[best] >= _LEAST_WEIGHT]
    return [replace(fields[at], weight=float(weights[at]), is_proven=bool(is_proven[at])) for at in best]


def _goes_with_popularity(field: Field, counts: Array) -> bool:
    ranks = field.ranks[: len(counts)]
    is_known = ~np.isnan(ranks) & (counts > 0)
    ranks, logs = ranks[is_known], np.log(counts[is_known])
    if len(ranks) < 20 or not np.ptp(ranks) or not np.ptp(logs):
        return False
    return bool(abs(np.corrcoef(ranks, logs)[0, 1]) * np.sqrt(len(ranks)) > _SIGNIFICANT)


def _excess(matches: Array, pairs: PairSample) -> tuple[Array, Array]:
    """Return how much more each field matches among neighbours than by chance, and the standard error of that."""
    alike, chance = np.split(matches, [pairs.n_alike], axis=1)
    if not chance.size:
        return np.zeros(len(matches)), np.ones(len(matches))
    # A subject's pairs are not independent, and a pair may be drawn from both ends.
    n_subjects = len(np.unique(pairs.first))
    spread = np.maximum(chance.var(axis=1), 1 / pairs.n_alike)
    return alike.mean(axis=1) - chance.mean(axis=1), np.sqrt(spread / min(n_subjects, pairs.n_alike / 2))


def _regression(matches: Array, n_alike: int) -> Array:
    """Fit a logistic regression that tells neighbours from chance pairs, with no weight below zero."""
    from scipy.optimize import minimize
    from scipy.special import expit

    signs = np.where(np.arange(matches.shape[1]) < n_alike, 1.0, -1.0)

    def loss(parameters: Array) -> tuple[float, Array]:
        weights, margins = parameters[1:], signs * (parameters[0] + parameters[1:] @ matches)
        slopes = -signs * expit(-margins)
        value = np.logaddexp(0, -margins).sum() + _PRECISION * weights @ weights / 2
        return value / n_alike, np.append(slopes.sum(), matches @ slopes + _PRECISION * weights) / n_alike

    bounds = [(None, None)] + [(0, None)] * len(matches)
    start = np.append(-3.0, np.ones(len(matches)))
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5}).x[1:]
