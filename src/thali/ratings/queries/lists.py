"""Predictions, and lists: a pair's score is the chance that the user chooses the item, times its appeal."""

from dataclasses import replace

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.linear import row_sums
from thali.numerics.normal import normal_cdf
from thali.numerics.rows import Ragged, Rows
from thali.numerics.simd import LANES, padded
from thali.numerics.threads import balanced_blocks, blocks
from thali.ratings.queries._lists import DEMOTION, UserPanels, add_pair_terms, score_catalogue
from thali.ratings.record.factors import Factors
from thali.ratings.record.fitted import RatingRecord
from thali.ratings.record.panels import panels
from thali.selection.batches import in_batches
from thali.selection.lists import pick
from thali.selection.options import ListOptions
from thali.selection.top import top_n

_BLOCK_SCORES = 1 << 20
BLOCK_PAIRS = 1 << 16
_NO_DISLIKES = 1e9  # a gap between thresholds that no score can span


def expected_ratings(record: RatingRecord, factors: Factors, users: Array, items: Array) -> Array:
    levels, result = record.scale.levels, np.empty(len(users))
    for block in blocks(len(users), BLOCK_PAIRS):
        if factors.gaps is None:
            result[block] = factors.scores(users[block], items[block])
        else:
            result[block] = levels[0] + (factors.exceedances(users[block], items[block]) * np.diff(levels)).sum(axis=1)
    return result.clip(levels[0], levels[-1])


def dislike_gaps(record: RatingRecord, factors: Factors, users: Array) -> Array:
    """Return how far each user's threshold of disliking lies below that of liking."""
    scale, thresholds = record.scale, factors.thresholds
    if not scale.disliked:
        return np.full(len(users), _NO_DISLIKES, np.float32)
    return thresholds[users, scale.liked - 1] - thresholds[users, scale.disliked - 1]


def margins_of(record: RatingRecord, users: Array, item: int) -> tuple[Array, Array, Array]:
    """Return the item's lead over each user's thresholds of liking and of disliking, in deviations, and those."""
    factors = record.factors
    spreads = np.sqrt(factors.users.variances[users] + factors.items.variances[item])
    leads = factors.scores(users, np.array([item])) - factors.thresholds[users, record.scale.liked - 1]
    return leads / spreads, (leads + dislike_gaps(record, factors, users)) / spreads, spreads


def appeals(like_margins: Array, dislike_margins: Array, dislike_weight: float) -> Array:
    """Return P(like) P(not dislike)^2, with next to nothing left where disliking is likelier than liking."""
    demotions = np.where(like_margins + dislike_margins < 0, DEMOTION, 1)
    return (
        normal_cdf(like_margins)
        * (dislike_weight * normal_cdf(dislike_margins) ** 2 + (1 - dislike_weight))
        * demotions
    )


def audience_of(record: RatingRecord, item: int, n: int) -> Rows:
    """Return one row: the n users for whom the item scores highest, of those who have not rated it."""
    choice, scores = record.choice, np.empty(len(record.users), np.float32)
    terms, popularity = choice.terms_for(item), choice.popularity[item]
    for block in balanced_blocks(record.histories.starts, _BLOCK_SCORES):
        users = np.arange(block.start, block.stop)
        histories = record.histories.take(users)
        owners, weights = histories.owners(), record.choice_weights(histories)
        chosen = np.maximum(np.bincount(owners, weights * terms[histories.indices], len(users)), 0) + popularity
        chosen /= np.bincount(owners, weights, len(users)) + choice.popularity_weight
        scores[block] = chosen * appeals(*margins_of(record, users, item)[:2], choice.dislike_weight)
        scores[users[owners[histories.indices == item]]] = -np.inf
    return top_n(scores[None], n)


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
        single(1 / (totals + choice.popularity_weight)),
        np.resize(factors.users.variances[users], n_lines),
        np.resize(dislike_gaps(record, factors, users), n_lines),
        float(choice.dislike_weight),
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
