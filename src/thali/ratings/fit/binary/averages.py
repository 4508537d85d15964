"""Averaging draws whose features come and go, and dropping the features that nobody holds."""

from dataclasses import replace

import numpy as np

from thali.numerics.arrays import Array
from thali.ratings.fit.alternating import loop
from thali.ratings.fit.alternating.loop import RatingEstimate

_ANCHOR = 0.1  # holds a refitted loading where the memberships leave it open


def blended_after_matching(mean: RatingEstimate, draw: RatingEstimate, share: float) -> RatingEstimate:
    """Blend in a draw whose features have come and gone: pair them with the mean's by their holders.

    The loadings are then refitted, so that it is the scores that are averaged.
    """
    from scipy.optimize import linear_sum_assignment

    order = np.append(0, 1 + linear_sum_assignment(mean.users[:, 1:].T @ draw.users[:, 1:], maximize=True)[1])
    draw = replace(draw, users=draw.users[:, order], items=draw.items[:, order])
    return _refitted(loop.blended(mean, draw, share), [(1 - share, mean), (share, draw)])


def pruned(estimate: RatingEstimate) -> RatingEstimate:
    """Keep the features that some user probably holds, commonest first, and let them stand in for the rest."""
    order = 1 + np.argsort(-estimate.users[:, 1:].sum(axis=0, dtype=np.float64), kind="stable")
    kept = np.append(0, order[estimate.users.max(axis=0)[order] > 0.5])
    return _refitted(replace(estimate, users=estimate.users[:, kept], items=estimate.items[:, kept]), [(1, estimate)])


def _refitted(estimate: RatingEstimate, parts: list[tuple[float, RatingEstimate]]) -> RatingEstimate:
    """Adjust the items, by least squares over all pairs, to give a weighted sum of other estimates' scores."""

    def basis(rows: Array) -> Array:
        return np.column_stack([np.ones(len(rows)), rows[:, 1:]])

    own = basis(estimate.users)
    wanted = sum(share * (own.T @ basis(part.users)) @ part.items.T for share, part in parts)
    items = np.linalg.solve(own.T @ own + _ANCHOR * np.eye(own.shape[1]), wanted + _ANCHOR * estimate.items.T)
    return replace(estimate, items=np.ascontiguousarray(items.T, np.float32))
