"""Taking in ratings without a refit: the sampler's own steps, on a few rows, with the other side held still."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array, Rows, single
from thali.numerics.linear import row_sums
from thali.numerics.threads import Workers
from thali.ratings.factors import Factors, Side, as_partners, score_variances
from thali.ratings.grouped import Local
from thali.ratings.observed import transposed
from thali.ratings.record import RatingRecord, likeness_vectors
from thali.ratings.rows import update_rows
from thali.ratings.steps import PROBIT, Given
from thali.selection.variety import Variety

_SWEEPS, _BURN_IN = 32, 8
_MOST_CHAINS = 16  # a few short rows are cheap, so each runs several chains, for less noise
_CHAIN_RATINGS = 4000
_GROWTH = 1.2  # an item is fitted afresh once its ratings have grown by this factor


class Folded(NamedTuple):
    rows: Array
    variances: Array
    thresholds: Array


def prior_means(side: Side, ratings: Rows) -> Array:
    means = np.tile(side.prior.mean, (len(ratings), 1))
    if side.hints is not None:
        means += row_sums(ratings.starts, ratings.indices, side.hints) / single(np.sqrt(ratings.sizes))[:, None]
    return means


def fold_in(record: RatingRecord, ratings: Rows, means: Array, workers: Workers, *, by_user: bool) -> Folded:
    """Return the posterior of rows with these ratings and prior `means`. Only users' thresholds mean anything."""
    factors, count = record.factors, len(ratings)
    own, other = (factors.users, factors.items) if by_user else (factors.items, factors.users)
    thresholds = np.tile(factors.thresholds[-1], (count, 1))
    noise = np.full(count, 0 if by_user else factors.noise, np.float32)
    if factors.gaps is None:  # a Gaussian likelihood: the mean is exact
        weights = 1 / other.variances[ratings.indices] if by_user else np.full(len(ratings.indices), 1 / factors.noise)
        pulls = weights * (record.scale.levels[ratings.values] - other.rows[ratings.indices, 0])
        prior = {"mean": means, "precision": own.prior.precision}
        rows = update_rows(ratings, as_partners(other.rows), weights, pulls, **prior, key=None, workers=workers)
        return Folded(rows, noise, thresholds)

    chains = int(np.clip(_CHAIN_RATINGS // (len(ratings.indices) + 10 * count), 1, _MOST_CHAINS))
    copies = np.tile(np.arange(count), chains)
    grouped = Local(ratings.take(copies), workers, by_user=by_user)
    given = Given.of(
        other.rows, other.variances**-0.5 if by_user else factors.thresholds, own.prior.precision, factors.gaps
    )
    rows, shifts = means[copies], (means @ own.prior.precision)[copies]
    extras = thresholds[copies] if by_user else np.full(len(copies), factors.noise**-0.5, np.float32)
    step = PROBIT.users if by_user else PROBIT.items
    total, total_extras = np.zeros_like(rows), np.zeros_like(extras)
    for sweep in range(_SWEEPS):
        centres, rows, drawn = grouped.apply(step, given._replace(sweep=sweep, key=3 * sweep), rows, shifts, extras)
        extras = drawn if by_user else extras  # an item's noise stays typical
        if sweep >= _BURN_IN:
            total += centres / (_SWEEPS - _BURN_IN)
            total_extras += extras / (_SWEEPS - _BURN_IN)
    average = total.reshape(chains, count, -1).mean(axis=0)
    met = other.rows[ratings.indices[:: 1 + len(ratings.indices) // 10_000]]
    doubts = score_variances(rows - average[copies], met, np.ones(len(met))).reshape(chains, count).mean(axis=0)
    if by_user:
        thresholds = total_extras.reshape(chains, count, -1).mean(axis=0)
    return Folded(average, noise + doubts, thresholds)


def newcomer(record: RatingRecord, history: Rows) -> Factors:
    """Return the factors with one user, at position 0, who has this history."""
    factors = record.factors
    if len(history.indices):
        folded = fold_in(record, history, prior_means(factors.users, history), Workers(1), by_user=True)
    else:
        folded = Folded(factors.users.rows[-1:], factors.users.variances[-1:], factors.thresholds[-1:])
    users = replace(factors.users, rows=folded.rows, variances=folded.variances)
    return replace(factors, users=users, thresholds=folded.thresholds)


def merged(histories: Rows, new: Rows) -> Rows:
    """Add ratings to the same users' histories. A new rating replaces an old one of the same item."""
    keys, new_keys = histories.keys(), new.keys()
    places = np.searchsorted(keys, new_keys)
    fresh = keys[np.minimum(places, len(keys) - 1)] != new_keys
    values = histories.data.copy()
    values[places[~fresh]] = new.data[~fresh]
    return Rows(
        histories.starts + new.where(fresh).starts,
        np.insert(histories.indices, places[fresh], new.indices[fresh]),
        np.insert(values, places[fresh], new.data[fresh]),
    )


def with_ratings(record: RatingRecord, new: Rows, workers: Workers) -> RatingRecord:
    """Take in a row of new ratings for each of the record's users."""
    before = record.item_counts()
    record = replace(record, histories=merged(record.histories, new))
    users = np.flatnonzero(new.sizes)
    changes = np.bincount(new.indices, minlength=len(before))
    is_stale = (changes > 0) & (before + changes >= _GROWTH * before)
    record = _with_users(record, users, workers)
    if not is_stale.any():
        return record

    items = np.flatnonzero(is_stale)
    raters = transposed(record.histories.where(is_stale[record.histories.indices]), len(before))[0].take(items)
    side = record.factors.items
    # What features said of an unrated item fades as its raters say more.
    featured = (side.rows[items] - side.rows[-1]) * single((before[items] == 0) / np.sqrt(1 + raters.sizes))[:, None]
    folded = fold_in(record, raters, prior_means(side, raters) + featured, workers, by_user=False)
    factors = replace(record.factors, items=_replaced(side, items, folded))
    choice = record.choice.refitted(items, raters, record.histories)
    fresh = Variety.of(likeness_vectors(factors, choice, record.histories.sizes)).vectors
    # An item's vector keeps the length that its categories leave it.
    lengths = np.sqrt(np.maximum(1 - _category_squares(record.variety), 0))
    variety = replace(record.variety, vectors=single(fresh * lengths[:, None]))
    return _with_users(replace(record, factors=factors, choice=choice, variety=variety), users, workers)


def _category_squares(variety: Variety) -> Array:
    categories = variety.categories
    return np.bincount(categories.owners(), categories.data**2, len(categories))


def _with_users(record: RatingRecord, users: Array, workers: Workers) -> RatingRecord:
    factors, ratings = record.factors, record.histories.take(users)
    folded = fold_in(record, ratings, prior_means(factors.users, ratings), workers, by_user=True)
    thresholds = factors.thresholds.copy()
    thresholds[users] = folded.thresholds
    return replace(
        record, factors=replace(factors, users=_replaced(factors.users, users, folded), thresholds=thresholds)
    )


def _replaced(side: Side, places: Array, folded: Folded) -> Side:
    rows, variances = side.rows.copy(), side.variances.copy()
    rows[places], variances[places] = folded.rows, folded.variances
    return replace(side, rows=rows, variances=variances)
