"""Completion and its explanation, on positions, for any distribution that gives gains."""

import numpy as np

from thali.baskets.queries.assortment import Loans, SetAssortment, widened
from thali.baskets.record.flic import Flic
from thali.baskets.record.sets import Distribution, SetRecord
from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.batches import in_batches
from thali.selection.lists import pick
from thali.selection.options import ListOptions
from thali.selection.variety import Variety

_BLOCK_SCORES = 1 << 20
_MOST_TURNS = 12  # donors that stand in for a new item in a cart
_OWN_SHARE = 0.05  # of the cart without its new items, which gives a lone donor a chance too
_LEAST_CHANCE = np.float32(1e-30)


def complete(
    contexts: Rows, options: ListOptions, assortment: SetAssortment, n_jobs: int | None = 1, cluster: str | None = None
) -> Rows:
    """Return each context's list. The values are log probabilities, which the options do not change."""
    record = assortment.record
    # Where new items are on sale, they all take their share of the probability, whichever of them may be listed.
    on_sale = np.arange(assortment.n_sold, len(assortment.items) if record.lists_new_items else 0)
    loans = assortment.loans(options, contexts.indices, on_sale)
    variety = assortment.variety(options, loans)
    shared = (record.distribution, variety, assortment.n_sold, loans, record.lists_new_items)
    size = max(_BLOCK_SCORES // len(variety.vectors), 1)
    return in_batches(_complete_block, contexts, options, *shared, size=size, n_jobs=n_jobs, cluster=cluster)


def _complete_block(
    contexts: Rows,
    options: ListOptions,
    distribution: Distribution,
    variety: Variety,
    n_sold: int,
    loans: Loans | None,
    on_sale: bool,
) -> Rows:
    if loans is None:
        gains = _gains(distribution, contexts)
        lists = pick(widened(gains, len(variety.vectors)), options, variety)
        return Rows(lists.starts, lists.indices, lists.values - _log_totals(gains)[lists.owners()])
    is_new = contexts.indices >= n_sold
    sold = contexts.where(~is_new)
    chances = _chances(distribution, sold)
    for row in np.unique(contexts.owners()[is_new]):
        donors = loans.donors.take(contexts[row][contexts[row] >= n_sold] - n_sold)
        if not sold.sizes[row] and isinstance(distribution, Flic) and distribution.reranker is not None:
            chances[row] = distribution.reranker.shares  # an empty cart's list leads with what is bought alone
        if len(donors.indices):
            chances[row] = _OWN_SHARE * chances[row] + (1 - _OWN_SHARE) * _borrowed(distribution, sold[row], donors)
    if len(variety.vectors) > n_sold:
        chances = np.hstack([chances, loans.scales * np.where(loans.donors.sizes, loans.average(chances), 1)])
    chances = np.maximum(chances, _LEAST_CHANCE)
    held = contexts.where(contexts.indices < chances.shape[1])
    chances[held.owners(), held.indices] = 0
    totals = chances[:, : None if on_sale else n_sold].sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        return pick(np.log(chances / np.where(totals > 0, totals, 1)).clip(max=0), options, variety)


def _borrowed(distribution: Distribution, sold: Array, donors: Rows) -> Array:
    """Average the chances over carts with the new items replaced by their first donors, their second, and so on."""
    donors = donors.take(np.flatnonzero(donors.sizes))
    turns = np.arange(min(donors.sizes.max(), _MOST_TURNS))[:, None]
    entries = donors.starts[:-1] + turns % donors.sizes
    carts = Rows.stacked([Rows.one(np.union1d(sold, stand_ins)) for stand_ins in donors.indices[entries]])
    weights = donors.data[entries].sum(axis=1)
    return weights @ _chances(distribution, carts) / weights.sum()


def _chances(distribution: Distribution, contexts: Rows) -> Array:
    chances = _gains(distribution, contexts)
    _log_totals(chances)
    return chances / np.maximum(chances.sum(axis=1, keepdims=True), 1)


def log_lifts(record: SetRecord, context: Array, item: int) -> Array:
    """Return how much likelier each item of a context, were it alone in the basket, makes `item` (as a logarithm).

    The yardstick is the item's chance in an empty basket or its share of all purchases, whichever is larger.
    """
    yardsticks = []
    for scores in (record.distribution.gains(Rows.empty(1))[0], np.log(record.relations.counts)):
        weights = np.exp(scores - scores.max(), dtype=np.float64)
        yardsticks.append(scores[item] - scores.max() - np.log(np.maximum(weights.sum() - weights[context], 1e-300)))
    lifts = -np.maximum(*yardsticks)
    for block in blocks(len(context), _BLOCK_SCORES // len(record.items)):
        stop_if_cancelled()
        gains = _gains(record.distribution, Rows(np.arange(block.stop - block.start + 1), context[block]))
        lifts[block] += gains[:, item]
        lifts[block] -= _log_totals(gains)
    return lifts.astype(np.float32)


def _gains(distribution: Distribution, contexts: Rows) -> Array:
    gains = distribution.gains(contexts)
    gains[contexts.owners(), contexts.indices] = -np.inf
    return gains


def _log_totals(gains: Array) -> Array:
    """Return the log of each row's sum of exponentials, overwriting `gains` with them, each row over its largest."""
    largest = gains.max(axis=1, initial=np.finfo(np.float32).min)  # a basket may hold every item
    gains -= largest[:, None]
    return largest + np.log(np.maximum(np.exp(gains, out=gains).sum(axis=1), 1))
