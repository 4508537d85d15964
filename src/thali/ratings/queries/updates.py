"""Taking in ratings without a refit."""

from dataclasses import replace

import numpy as np

from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, single
from thali.numerics.columns import transposed
from thali.numerics.keys import find, pack
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings.queries.fold_in import FoldedRows, fold_block, fold_in, prior_means
from thali.ratings.queries.similarity import with_embeddings
from thali.ratings.queries.tastes import with_tastes
from thali.ratings.record.factors import Factors, Side
from thali.ratings.record.fitted import RatingRecord

GROWTH = 1.2  # an item is fitted afresh once its ratings have grown, or shrunk, by this factor


def newcomer(record: RatingRecord, history: Rows, features: Array | None) -> Factors:
    """Return the factors with one user, at position 0, who has this history and these centred features."""
    factors, table = record.factors, record.user_features
    if len(history.indices):
        folded = fold_block(record, history, _user_priors(record, history, features), by_user=True)
    elif table is None or features is None:
        folded = FoldedRows(factors.users.rows[-1:], factors.users.variances[-1:], factors.thresholds[-1:])
    else:
        folded = FoldedRows(table.rows_of(features), single([table.effects.variance]), factors.thresholds[-1:])
    users = replace(factors.users, rows=folded.rows, variances=folded.variances)
    return replace(factors, users=users, thresholds=folded.thresholds)


def _user_priors(record: RatingRecord, histories: Rows, features: Array | None) -> Array:
    """What features say of a user fades as the items that they rated say more."""
    means, table = prior_means(record.factors.users, histories), record.user_features
    if table is None or features is None:
        return means
    return means + (table.rows_of(features) - table.effects.row) / single(np.sqrt(1 + histories.sizes))[:, None]


def merged(histories: Rows, new: Rows) -> tuple[Rows, Array]:
    """Add ratings to the same users' histories. Also return the level that each replaced, or -1."""
    keys, new_keys = histories.keys(), new.keys()
    places = np.searchsorted(keys, new_keys)
    fresh = keys[np.minimum(places, len(keys) - 1)] != new_keys
    values, replaced = histories.data.copy(), np.full(len(places), -1)
    replaced[~fresh], values[places[~fresh]] = values[places[~fresh]], new.data[~fresh]
    indices = np.insert(histories.indices, places[fresh], new.indices[fresh])
    values = np.insert(values, places[fresh], new.data[fresh])
    return Rows(histories.starts + new.where(fresh).starts, indices, values), replaced


def with_ratings(record: RatingRecord, user: Array, item: Array, level: Array, workers: Workers) -> RatingRecord:
    """Take in ratings of the record's users and items. Of two for one pair the last stands, and a repeat is ignored."""
    new = Rows.from_pairs(user, item, len(record.users), level)
    new = new.where(np.diff(new.keys(), append=-1) != 0)
    histories, replaced = merged(record.histories, new)
    users = np.flatnonzero(new.where(new.data != replaced).sizes)
    if not len(users):
        return record
    moves_taste = (new.data != replaced) & (np.maximum(new.data, replaced) >= record.scale.disliked)
    before = record.item_counts()
    changes = np.bincount(new.indices[new.data != replaced], minlength=len(before))
    counts = record.ease.counts + np.bincount(new.indices[replaced < 0], minlength=len(before))
    record = replace(record, histories=histories, ease=replace(record.ease, counts=single(counts)))
    record = _with_users(record, users, workers)
    if len(stale := np.flatnonzero((changes > 0) & (before + changes >= GROWTH * before))):
        rows = record.factors.items.rows
        featured = (rows[stale] - rows[-1]) * (before[stale] == 0)[:, None]
        record = with_embeddings(with_items_refitted(record, stale, featured, workers))
        record = _with_users(record, users, workers)
    return with_tastes(record, np.flatnonzero(new.where(moves_taste).sizes), workers)


def are_outdated(record: RatingRecord, user: Array, item: Array, times: Array | None) -> Array:
    """Mark the ratings of pairs for which the record holds a later one."""
    if record.times is None or times is None:
        return np.zeros(len(user), bool)
    places = find(record.histories.keys(), pack(user, item))
    return (places >= 0) & (times > 0) & (times < record.times[places])


def with_times(
    record: RatingRecord, before: RatingRecord, user: Array, item: Array, times: Array | None
) -> RatingRecord:
    """Date the ratings that the record has taken in since it was `before`."""
    if before.times is None and times is None:
        return record
    keys, held = record.histories.keys(), np.zeros(len(record.histories.indices), np.uint32)
    if before.times is not None:
        held[np.searchsorted(keys, before.histories.keys())] = before.times
    if times is not None:
        np.maximum.at(held, np.searchsorted(keys, pack(user, item)), times)
    return replace(record, times=held)


def with_items_refitted(record: RatingRecord, items: Array, featured: Array, workers: Workers) -> RatingRecord:
    """Fit some rated items afresh. `featured` is what features added to their rows, which fades as raters say more."""
    is_stale, side = np.isin(np.arange(len(record.items)), items), record.factors.items
    raters = transposed(record.histories.where(is_stale[record.histories.indices]), len(is_stale))[0].take(items)
    means = prior_means(side, raters) + single(featured / np.sqrt(1 + raters.sizes)[:, None])
    factors = replace(
        record.factors, items=_replaced(side, items, fold_in(record, raters, means, workers, by_user=False))
    )
    return replace(record, factors=factors, ease=record.ease.refitted(items, raters, record.histories))


def with_outliers(
    record: RatingRecord, users: Vocabulary, items: Vocabulary, ratings: tuple[Array, Array, Array], workers: Workers
) -> RatingRecord:
    """Take in the ratings that a fit set aside, on positions in `users` and `items`. They make no item popular."""
    record, (user, item, level) = record.extended(record.users.extended(users), record.items.extended(items)), ratings
    user, item = users.positions_in(record.users)[user], items.positions_in(record.items)[item]
    return replace(with_ratings(record, user, item, level, workers), ease=record.ease)


def _with_users(record: RatingRecord, users: Array, workers: Workers) -> RatingRecord:
    factors, ratings, table = record.factors, record.histories.take(users), record.user_features
    means = _user_priors(record, ratings, None if table is None else table.of_users(record.users, users))
    folded = fold_in(record, ratings, means, workers, by_user=True)
    thresholds = factors.thresholds.copy()
    thresholds[users] = folded.thresholds
    return replace(
        record, factors=replace(factors, users=_replaced(factors.users, users, folded), thresholds=thresholds)
    )


def _replaced(side: Side, places: Array, folded: FoldedRows) -> Side:
    rows, variances = side.rows.copy(), side.variances.copy()
    rows[places], variances[places] = folded.rows, folded.variances
    return replace(side, rows=rows, variances=variances)
