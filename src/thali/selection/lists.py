"""From scores to lists: the one place where a query's options are applied.

A score is the logarithm of a chance, up to a constant of its list, and -inf marks an ineligible item. Rules and the
diversity dial change which items are picked and their order. The scores come back as they were given.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.selection._rerank import Similarity, rerank
from thali.selection._rules import best_within_quotas
from thali.selection.boosts import LEAST_LENGTH, Relevance, row_minima
from thali.selection.options import ListOptions
from thali.selection.top import top_entries
from thali.selection.variety import Variety

# (some subjects' places in the batch, a mask of eligible items or None, depth) -> their scored candidates
Retriever: TypeAlias = Callable[[Array, Array | None, int], Rows]

_STRENGTH = 0.5  # log score given up for one unit of similarity, with the dial at one half
_LEAST_LINEAR = 1e-6
_MOST_FAVOURED = 200  # boosted items that are scored for every subject, whatever was retrieved for it
_DEEPENING = 6
_NEVER = np.float32(-np.inf)
_BARS = np.array([_NEVER, 0], np.float32)  # added to an item's score, by whether it is allowed


def pick(scores: Array, options: ListOptions, variety: Variety, *, linear: bool = False) -> Rows:
    """Return the list for each row of scores (subjects x items), in the order picked, with the items' scores.

    `linear` scores are similarities, and are ranked by their logarithms. Columns past the items must be -inf.
    """
    scores, width = single(scores), scores.shape[1]
    logs = _as_logs(scores) if linear else scores
    if options.allowed is not None:
        logs = logs + _BARS.take(_widened(options.allowed, width).view(np.uint8))
    if options.barred is not None:
        logs = logs.copy() if logs is scores else logs
        logs[options.barred.owners(), options.barred.indices] = _NEVER
    merits, starts = logs.reshape(-1), np.arange(len(scores) + 1) * width
    if options.boosts is not None:
        boosts = np.tile(_widened(options.boosts, width), len(scores))
        merits = _relevance(merits, starts, None, boosts, options, linear)[0].merits(merits, starts, boosts)
    lists = _picked(merits, starts, None, options, variety)
    return Rows(lists.starts, lists.indices, scores[lists.owners(), lists.indices])


def pick_among(candidates: Rows, options: ListOptions, variety: Variety, *, linear: bool = False) -> Rows:
    """Like `pick`, for rows of distinct items with their scores. Ties go to the earlier entry."""
    return _pick_among(candidates, options, variety, linear)[0]


def pick_shortlisted(
    retrieve: Retriever, count: int, options: ListOptions, variety: Variety, *, linear: bool = False
) -> Rows:
    """Like `pick`, for `count` subjects of a model that cannot afford to score every item.

    `retrieve` returns at least `depth` items that the mask allows, or all there are. It is asked again, deeper, for
    each list that the rules left short, or in which a boost could have raised an item from outside.
    """
    allowed, favoured, boosts = options.allowed, None, options.boosts
    waiting, depth = np.arange(count), options.depth
    if boosts is not None:
        depth = max(depth, LEAST_LENGTH)
        allowed = np.ones(len(boosts), bool) if allowed is None else allowed
        if 0 < (raised := allowed & (boosts > 0)).sum() <= _MOST_FAVOURED:
            allowed, favoured = allowed & ~raised, raised
    if options.barred is not None:
        depth += int(np.median(options.barred.sizes)) if count else 0
    done, order = [], []
    while len(waiting):
        found = retrieve(waiting, allowed, depth)
        offered = found if favoured is None else found.beside(retrieve(waiting, favoured, int(favoured.sum())))
        lists, merits, relevance, is_sure = _pick_among(offered, options.take(waiting), variety, linear)
        is_open = lists.sizes < options.n
        if boosts is not None and relevance is not None and allowed is not None and options.n:
            # The best case for an item that was not retrieved: the last one's score, and the highest factor.
            least = row_minima(found.starts, _as_logs(found.data) if linear else found.data, -np.inf)
            highest = np.full(len(least), boosts.max(where=allowed, initial=-np.inf))
            outside = relevance.merits(least, np.arange(len(least) + 1), highest)
            is_open |= ~is_sure | (row_minima(lists.starts, merits, -np.inf) < outside)
        is_open &= found.sizes >= depth
        done.append(lists.take(np.flatnonzero(~is_open)))
        order.append(waiting[~is_open])
        waiting, depth = waiting[is_open], _DEEPENING * max(depth, int(found.sizes.min()))
    return Rows.stacked(done).take(np.argsort(np.concatenate(order))) if done else Rows.empty(0, np.float32)


def _pick_among(
    candidates: Rows, options: ListOptions, variety: Variety, linear: bool
) -> tuple[Rows, Array, Relevance | None, Array]:
    """Return the lists, their entries' merits, and what `_relevance` found if there are boosts."""
    starts, items, scores = candidates.starts, candidates.indices, single(candidates.data)
    merits = _as_logs(scores) if linear else scores
    if options.allowed is not None:
        merits = np.where(options.allowed[items], merits, _NEVER)
    if options.barred is not None:
        merits = np.where(np.isin(candidates.keys(), options.barred.keys()), _NEVER, merits)
    relevance, is_sure = None, np.ones(len(candidates), bool)
    if options.boosts is not None:
        boosts = options.boosts[items]
        relevance, is_sure = _relevance(merits, starts, items, boosts, options, linear)
        merits = relevance.merits(merits, starts, boosts)
    lists = _picked(merits, starts, items, options, variety)
    return Rows(lists.starts, lists.indices, scores[lists.data]), merits[lists.data], relevance, is_sure


