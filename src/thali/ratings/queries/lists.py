"""Top lists, for blocks of users at a time."""

from dataclasses import replace

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.linear import row_sums
from thali.numerics.rows import Ragged, Rows
from thali.numerics.simd import LANES, padded
from thali.numerics.threads import blocks
from thali.ratings.queries._lists import UserPanels, add_pair_terms, score_catalogue
from thali.ratings.record.choice import POPULARITY_WEIGHT
from thali.ratings.record.factors import Factors
from thali.ratings.record.fitted import RatingRecord
from thali.ratings.record.panels import panels
from thali.selection.batches import in_batches
from thali.selection.lists import pick
from thali.selection.options import ListOptions

_BLOCK_SCORES = 1 << 20
BLOCK_PAIRS = 1 << 16


def expected_ratings(record: RatingRecord, factors: Factors, users: Array, items: Array) -> Array:
    levels, result = record.scale.levels, np.empty(len(users))
    for block in blocks(len(users), BLOCK_PAIRS):
        if factors.gaps is None:
            result[block] = factors.scores(users[block], items[block])
        else:
            result[block] = levels[0] + (factors.exceedances(users[block], items[block]) * np.diff(levels)).sum(axis=1)
    return result.clip(levels[0], levels[-1])


def log_scores(record: RatingRecord, factors: Factors, users: Array, histories: Rows) -> Array:
    """Score every item for some rows of `factors`, with -inf for those that are rated or padding."""
    choice, n_items, n_lines = record.choice, len(record.items), padded(len(users))
    weights = record.choice_weights(histories)
    rows = factors.users.rows[users]
    margins, rows[:, 0] = rows[:, 0] - factors.thresholds[users, record.scale.liked - 1], 1
    totals = np.bincount(histories.owners(), weights, n_lines)
    block = UserPanels(
        panels(row_sums(histories.starts, histories.indices, choice.sources, weights)),
        panels(np.column_stack([rows, margins])),
        single(1 / (totals + POPULARITY_WEIGHT)),
        np.resize(factors.users.variances[users], n_lines),
    )
    bars = np.full(padded(n_items), -np.inf, np.float32)
    bars[:n_items] = 0
    scores = np.zeros((n_lines, len(bars)), np.float32)
    add_pair_terms(Ragged(histories.starts, histories.indices, weights), Ragged.of(choice.pairs), scores)
    score_catalogue(block, record.item_panels, bars, scores)
    return scores[: len(users)]


def lists_for(record: RatingRecord, factors: Factors, users: Array, histories: Rows, options: ListOptions) -> Rows:
    """Return lists whose values have two columns: the score and the expected rating."""
    best = pick(log_scores(record, factors, users, histories), options, record.variety)
    ratings = expected_ratings(record, factors, users[best.owners()], best.indices)
    return Rows(best.starts, best.indices, np.column_stack([np.exp(best.data, dtype=np.float64), ratings]))


def recommendations(
    users: Array, options: ListOptions, record: RatingRecord, n_jobs: int | None, cluster: str | None = None
) -> Rows:
    """Return the lists of users in the record; -1 is a stranger."""
    size = min(max(_BLOCK_SCORES // len(record.items), 2 * LANES), 256) // LANES * LANES
    _ = record.item_panels  # built once, not by every thread
    record = record if cluster is None else replace(record)  # without what it has cached
    return in_batches(_block_lists, users, options, record, size=size, n_jobs=n_jobs, cluster=cluster)


def _block_lists(users: Array, options: ListOptions, record: RatingRecord) -> Rows:
    return lists_for(record, record.factors, users, record.history_of(users), options)
