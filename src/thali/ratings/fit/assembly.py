"""Turning the rows that a trainer leaves into the saved factors."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.linear import widened
from thali.ratings.fit.observed import Observed
from thali.ratings.record.factors import Factors, Normal, Side, score_variances

_NEWCOMER_SHARE = 0.01  # of later ratings, which are taken to go to rows that did not exist yet


class FittedSide(NamedTuple):
    """One side as a trainer leaves it, with each row's number of ratings."""

    rows: Array
    variances: Array
    prior: Normal
    implicit: Array | None
    counts: Array


def factors_from_rows(
    observed: Observed, users: Array, items: Array, noise: float, thresholds: Array | None = None
) -> Factors:
    """Make the record from rows that start with their bias. Priors for new rows come from their spread.

    `noise` is the standard deviation of a score's error. Without `thresholds` (users x levels - 1), a score is the
    rating itself, and the biases must include the mean rating.
    """
    gaps, n_dimensions, users, items = None, users.shape[1] - 1, widened(users), widened(items)
    if thresholds is None:
        middles = (observed.levels[1:] + observed.levels[:-1]) / 2
        thresholds = np.broadcast_to(middles, (observed.n_users, len(middles)))
    else:
        thresholds, centres, gaps = ordered(thresholds, noise)
        users[:, 0] -= centres
    of_users = FittedSide(users, np.zeros(len(users)), Normal.like(users), None, observed.by_user.sizes)
    of_items = FittedSide(items, np.full(len(items), noise**2), Normal.like(items), None, observed.by_item.sizes)
    return factors_from_sides(of_users, of_items, thresholds, gaps, float(noise) ** 2, n_dimensions)


def factors_from_sides(
    users: FittedSide, items: FittedSide, thresholds: Array, gaps: Normal | None, noise: float, n_dimensions: int
) -> Factors:
    typical = np.average(thresholds, axis=0, weights=_stranger_shares(users.counts))
    thresholds = single(np.vstack([thresholds, typical]))
    return Factors(_side(users, items), _side(items, users), thresholds, gaps, noise, n_dimensions)


def _side(fitted: FittedSide, partners: FittedSide) -> Side:
    """Add the stranger: an average of the rows, as uncertain as they are varied."""
    shares = _stranger_shares(fitted.counts)
    typical = shares @ fitted.rows
    spread = shares @ (fitted.variances + score_variances(fitted.rows - typical, partners.rows, partners.counts))
    rows, variances = np.vstack([fitted.rows, typical]), np.append(fitted.variances, spread)
    return Side(single(rows), single(variances), fitted.prior, fitted.implicit)


def _stranger_shares(counts: Array) -> Array:
    """Weigh the rows by how well they stand for an unknown one.

    That is either a newcomer, who is like the row behind any rating, or a rare row that the data missed. By Good and
    Turing's estimate, those are as common as the rows seen once, and like them.
    """
    shares = _NEWCOMER_SHARE * counts + (counts == 1)
    return single(shares / shares.sum())


def thresholds_of(gaps: Array) -> Array:
    """Lay thresholds out from their gaps. The middle one is at zero: a user's bias does the shifting."""
    thresholds = np.cumsum(np.column_stack([np.zeros(len(gaps)), gaps]), axis=1)
    return single(thresholds - thresholds[:, [thresholds.shape[1] // 2]])


def ordered(thresholds: Array, noise: float) -> tuple[Array, Array, Normal]:
    """Sort and centre thresholds that were free to cross. Also return their centres, and a prior for their gaps."""
    thresholds = np.sort(thresholds)
    gaps = np.maximum(np.diff(thresholds), noise / 20)
    return thresholds_of(gaps), thresholds[:, thresholds.shape[1] // 2], Normal.like(np.log(gaps))
