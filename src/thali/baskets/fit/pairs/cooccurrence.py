"""Each item's partners: the items that share its baskets, against what chance would give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thali.baskets.fit.executors import Executor, summed
from thali.baskets.fit.pairs._cooccurrence import MOST_PARTNERS, add_meetings, count_listed, count_meetings
from thali.model.run import Run
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import balanced_blocks, blocks
from thali.selection.top import top_entries

_FEW_PARTNERS = 32
_FULL_WEIGHT_SIZE = 32  # a pair in a larger basket counts for less, so that a few huge baskets do not decide it all
_BLOCK_WORK = 2_000_000  # pairs that one task visits in one shard
_MOST_BLOCK_WORK = 32_000_000  # and in all shards

Weigh = Callable[[Rows], Array]
Choose = Callable[[Array, slice, Rows], Rows]


@dataclass(frozen=True, eq=False)
class Partners:
    """All counts are sums of basket weights."""

    pairs: Rows  # the strongest evidence first; the values are counts
    counts: Array  # of each item's baskets
    degrees: Array  # of each item's meetings with any other
    rates: Array  # by chance alone, two items meet as often as the product of their rates

    def expected(self, pairs: Rows) -> Array:
        return self.rates[pairs.owners()] * self.rates[pairs.indices]


def evidence(counts: Array, expected: Array) -> Array:
    """Return how many standard deviations counts lie above what is expected: the signed root of Poisson's deviance."""
    excess = counts - expected
    deviance = 2 * (counts * np.log(np.maximum(counts, 1e-9) / np.maximum(expected, 1e-20)) - excess)
    return np.copysign(np.sqrt(np.maximum(deviance, 0)), excess)


def find_partners(pieces: list[Any], n_items: int, executor: Executor, run: Run) -> Partners:
    counts, degrees = summed(executor, _margins, [(shard, n_items) for shard in pieces])
    rates = _rates(degrees)
    with run.stage("Counting pairs"):
        pairs = best_meetings(pieces, n_items, executor, _weights, _most_surprising, rates, few=_FEW_PARTNERS)
    return Partners(pairs, counts, degrees, rates)


def best_meetings(
    pieces: list[Any], n_items: int, executor: Executor, weigh: Weigh, choose: Choose, by_item: Array, few: int = 0
) -> Rows:
    """Count pairs for a block of items at a time, and keep each item's best, so memory never follows items squared.

    `weigh(baskets)` says what a pair counts in each basket, and `choose(by_item, block, pairs)` which pairs to keep.
    If `few` is given, an item with more partners than that first loses those that it met only once.
    """
    work = summed(executor, _work, [(shard, n_items) for shard in pieces])
    shards = list(zip(pieces, executor.keep(_holders, [(shard, n_items, weigh) for shard in pieces]), strict=True))
    choice = (choose, executor.share(by_item), few)
    item_blocks = balanced_blocks(starts_of(work), min(_BLOCK_WORK * len(shards), _MOST_BLOCK_WORK))
    found: list[Rows] = []
    for wave in blocks(len(item_blocks), executor.count):
        now = item_blocks[wave]
        met = executor.keep(_meetings, [(*shard, block) for block in now for shard in shards])
        by_block = zip(now, blocks(len(met), len(shards)), strict=True)
        found += executor.map(_chosen, [(*choice, block, *met[parts]) for block, parts in by_block])
    return Rows.stacked(found)


def count_pairs(pieces: Rows, listed: Rows, weigh: Weigh | None = None) -> Array:
    """Return the count of each listed pair in some baskets."""
    counts, weights = np.zeros(len(listed.indices), np.float32), (weigh or _weights)(pieces)
    count_listed(pieces.starts, pieces.indices, weights, Ragged(listed.starts, listed.indices, counts))
    return counts


def _weights(pieces: Rows) -> Array:
    return np.minimum(_FULL_WEIGHT_SIZE / pieces.sizes, 1).astype(np.float32)


def _margins(pieces: Rows, n_items: int) -> Array:
    """Return each item's weighted counts of baskets and of meetings."""
    sizes, weights = pieces.sizes, _weights(pieces)
    by_basket = (weights, weights * (sizes - 1))
    return np.stack([np.bincount(pieces.indices, np.repeat(values, sizes), n_items) for values in by_basket])


def _work(pieces: Rows, n_items: int) -> Array:
    return np.bincount(pieces.indices, pieces.sizes.repeat(pieces.sizes), n_items).astype(np.int64)


def _rates(degrees: Array) -> Array:
    """Solve rate x (the sum of the other rates) = degree: an item cannot meet itself."""
    rates = degrees / np.sqrt(max(degrees.sum(), 1))
    for _ in range(20):
        rates = np.sqrt(rates * degrees / np.maximum(rates.sum() - rates, 1e-9))
    return rates.astype(np.float32)


def _holders(pieces: Rows, n_items: int, weigh: Weigh) -> Rows:
    holders = Rows.from_pairs(pieces.indices, pieces.owners(), n_items)
    return Rows(holders.starts, holders.indices, weigh(pieces)[holders.indices])


def _meetings(pieces: Rows, holders: Rows, block: slice) -> Rows:
    baskets = holders.indices[holders.starts[block.start] : holders.starts[block.stop]]
    n_rows = block.stop - block.start
    meetings = Ragged.room(
        n_rows, min((pieces.starts[baskets + 1] - pieces.starts[baskets]).sum(), n_rows * len(holders))
    )
    count_meetings(Ragged.of(holders), pieces.starts, pieces.indices, block.start, meetings)
    return meetings.rows()


def _chosen(choose: Choose, by_item: Array, few: int, block: slice, *parts: Rows) -> Rows:
    if len(parts) == 1 and not few:
        return choose(by_item, block, parts[0])
    joined = Ragged.of(Rows.stacked(parts))
    room = Ragged.room(block.stop - block.start, len(joined.indices))
    add_meetings(joined, len(by_item), few or len(by_item), room)
    return choose(by_item, block, room.rows())


def _most_surprising(rates: Array, block: slice, pairs: Rows) -> Rows:
    scores = evidence(pairs.data, rates[block][pairs.owners()] * rates[pairs.indices])
    starts, entries = top_entries(scores, pairs.starts, MOST_PARTNERS)
    return Rows(starts, pairs.indices[entries], pairs.data[entries])