def _relevance(
    logs: Array, starts: Array, items: Array | None, boosts: Array, options: ListOptions, linear: bool
) -> tuple[Relevance, Array]:
    """Judge relevance by the lists without boosts, and mark those of them that were full."""
    length = max(options.n, LEAST_LENGTH)
    found, entries = _leaders(np.where(boosts > -np.inf, logs, _NEVER), starts, items, options, length)
    plain = Rows(found, entries, logs[entries])
    return Relevance.of(plain, logs, starts, boosts, linear=linear), plain.sizes == length


def _widened(values: Array, width: int) -> Array:
    return values[:width] if len(values) >= width else np.pad(values, (0, width - len(values)))


def _as_logs(scores: Array) -> Array:
    """Scores of about zero or less keep their order, below all others."""
    return single(np.log(np.maximum(scores, _LEAST_LINEAR)) - np.log(np.maximum(2 - scores / _LEAST_LINEAR, 1)))


def _leaders(merits: Array, starts: Array, items: Array | None, options: ListOptions, n: int) -> tuple[Array, Array]:
    """Like `top_entries`, within the quotas. Without `items`, rows are whole."""
    if options.quotas is None:
        return top_entries(merits, starts, n)
    found = np.zeros(len(starts), np.int64)
    entries = np.empty(np.minimum(np.diff(starts), n).sum(), np.int64)
    given = np.zeros(0, np.int32) if items is None else items
    best_within_quotas(merits.copy(), starts, given, options.quotas, n, entries, found)
    return found, entries[: found[-1]]


def _picked(merits: Array, starts: Array, items: Array | None, options: ListOptions, variety: Variety) -> Rows:
    """Return each ragged row's list, with the positions of its entries as values."""
    found, entries = _leaders(merits, starts, items, options, options.depth)
    chosen = (entries - starts[:-1].repeat(np.diff(found)) if items is None else items[entries]).astype(np.int32)
    if options.depth == options.n:
        return Rows(found, chosen, entries)
    categories = variety.categories
    similarity = Similarity(variety.vectors, categories.starts, categories.indices, categories.data)
    strength = _STRENGTH * options.diversity / max(1 - options.diversity, 1e-6)
    above = options.above[options.above < len(variety.vectors)]
    rerank(similarity, found, chosen, merits[entries], entries, above, options.n, strength)
    return Rows(found, chosen, entries).head(options.n)
