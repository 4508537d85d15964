"""The statistics of an experiment, on arrays with a row for each user. docs/experiments.md has the method."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from thali.numerics.arrays import Array

ALPHA = 0.05
LEAST_USERS = 30  # in each of two variants, before they get an interval
LEAST_CONVERSIONS = 20  # in the two together
SMALLEST_LIFT = 0.02  # for which "how much longer" is reckoned
# The confidence sequence is tightest for lifts of about these sizes, and spends these shares of ALPHA on them.
_SCALES = ((0.12, 0.9), (1.0, 0.1))
_CAPPED_SHARE = 0.01
_SPLIT_ODDS = 1000  # against the shares that were set: a sound split is ever flagged in one test of this many


class Lift(NamedTuple):
    """A ratio less one. None stands for no bound, or for a control with nothing to compare with."""

    lift: float | None
    low: float
    high: float | None
    error: float  # the standard error of the difference, as a share of the mean
    difference: float  # likewise


def capped(values: Array) -> Array:
    """Bring the largest hundredth of the values above 0, and at least the very largest, down to the next.

    The rule is blind to variants, so it favours none.
    """
    positive = values[values > 0]
    if len(positive) < 2:
        return np.maximum(values, 0)
    rank = len(positive) - 1 - math.ceil(_CAPPED_SHARE * len(positive))
    return np.clip(values, 0, np.partition(positive, rank)[rank])


def explained(outcome: Array, pasts: Array) -> Array:
    """Return the part of each outcome that the user's past predicts (CUPED), centred, and blind to variants too."""
    columns = [each for past in map(capped, pasts.T) if past.any() for each in (past, np.sqrt(past))]
    if not columns or len(outcome) < 20 * len(columns):
        return np.zeros(len(outcome))
    design = np.column_stack(columns)
    design -= design.mean(axis=0)
    design /= np.maximum(np.abs(design).max(axis=0), 1e-300)
    return design @ np.linalg.lstsq(design.T @ design, design.T @ outcome, rcond=1e-10)[0]


def boundary(error: float, alpha: float) -> float:
    """Return how many standard errors a difference may stray, at any look however many: Robbins' normal mixture."""
    ratios = [((scale / error) ** 2, share * alpha) for scale, share in _SCALES]
    return min(math.sqrt((1 + 1 / ratio) * (math.log1p(ratio) - 2 * math.log(spent))) for ratio, spent in ratios)


def lifts(variant: Array, outcome: Array, pasts: Array, n_variants: int) -> list[Lift | None]:
    """Compare each later variant with variant 0. `pasts` has a column for each figure from before the test."""
    outcome = capped(outcome)
    predicted = explained(outcome, pasts)
    control = variant == 0
    return [
        _compare(outcome, predicted, control, variant == other, ALPHA / (n_variants - 1))
        for other in range(1, n_variants)
    ]


def _compare(outcome: Array, predicted: Array, control: Array, treated: Array, alpha: float) -> Lift | None:
    both = control | treated
    if min(control.sum(), treated.sum()) < LEAST_USERS or np.count_nonzero(outcome[both]) < LEAST_CONVERSIONS:
        return None
    adjusted, mean = outcome - predicted, outcome[both].mean()
    # A skewed sample with a low mean understates its own variance, so none counts for less than the pooled one.
    pooled = max(adjusted[both].var(ddof=1), mean**2 / both.sum())
    base, other = (float(adjusted[group].mean()) for group in (control, treated))
    base_variance, variance = (max(adjusted[group].var(ddof=1), pooled) / group.sum() for group in (control, treated))
    shared = predicted.var() / len(predicted)  # the mean past is an estimate too, and moves both alike
    error = math.sqrt(base_variance + variance) / mean
    reach = boundary(error, alpha) ** 2
    # Fieller: the ratios r for which |other - r * base| is within reach, which is where a r^2 - 2 b r + c <= 0.
    a = base**2 - reach * (base_variance + shared)
    b = base * other - reach * shared
    c = other**2 - reach * (variance + shared)
    root = math.sqrt(max(b * b - a * c, 0))
    low = c / (b + root) if c > 0 and b + root > 0 else 0.0
    high = max((b + root) / a, 0) - 1 if a > 0 else None
    lift = max(other / base, 0) - 1 if base > 0 else None
    return Lift(lift, low - 1, high, error, (other - base) / mean)


def growth_needed(result: Lift, n_variants: int) -> float:
    """Return how many times today's users it would take to show the difference seen so far, if it held."""
    size, growth = max(abs(result.difference), SMALLEST_LIFT), 1.0
    while (error := result.error / math.sqrt(growth)) * boundary(error, ALPHA / (n_variants - 1)) > size:
        growth *= 1.05
    return growth


def is_split_sound(users: Array, shares: Array) -> bool:
    """Weigh the shares that were set against any others near them. Like the interval, it may be checked at will."""
    prior = 100 * shares
    others = gammaln(prior.sum()) - gammaln(prior.sum() + users.sum()) + (gammaln(prior + users) - gammaln(prior)).sum()
    return bool(others - users @ np.log(shares) < math.log(_SPLIT_ODDS))
