"""Completion and its explanation, on positions, for any distribution that gives gains."""

import numpy as np

from thali.baskets.record.sets import Distribution, SetRecord
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.batches import in_batches
from thali.selection.lists import pick
from thali.selection.options import ListOptions
from thali.selection.variety import Variety

_BLOCK_SCORES = 1 << 20


def complete(
    contexts: Rows, options: ListOptions, record: SetRecord, n_jobs: int | None = 1, cluster: str | None = None
) -> Rows:
    """Return each context's list. The values are log probabilities, which the options do not change."""
    size, shared = _BLOCK_SCORES // len(record.items), (record.distribution, record.variety)
    return in_batches(_complete_block, contexts, options, *shared, size=size, n_jobs=n_jobs, cluster=cluster)


def _complete_block(contexts: Rows, options: ListOptions, distribution: Distribution, variety: Variety) -> Rows:
    gains = _gains(distribution, contexts)
    lists = pick(gains, options, variety)
    return Rows(lists.starts, lists.indices, lists.values - _log_totals(gains)[lists.owners()])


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
        gains = _gains(record.distribution, Rows(np.arange(block.stop - block.start + 1), context[block]))
        lifts[block] += gains[:, item]
        lifts[block] -= _log_totals(gains)
    return lifts.astype(np.float32)


def _gains(distribution: Distribution, contexts: Rows) -> Array:
    gains = distribution.gains(contexts)
    gains[contexts.owners(), contexts.indices] = -np.inf
    return gains


def _log_totals(gains: Array) -> Array:
    """Return the log of each row's sum of exponentials, overwriting `gains`."""
    largest = gains.max(axis=1, initial=np.finfo(np.float32).min)  # a basket may hold every item
    gains -= largest[:, None]
    return largest + np.log(np.maximum(np.exp(gains, out=gains).sum(axis=1), 1))
