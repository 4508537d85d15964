"""Predictions, and lists: a pair's score is the chance that the user chooses the item, times its appeal."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.linear import row_sums
from thali.numerics.normal import normal_cdf
from thali.numerics.rows import Ragged, Rows
from thali.numerics.simd import LANES, padded
from thali.numerics.threads import balanced_blocks, blocks
from thali.ratings.queries._lists import DEMOTION, UserPanels, add_pair_terms, score_catalogue
from thali.ratings.queries.dislikes import dislike_factors, fading, lower_near_dislikes
from thali.ratings.record.factors import Factors, pair_scores
from thali.ratings.record.fitted import RatingRecord
from thali.ratings.record.panels import panels
from thali.ratings.record.tastes import Tastes
from thali.selection.batches import in_batches
from thali.selection.lists import pick
from thali.selection.options import ListOptions
from thali.selection.top import top_n

_BLOCK_SCORES = 1 << 20
BLOCK_PAIRS = 1 << 16
_LEAST_LIFT = 0.1  # a linear estimate of a chance can fall below 0


class Requests(NamedTuple):
    """What lists know of some people."""

    histories: Rows
    tastes: Tastes
    features: Array | None  # centred, if there is a user table

    @classmethod
    def of(cls, record: RatingRecord, users: Array) -> Self:
        table = record.user_features
        features = None if table is None else table.of_users(record.users, users)
        return cls(record.history_of(users), record.tastes.take(users), features)


def expected_ratings(record: RatingRecord, factors: Factors, users: Array, items: Array) -> Array:
    levels, result = record.scale.levels, np.empty(len(users))
    for block in blocks(len(users), BLOCK_PAIRS):
        if factors.gaps is None:
            result[block] = factors.scores(users[block], items[block])
        else:
            result[block] = levels[0] + (factors.exceedances(users[block], items[block]) * np.diff(levels)).sum(axis=1)
    return result.clip(levels[0], levels[-1])


def margins_of(record: RatingRecord, tastes: Tastes, item: int) -> tuple[Array, Array, Array]:
    """Return the item's lead over each user's thresholds of liking and of disliking, in deviations, and those."""
    items = record.factors.items
    spreads = np.sqrt(tastes.variances + items.variances[item])
    leads = pair_scores(tastes.rows, items.rows[[item]])
    return leads / spreads, (leads + record.dislike_gap) / spreads, spreads


def appeals(like_margins: Array, dislike_margins: Array, dislike_weight: float) -> Array:
    """Return P(like) P(not dislike)^2, with next to nothing left where disliking is likelier than liking."""
    bearable = normal_cdf(dislike_margins) ** 2 * np.where(like_margins + dislike_margins < 0, DEMOTION, 1)
    return normal_cdf(like_margins) * (dislike_weight * bearable + (1 - dislike_weight))


def audience_of(record: RatingRecord, item: int, n: int) -> Rows:
    """Return one row: the n users for whom the item scores highest, of those who have not rated it."""
    ease, scores = record.ease, np.empty(len(record.users), np.float32)
    terms, popularity = ease.terms_for(item), record.popularity[item]
    for block in balanced_blocks(record.histories.starts + np.arange(len(scores) + 1), _BLOCK_SCORES):
        users = np.arange(block.start, block.stop)
        histories, tastes, features = Requests.of(record, users)
        owners, weights = histories.owners(), record.history_weights(histories)
        totals = np.bincount(owners, weights, len(users))
        chosen = np.maximum(np.bincount(owners, weights * terms[histories.indices], len(users)), 0) + popularity
        chosen *= dislike_factors(record, histories, totals, item) / (totals + ease.popularity_weight)
        if features is not None:
            chosen *= _lifts(record, features, totals, slice(item, item + 1))[:, 0]
        scores[block] = chosen * appeals(*margins_of(record, tastes, item)[:2], ease.dislike_weight)
        scores[users[owners[histories.indices == item]]] = -np.inf
    return top_n(scores[None], n)


def log_scores(record: RatingRecord, requests: Requests) -> Array:
    """Score every item for each request, with -inf for those that are rated or padding."""
    (histories, tastes, features), ease = requests, record.ease
    n_items, n_lines = len(record.items), padded(len(histories))
    weights = record.history_weights(histories)
    totals = np.bincount(histories.owners(), weights, n_lines)
    block = UserPanels(
        panels(row_sums(histories.starts, histories.indices, ease.sources, weights)),
        panels(np.column_stack([np.ones(len(histories)), tastes.rows[:, 1:], tastes.rows[:, 0]])),
        single(1 / (totals + ease.popularity_weight)),
        np.resize(tastes.variances, n_lines),
        record.dislike_gap,
        float(ease.dislike_weight),
    )
    bars = np.full(padded(n_items), -np.inf, np.float32)
    bars[:n_items] = 0
    scores = np.zeros((n_lines, len(bars)), np.float32)
    add_pair_terms(Ragged(histories.starts, histories.indices, weights), Ragged.of(ease.pairs), scores)
    score_catalogue(block, record.item_panels, bars, scores)
    lower_near_dislikes(record, histories, totals, scores)
    if features is not None:
        users = np.flatnonzero(fading(totals[: len(features)]))
        scores[users, :n_items] += np.log(_lifts(record, features[users], totals[users], slice(None)))
    return scores[: len(histories)]


def _lifts(record: RatingRecord, features: Array, totals: Array, items: slice) -> Array:
    """Return how many times likelier people with these features are to like each item, fading as they rate more."""
    assert record.user_features is not None
    segments = record.user_features.segments_of(features) * fading(totals)[:, None]
    return np.maximum(1 + np.einsum("uk,ik->ui", segments, record.user_features.effects.lifts[items]), _LEAST_LIFT)


def lists_for(record: RatingRecord, requests: Requests, factors: Factors, users: Array, options: ListOptions) -> Rows:
    """Return lists whose values have two columns: the score, and the rating that `factors` expects of `users`."""
    best = pick(log_scores(record, requests), options, record.variety)
    ratings = expected_ratings(record, factors, users[best.owners()], best.indices)
    return Rows(best.starts, best.indices, np.column_stack([np.exp(best.data, dtype=np.float64), ratings]))


def recommendations(
    users: Array, options: ListOptions, record: RatingRecord, n_jobs: int | None, cluster: str | None = None
) -> Rows:
    """Return the lists of users in the record; -1 is a stranger."""
    size = min(max(_BLOCK_SCORES // len(record.items), 2 * LANES), 256) // LANES * LANES
    _ = record.item_panels, len(users) > size and record.closeness  # built once, not by every thread
    record = record if cluster is None else replace(record)  # without what it has cached
    return in_batches(_block_lists, users, options, record, size=size, n_jobs=n_jobs, cluster=cluster)


def _block_lists(users: Array, options: ListOptions, record: RatingRecord) -> Rows:
    return lists_for(record, Requests.of(record, users), record.factors, users, options)
