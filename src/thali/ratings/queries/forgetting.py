"""Forgetting users, and all that only they explain."""

from dataclasses import replace

import numpy as np

from thali.features.pairs import PairCounter
from thali.numerics.arrays import Array, single
from thali.numerics.keys import pack
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings.queries.updates import GROWTH, with_items_refitted
from thali.ratings.queries.user_effects import with_user_table
from thali.ratings.record.ease import damping
from thali.ratings.record.fitted import RatingRecord


def without_users(record: RatingRecord, users: Array, is_listed: Array, workers: Workers) -> RatingRecord:
    """Drop these users, and their part of every count and pair term.

    An item that only they rated goes too, unless the item table `is_listed` it: then it becomes an unrated one. An item
    that owed them a sixth of its ratings or more is fitted afresh to the others. The caller renews the embeddings.
    """
    is_gone, before = np.isin(np.arange(len(record.users)), users), record.item_counts()
    theirs = np.bincount(record.histories.take(users).indices, minlength=len(before))
    counts = single(np.maximum(record.ease.counts - theirs, 1))
    ease = replace(record.ease, counts=counts, pairs=_pairs_without(record, is_gone, theirs > 0, workers))
    forgotten, left = record.users.take(users), before - theirs
    is_stale = (theirs > 0) & (before >= GROWTH * left)
    record = _blanked(replace(record, ease=ease).of_users(np.flatnonzero(~is_gone)), is_stale)
    if len(stale := np.flatnonzero(is_stale & (left > 0))):
        record = with_items_refitted(record, stale, np.zeros((len(stale), 1), np.float32), workers)
    record = record.of_items(np.flatnonzero(~is_stale | (left > 0) | is_listed))
    table = record.user_features
    return record if table is None else with_user_table(record, table.table.without(forgotten))


def _blanked(record: RatingRecord, items: Array) -> RatingRecord:
    """Wipe what was learned of the items that the mask marks."""
    factors, rows = record.factors, np.append(np.where(items, -1, np.arange(len(items))), -1)
    implicit = factors.users.implicit
    factors = replace(
        factors,
        users=replace(factors.users, implicit=None if implicit is None else implicit * ~items[:, None]),
        items=replace(factors.items, rows=factors.items.rows[rows], variances=factors.items.variances[rows]),
    )
    return replace(record, factors=factors, ease=replace(record.ease, sources=record.ease.sources * ~items[:, None]))


def _pairs_without(record: RatingRecord, is_gone: Array, is_theirs: Array, workers: Workers) -> Rows:
    """Scale each pair term to the others' share of its co-occurrences. As in a fit, it needs two of them."""
    pairs, histories = record.ease.pairs, record.histories
    entries = np.flatnonzero(is_theirs[pairs.owners()] & is_theirs[pairs.indices])
    if not len(entries):
        return pairs
    keys = pairs.keys()[entries]
    entries, keys = entries[np.argsort(keys)], np.sort(keys)
    weights = damping(histories.sizes) ** 2
    weights = np.column_stack([weights, weights * ~is_gone, ~is_gone])
    counter = PairCounter.of(histories.where(is_theirs[histories.indices]), len(is_theirs), weights)
    shares = np.ones(len(pairs.indices), np.float32)

    def rescale(items: slice) -> None:
        counted = counter.count(items)
        found = pack(counted.owners() + items.start, counted.indices)
        places = np.searchsorted(keys, found).clip(max=len(keys) - 1)
        total, kept, raters = counted.data[keys[places] == found].T
        shares[entries[places[keys[places] == found]]] = np.where(raters >= 2, kept / total, 0)

    workers.map(rescale, counter.blocks())
    return replace(pairs, values=pairs.data * shares).where(shares > 0)
