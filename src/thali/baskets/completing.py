"""Completion and its explanation, on positions, for any distribution that gives gains."""

import numpy as np

from thali.baskets.fitted import Distribution, SetRecord
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks
from thali.selection.lists import ListOptions, pick
from thali.selection.variety import Variety

_BLOCK_SCORES = 1 << 20


def complete(
    contexts: Rows, distribution: Distribution, variety: Variety, options: ListOptions, n_jobs: int | None = 1
) -> Rows:
    """Return each context's list. The values are log probabilities, which candidates and exclusions do not change."""

    def complete_block(block: slice) -> Rows:
        gains = _gains(distribution, contexts.take(np.arange(block.start, block.stop)))
        lists = pick(gains, options, variety)
        return Rows(lists.starts, lists.indices, lists.values - _log_totals(gains)[lists.owners()])

    parts = blocks(len(contexts), _BLOCK_SCORES // len(variety.vectors)) or [slice(0, 0)]
    with Workers(n_jobs) as workers:
        return Rows.stacked(workers.map(complete_block, parts))


def complete_on_cluster(contexts: Rows, record: SetRecord, options: ListOptions, cluster: str) -> Rows:
    from thali.cluster.connection import connect

    with connect(cluster) as connection:
        parts = np.array_split(np.arange(len(contexts)), 4 * connection.cores)
        lists = connection.map(complete, map(contexts.take, parts), record.distribution, record.variety, options)
    return Rows.stacked(lists)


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
