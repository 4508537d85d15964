"""Taking in ratings, and forgetting users, without a refit."""

from dataclasses import replace

import numpy as np

from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, single
from thali.numerics.columns import transposed
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings.queries.fold_in import FoldedRows, fold_block, fold_in, prior_means
from thali.ratings.queries.likeness import likeness_vectors
from thali.ratings.record.factors import Factors, Side
from thali.ratings.record.fitted import RatingRecord
from thali.selection.variety import Variety

_GROWTH = 1.2  # an item is fitted afresh once its ratings have grown by this factor


def newcomer(record: RatingRecord, history: Rows) -> Factors:
    """Return the factors with one user, at position 0, who has this history."""
    factors = record.factors
    if len(history.indices):
        folded = fold_block(record, history, prior_means(factors.users, history), by_user=True)
    else:
        folded = FoldedRows(factors.users.rows[-1:], factors.users.variances[-1:], factors.thresholds[-1:])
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


def with_ratings(record: RatingRecord, user: Array, item: Array, level: Array, workers: Workers) -> RatingRecord:
    """Take in ratings of the record's users and items. Of two for one pair, the last stands."""
    new = Rows.from_pairs(user, item, len(record.users), level)
    new = new.where(np.append(np.diff(new.keys()) != 0, True))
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
    # An item's vector and its categories have length 1 together.
    lengths = np.sqrt(np.maximum(1 - _category_squares(record.variety), 0))
    variety = replace(record.variety, vectors=single(fresh * lengths[:, None]))
    return _with_users(replace(record, factors=factors, choice=choice, variety=variety), users, workers)


def with_outliers(
    record: RatingRecord, users: Vocabulary, items: Vocabulary, ratings: tuple[Array, Array, Array], workers: Workers
) -> RatingRecord:
    """Take in the ratings that a fit set aside, on positions in `users` and `items`. They make no item popular."""
    record, (user, item, level) = record.extended(record.users.extended(users), record.items.extended(items)), ratings
    user, item = users.positions_in(record.users)[user], items.positions_in(record.items)[item]
    return replace(with_ratings(record, user, item, level, workers), choice=record.choice)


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


def _replaced(side: Side, places: Array, folded: FoldedRows) -> Side:
    rows, variances = side.rows.copy(), side.variances.copy()
    rows[places], variances[places] = folded.rows, folded.variances
    return replace(side, rows=rows, variances=variances)


def without_users(record: RatingRecord, users: Array) -> RatingRecord:
    """Drop all that is kept for each of these users. Everyone else's answers stay as they were."""
    kept, factors = np.setdiff1d(np.arange(len(record.users)), users), record.factors
    rows, hints = np.append(kept, -1), factors.items.hints
    factors = replace(
        factors,
        users=replace(factors.users, rows=factors.users.rows[rows], variances=factors.users.variances[rows]),
        items=replace(factors.items, hints=None if hints is None else hints[kept]),
        thresholds=factors.thresholds[rows],
    )
    return replace(record, users=record.users.take(kept), histories=record.histories.take(kept), factors=factors)


def without_unrated(record: RatingRecord, items: Array) -> RatingRecord:
    """Drop the items that the mask marks, unless they have ratings."""
    kept = np.flatnonzero(~items | (record.item_counts() > 0))
    if len(kept) == len(items):
        return record
    places = (np.cumsum(np.isin(np.arange(len(items)), kept)) - 1).astype(np.int32)
    factors, choice, variety, rows = record.factors, record.choice, record.variety, np.append(kept, -1)
    pairs, hints = choice.pairs.where(np.isin(choice.pairs.indices, kept)).take(kept), factors.users.hints
    factors = replace(
        factors,
        users=replace(factors.users, hints=None if hints is None else hints[kept]),
        items=replace(factors.items, rows=factors.items.rows[rows], variances=factors.items.variances[rows]),
    )
    pairs = replace(pairs, indices=places[pairs.indices])
    return replace(
        record,
        items=record.items.take(kept),
        histories=replace(record.histories, indices=places[record.histories.indices]),
        factors=factors,
        choice=replace(choice, sources=choice.sources[kept], counts=choice.counts[kept], pairs=pairs),
        variety=replace(variety, vectors=variety.vectors[kept], categories=variety.categories.take(kept)),
    )
