"""The loop that the papers' rating models share: update users, update items, and average the later steps."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from thali.errors import warn
from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.regression import rating_scores, update_rows
from thali.numerics.rows import Rows
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import Workers
from thali.ratings.fit.observed import Observed
from thali.ratings.record.factors import Normal, as_partners

Terms: TypeAlias = tuple[Array, Array]  # each rating's weight and potential

_COLLAPSED = 0.01  # of the scores' spread, below which the factors' part of it is nothing


@dataclass(eq=False)
class RatingEstimate:
    """Column 0 of a row is its bias. Arrays are float32."""

    users: Array
    items: Array
    thresholds: Array  # users x (levels - 1), with no columns in a Gaussian model
    noise: float  # the standard deviation of a score's error

    def scores(self, observed: Observed, workers: Workers) -> Array:
        """Return the score of every rating, user by user."""
        scores = rating_scores(observed.by_user, self.users, as_partners(self.items), workers)
        scores += self.items[:, 0][observed.by_user.indices]
        return scores


def blended(mean: RatingEstimate, draw: RatingEstimate, share: float) -> RatingEstimate:
    """Move every number of `mean` a share of the way to `draw`."""
    pairs = (mean.users, draw.users), (mean.items, draw.items), (mean.thresholds, draw.thresholds)
    users, items, thresholds = (old + np.float32(share) * (new - old) for old, new in pairs)
    return RatingEstimate(users, items, thresholds, mean.noise + share * (draw.noise - mean.noise))


def blended_after_turning(mean: RatingEstimate, draw: RatingEstimate, share: float) -> RatingEstimate:
    """Blend in a draw after rotating its factors, which changes no score, to lie nearest to the mean's.

    A chain drifts through rotations, so that the plain mean of its draws would shrink to nothing.
    """
    overlap = draw.users[:, 1:].T @ mean.users[:, 1:] + draw.items[:, 1:].T @ mean.items[:, 1:]
    left, _, right = np.linalg.svd(overlap.astype(np.float64))
    turn = np.eye(draw.users.shape[1], dtype=np.float32)
    turn[1:, 1:] = left @ right
    return blended(mean, replace(draw, users=draw.users @ turn, items=draw.items @ turn), share)


@dataclass(eq=False)
class _Alternation:
    current: RatingEstimate
    mean: RatingEstimate | None


def alternate(
    observed: Observed,
    run: Run,
    start: Callable[[], RatingEstimate],
    update: Callable[[RatingEstimate, int], None],
    *,
    width: int,
    steps: int,
    averaged: int = 1,
    blend: Callable[[RatingEstimate, RatingEstimate, float], RatingEstimate] = blended_after_turning,
) -> RatingEstimate:
    """Call `update(estimate, step)` for each step, and return the mean of the last `averaged` estimates."""
    n_rows = observed.n_users + observed.n_items
    run.need(48 * len(observed.by_user.indices) + 40 * n_rows * (width + len(observed.levels)))

    def advance(state: _Alternation, step: int) -> None:
        update(state.current, step)
        if (count := step + 1 - max(steps - averaged, 0)) > 0:
            state.mean = blend(state.mean, state.current, 1 / count) if state.mean else deepcopy(state.current)

    mean = run.iterate("Fitting factors", _Alternation, lambda: _Alternation(start(), None), advance, steps).mean
    assert mean is not None
    return mean


def random_rows(observed: Observed, n_factors: int, scale: float, seed: int) -> tuple[Array, Array]:
    """Return users and items with no biases, and normal factors of standard deviation `scale`."""
    rows = generator(seed).standard_normal((observed.n_users + observed.n_items, 1 + n_factors), np.float32)
    rows *= np.float32(scale)
    rows[:, 0] = 0
    return rows[: observed.n_users], rows[observed.n_users :]


def independent(bias_scale: float, factor_scale: float, n_factors: int) -> Normal:
    """Return the prior of a row whose bias and factors are independent, with these standard deviations."""
    return Normal(np.zeros(1 + n_factors), np.diag([bias_scale**-2] + [factor_scale**-2] * n_factors))


def penalty(values: Array, scale: float) -> float:
    """Return minus the log density, less its constant, of independent normals of this standard deviation."""
    return float(np.sum(np.square(values), dtype=np.float64) / (2 * scale**2))


def update_side(
    ratings: Rows, partners: Array, terms: Terms, prior: Normal, key: int | None, workers: Workers
) -> Array:
    """Return new rows, biases included, for one side: drawn from their posterior or, with no key, at its mode."""
    terms = terms[0], terms[1] - terms[0] * partners[:, 0][ratings.indices]
    partners = as_partners(partners)[:, : partners.shape[1]]
    return update_rows(ratings, partners, *terms, mean=prior.mean, precision=prior.precision, key=key, workers=workers)


def update_both(
    observed: Observed,
    run: Run,
    estimate: RatingEstimate,
    terms: Terms,
    priors: tuple[Normal, Normal],
    step: int | None,
) -> None:
    """Draw the users and then the items, on the streams of this `step`. With None, move them to their modes."""
    keys = [None if step is None else key_of(run.seed, step, stage) for stage in (1, 2)]
    estimate.users = update_side(observed.by_user, estimate.items, terms, priors[0], keys[0], run.workers)
    terms = terms[0][observed.item_order], terms[1][observed.item_order]
    estimate.items = update_side(observed.by_item, estimate.users, terms, priors[1], keys[1], run.workers)


def crowding(observed: Observed) -> float:
    """Return the largest singular value that ratings of pure noise, of variance 1, would have.

    A penalty must grow with it, and it carries a good setting from one data set to another.
    """
    count = len(observed.by_user.indices)
    return float(sum(np.sqrt(count / np.count_nonzero(side.sizes)) for side in (observed.by_user, observed.by_item)))


def warn_if_collapsed(estimate: RatingEstimate, remedy: str) -> None:
    users = estimate.users[:, 1:] - estimate.users[:, 1:].mean(axis=0)
    items = estimate.items[:, 1:] - estimate.items[:, 1:].mean(axis=0)
    variance = np.sum((users.T @ users) * (items.T @ items), dtype=np.float64) / (len(users) * len(items))
    if variance < (_COLLAPSED * estimate.noise) ** 2:
        warn(f"The factors collapsed, so every user ranks the items alike. The ratings may be too few. {remedy}")
