"""From scores to lists: the one place where a query's options are applied.

A score is the logarithm of a chance, up to a constant of its list, and -inf marks an ineligible item. Rules and the
diversity dial change which items are picked and their order. The scores come back as they were given.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.selection._rerank import Likeness, rerank
from thali.selection._rules import adjust, best_within_quotas
from thali.selection.options import ListOptions
from thali.selection.top import top_entries
from thali.selection.variety import Variety

# (some subjects' places in the batch, a mask of eligible items or None, depth) -> their scored candidates
Shortlister: TypeAlias = Callable[[Array, Array | None, int], Rows]

_STRENGTH = 0.5  # log score given up for one unit of likeness, with the dial at one half
_LEAST_LINEAR = 1e-6
_MOST_FAVOURED = 200  # boosted items that are scored for every subject, whatever its shortlist
_DEEPENING = 6


def pick(scores: Array, options: ListOptions, variety: Variety, *, linear: bool = False) -> Rows:
    """Return the list for each row of scores (subjects x items), in the order picked, with the items' scores.

    `linear` scores, such as cosines or counts, are ranked by their logarithms. Columns past the items must be -inf.
    """
    scores, width = single(scores), scores.shape[1]
    merits = _as_logs(scores) if linear else scores
    if any(rule is not None for rule in (options.allowed, options.boosts, options.quotas, options.barred)):
        allowed = np.zeros(0, bool) if options.allowed is None else options.allowed
        boosts = np.zeros(0, np.float32) if options.boosts is None else options.boosts
        given, merits = merits, np.empty_like(merits)
        adjust(given, allowed[:width], boosts[:width], merits)
        if options.barred is not None:
            merits[options.barred.owners(), options.barred.indices] = -np.inf
    starts = np.arange(len(scores) + 1) * width
    lists = _picked(merits.reshape(-1), starts, None, options, variety)
    return Rows(lists.starts, lists.indices, scores[lists.owners(), lists.indices])


def pick_among(shortlists: Rows, options: ListOptions, variety: Variety, *, linear: bool = False) -> Rows:
    """Like `pick`, for rows of distinct items with their scores. Ties go to the earlier entry."""
    items, scores = shortlists.indices, single(shortlists.data)
    merits = _as_logs(scores) if linear else scores
    if options.boosts is not None:
        merits = merits + options.boosts[items]
    if options.allowed is not None:
        merits = np.where(options.allowed[items], merits, np.float32(-np.inf))
    if options.barred is not None:
        merits = np.where(np.isin(shortlists.keys(), options.barred.keys()), np.float32(-np.inf), merits)
    lists = _picked(merits, shortlists.starts, items, options, variety)
    return Rows(lists.starts, lists.indices, scores[lists.data])


def pick_shortlisted(
    shortlist: Shortlister, count: int, options: ListOptions, variety: Variety, *, linear: bool = False
) -> Rows:
    """Like `pick`, for `count` subjects of a model that cannot afford to score every item.

    `shortlist` returns at least `depth` items that the mask allows, or all there are. It is asked again, deeper, for
    each list that the rules left short, or in which a boost could have raised an item from outside.
    """
    allowed, favoured, boosts = options.allowed, None, options.boosts
    if boosts is not None:
        allowed = np.ones(len(boosts), bool) if allowed is None else allowed
        if 0 < (raised := allowed & (boosts > 0)).sum() <= _MOST_FAVOURED:
            allowed, favoured = allowed & ~raised, raised
    waiting, depth = np.arange(count), options.depth
    if options.barred is not None:
        depth += int(np.median(options.barred.sizes)) if count else 0
    done, order = [], []
    while len(waiting):
        found = shortlist(waiting, allowed, depth)
        offered = found if favoured is None else found.beside(shortlist(waiting, favoured, int(favoured.sum())))
        lists = pick_among(offered, options.take(waiting), variety, linear=linear)
        is_open = lists.sizes < options.n
        if boosts is not None and allowed is not None and options.n:
            to_logs = _as_logs if linear else single
            outside = _least(found.starts, to_logs(found.data)) + boosts.max(where=allowed, initial=-np.inf)
            is_open |= _least(lists.starts, to_logs(lists.data) + boosts[lists.indices]) < outside
        is_open &= found.sizes >= depth
        done.append(lists.take(np.flatnonzero(~is_open)))
        order.append(waiting[~is_open])
        waiting, depth = waiting[is_open], _DEEPENING * max(depth, int(found.sizes.min()))
    return Rows.stacked(done).take(np.argsort(np.concatenate(order))) if done else Rows.empty(0, np.float32)


def _least(starts: Array, values: Array) -> Array:
    """Return each row's lowest value, or -inf if it is empty."""
    least, filled = np.full(len(starts) - 1, -np.inf), starts[1:] > starts[:-1]
    least[filled] = np.minimum.reduceat(values, starts[:-1][filled])
    return least


def _as_logs(scores: Array) -> Array:
    """Scores of about zero or less keep their order, below all others."""
    return single(np.log(np.maximum(scores, _LEAST_LINEAR)) - np.log(np.maximum(2 - scores / _LEAST_LINEAR, 1)))


def _picked(merits: Array, starts: Array, items: Array | None, options: ListOptions, variety: Variety) -> Rows:
    """Return each ragged row's list, with the positions of its entries as values. Without `items`, rows are whole."""
    if options.quotas is None:
        found, entries = top_entries(merits, starts, options.depth)
    else:
        found = np.zeros(len(starts), np.int64)
        entries = np.empty(np.minimum(np.diff(starts), options.depth).sum(), np.int64)
        given = np.zeros(0, np.int32) if items is None else items
        best_within_quotas(merits.copy(), starts, given, options.quotas, options.depth, entries, found)
        entries = entries[: found[-1]]
    chosen = (entries - starts[:-1].repeat(np.diff(found)) if items is None else items[entries]).astype(np.int32)
    if options.depth == options.n:
        return Rows(found, chosen, entries)
    categories = variety.categories
    likeness = Likeness(variety.vectors, categories.starts, categories.indices, categories.data)
    strength = _STRENGTH * options.diversity / max(1 - options.diversity, 1e-6)
    rerank(likeness, found, chosen, merits[entries], entries, options.n, strength)
    return Rows(found, chosen, entries).head(options.n)
