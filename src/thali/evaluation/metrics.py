"""Metrics with their standard errors, on plain arrays. docs/evaluation.md defines each."""

from typing import NamedTuple, TypeAlias

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.rows import Rows

FEWEST_GROUPS = 30  # with fewer, a standard error is itself too uncertain to judge a lead by
_RESAMPLES = 50
_LISTS_FOR_VARIETY = 500
_BINS = 10


class Estimate(NamedTuple):
    value: float
    standard_error: float | None = None
    deviations: Array | None = None  # each independent group's part in the error, which is their norm

    @classmethod
    def of(cls, value: float, deviations: Array | None) -> "Estimate":
        return cls(float(value), None if deviations is None else float(np.linalg.norm(deviations)), deviations)


Scores: TypeAlias = dict[str, Estimate]


def mean(values: Array, groups: Array | None = None) -> Estimate:
    """Average cases. Those of one group, such as a user's ratings, are not taken to be independent."""
    values = np.asarray(values, np.float64)
    deviations = values - values.mean()
    if groups is not None:
        deviations = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    count = len(deviations)
    return Estimate.of(values.mean(), deviations * np.sqrt(count / (count - 1)) / len(values) if count > 1 else None)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Subtract two estimates from the same cases, with the paired error. Too few groups give no error at all."""
    if first.deviations is None or second.deviations is None or len(first.deviations) < FEWEST_GROUPS:
        return Estimate(first.value - second.value)
    return Estimate.of(first.value - second.value, first.deviations - second.deviations)


def rmse(errors: Array, groups: Array | None = None) -> Estimate:
    square, _, deviations = mean(errors**2, groups)
    return Estimate.of(square**0.5, None if deviations is None else deviations / (2 * square**0.5 or 1))


def nmae(errors: Array, levels: Array, groups: Array | None = None) -> Estimate:
    """Divide the mean absolute error by that of random guesses at uniformly spread ratings."""
    return mean(np.abs(errors) / np.abs(levels[:, None] - levels).mean(), groups)


def _bins(chances: Array) -> Array:
    return np.minimum((chances * _BINS).astype(np.int64), _BINS - 1)


def reliability(chances: Array, happened: Array) -> tuple[Array, Array, Array]:
    """Return, for each of ten equal bins that has cases, their mean chance, how often it happened, and their number."""
    bins = _bins(chances)
    counts = np.bincount(bins)
    used = counts > 0
    return (
        np.bincount(bins, chances)[used] / counts[used],
        np.bincount(bins, happened)[used] / counts[used],
        counts[used],
    )


def calibration_error(chances: Array, happened: Array, groups: Array | None = None) -> Estimate:
    """Average, over the cases, the gap between their bin's mean chance and its share of events."""
    bins, gaps = _bins(chances), chances - happened
    return mean(np.sign(np.bincount(bins, gaps))[bins] * gaps, groups)


def auc(scores: Array, positive: Array) -> Estimate:
    """Return the chance that a positive outscores a negative, ties counting half, with DeLong's standard error."""

    def shares_below(these: Array, others: Array) -> Array:
        others = np.sort(others)
        return (np.searchsorted(others, these, "left") + np.searchsorted(others, these, "right")) / (2 * len(others))

    value, _, first = mean(shares_below(scores[positive], scores[~positive]))
    _, _, second = mean(shares_below(scores[~positive], scores[positive]))
    return Estimate.of(value, None if first is None or second is None else np.append(first, -second))


def average_precision(scores: Array, positive: Array, rng: np.random.Generator) -> Estimate:
    """Average the precision at each positive's score, with a Bayesian bootstrap's standard error."""
    steps = np.unique(-scores, return_inverse=True)[1]

    def weighted(weights: Array) -> float:
        found = np.bincount(steps, weights * positive)
        return float(found @ (np.cumsum(found) / np.cumsum(np.bincount(steps, weights))) / found.sum())

    resampled = [weighted(rng.exponential(size=len(scores))) for _ in range(_RESAMPLES)]
    return Estimate(weighted(np.ones(len(scores))), float(np.std(resampled, ddof=1)))


def rank_span(scores: Array, hidden: Array) -> tuple[Array, Array]:
    """Return the best and the worst rank, from 1, that each row's hidden column has, given its ties."""
    own = scores[np.arange(len(scores)), hidden][:, None]
    return (scores > own).sum(axis=1) + 1, (scores >= own).sum(axis=1)


def chance_within(best: Array, worst: Array, n: int) -> Array:
    """Return the chance of a rank of n or better, if ties were broken at random."""
    return np.clip((n - best + 1) / (worst - best + 1), 0, 1)


def list_metrics(
    lists: Rows, relevant: Rows, n: int, values: Array | None = None, groups: Array | None = None
) -> Scores:
    """Score each list of at most n entries against its non-empty row of relevant ones, and add up its hits' values."""
    owners, places = lists.owners(), lists.places() + 1
    hit = np.isin(lists.keys(), relevant.keys())
    hit &= lists.indices >= 0
    hits = np.bincount(owners[hit], minlength=len(lists))
    gain = np.bincount(owners[hit], 1 / np.log2(places[hit] + 1), len(lists))
    ideal = np.cumsum(1 / np.log2(np.arange(relevant.sizes.max()) + 2))[np.minimum(relevant.sizes, n) - 1]
    reciprocal = np.zeros(len(lists))
    np.maximum.at(reciprocal, owners[hit], 1 / places[hit])
    cases = {"precision": hits / n, "recall": hits / relevant.sizes, "ndcg": gain / ideal, "hits": hits > 0}
    cases["mrr"] = reciprocal
    if values is not None:
        cases["value"] = np.bincount(owners[hit], values[lists.indices[hit]], len(lists))
    return {f"{name}@{n}": mean(figures, groups) for name, figures in cases.items()}


def catalogue_metrics(lists: Rows, n_items: int, holders: Rows | None, n: int) -> Scores:
    """Return coverage, and variety: one minus the mean cosine, within a list, of the items' rows of `holders`."""
    lists = lists.where((lists.indices >= 0) & (lists.indices < (n_items if holders is None else len(holders))))
    scores = {f"coverage@{n}": Estimate(len(np.unique(lists.indices)) / n_items)}
    long = np.flatnonzero(lists.sizes > 1)
    if holders is None or not len(long):
        return scores
    cosines = []
    for row in long[:: -(-len(long) // _LISTS_FOR_VARIETY)]:
        held = holders.take(lists[row])
        total = np.bincount(held.indices, 1 / np.sqrt(held.sizes)[held.owners()])
        cosines.append((total @ total - np.count_nonzero(held.sizes)) / (len(held) * (len(held) - 1)))
    return scores | {f"variety@{n}": mean(1 - np.array(cosines))}
