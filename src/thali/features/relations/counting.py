"""Making `PairCounts` in one pass over shards of baskets, and adding later baskets to them."""

from typing import Any, NamedTuple

import numpy as np

from thali.cluster.executors import Executor, summed
from thali.features.pairs import PairCounter, added, best_pairs, item_blocks, replaced
from thali.features.relations._varints import FEW, MOST_BYTES, encode_rows
from thali.features.relations.pair_counts import ItemSums, PairCounts, basket_weights, outsized_above
from thali.features.relations.partners import Standing
from thali.numerics.arrays import Array
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import blocks

MOST_PAIRS = 48_000_000  # past this, each item keeps only its best partners
_WHOLESALE = 1400  # items in a basket whose pairs are not kept for its sake


class Packing(NamedTuple):
    """What decides which pairs are kept."""

    standing: Standing
    is_popular: Array
    most: int | None

    @classmethod
    def of(cls, counts: Array, most: int | None) -> "Packing":
        is_popular = np.zeros(len(counts), bool)
        is_popular[np.argsort(-counts, kind="stable")[:FEW]] = True
        return cls(Standing.of(counts, counts), is_popular, most)


def count_pairs(shards: list[Any], n_items: int, executor: Executor) -> PairCounts:
    """`shards` are the executor's handles to Rows of distinct items."""
    counts, size_counts, bounds, lasting = summed(executor, _tallies, [(shard, n_items) for shard in shards])
    counts, largest = counts[:-1], outsized_above(size_counts)
    tasks = [(shard, n_items, largest) for shard in shards]
    most = _most_partners(np.minimum(lasting[:-1] + 2 * FEW, n_items - 1))
    packing, counters = executor.share(Packing.of(counts, most)), executor.keep(counter_of, tasks)
    parts, found = item_blocks(bounds[:-1] // min(len(shards), 16)), list[tuple[Array, Rows]]()
    for wave in blocks(len(parts), executor.count * (1 if len(shards) > 1 else 8)):
        if len(shards) == 1:
            found += executor.map(_count_and_pack, [(packing, counters[0], part) for part in parts[wave]])
            continue
        pairs = executor.keep(PairCounter.count, [(counter, part) for part in parts[wave] for counter in counters])
        found += executor.map(pack, [(packing, *pairs[own]) for own in blocks(len(pairs), len(shards))])
    sizes, rows = np.concatenate([sizes for sizes, _ in found]), Rows.stacked([rows for _, rows in found])
    sums = ItemSums(*summed(executor, _sums, tasks))
    return PairCounts(int(size_counts[1:].sum()), counts, sums, largest, sizes, rows.starts, rows.indices, most)


def with_baskets(old: PairCounts, baskets: Rows, n_items: int) -> PairCounts:
    """Add baskets, which may hold new items. Only the rows of their items are counted again."""
    more = n_items - len(old)
    counts = np.pad(old.counts, (0, more)) + np.bincount(baskets.indices, minlength=n_items)
    sums = ItemSums(*np.pad(old.sums, ((0, 0), (0, more))) + _sums(baskets, n_items, old.largest))
    rows, sizes = Rows(old.starts, old.packed).extended(n_items), np.pad(old.sizes, (0, more))
    wide = PairCounts(old.n_baskets, counts, sums, old.largest, sizes, rows.starts, rows.indices)
    counter, packing = counter_of(baskets, n_items, old.largest), Packing.of(counts, old.most)
    touched, found = [], []
    for part in item_blocks(counter.bounds + sizes * (counter.bounds > 0)):
        new = counter.count(part)
        own = np.flatnonzero(new.sizes)
        touched.append(part.start + own)
        found.append(pack(packing, wide.partners(touched[-1]), new.take(own)))
    items = np.concatenate(touched)
    sizes[items] = np.concatenate([sizes for sizes, _ in found])
    rows = replaced(rows, items, Rows.stacked([rows for _, rows in found]))
    n_baskets = old.n_baskets + int(np.count_nonzero(baskets.sizes))
    return PairCounts(n_baskets, counts, sums, old.largest, sizes, rows.starts, rows.indices, old.most)


def counter_of(baskets: Rows, n_items: int, largest: int) -> PairCounter:
    return PairCounter.of(baskets, n_items, basket_weights(baskets.sizes, largest))


def pack(packing: Packing, *parts: Rows) -> tuple[Array, Rows]:
    """Add up counts of a block of items. Return how many partners each keeps, and rows of their bytes."""
    pairs = added(parts, len(packing.is_popular))
    if packing.most is not None and pairs.sizes.max(initial=0) > packing.most:
        pairs = best_pairs(pairs, packing.standing.merits(pairs), packing.most)
    packed = np.empty(MOST_BYTES * len(pairs.indices), np.uint8)
    starts, sizes = np.zeros(len(pairs) + 1, np.int64), np.empty(len(pairs), np.int32)
    encode_rows(Ragged.of(pairs), packing.is_popular, packed, starts, sizes)
    return sizes, Rows(starts, packed[: starts[-1]].copy())


def _count_and_pack(packing: Packing, counter: PairCounter, items: slice) -> tuple[Array, Rows]:
    return pack(packing, counter.count(items))


def _tallies(baskets: Rows, n_items: int) -> Array:
    """Count the baskets of each item and of each size, and bound each item's partners: all, and those to be kept."""
    sizes, width = baskets.sizes, n_items + 1
    others = (sizes - 1).repeat(sizes)
    bounds = [np.bincount(baskets.indices, each, width) for each in (others, others * (others < _WHOLESALE))]
    counts = [np.bincount(values, minlength=width) for values in (baskets.indices, sizes)]
    return np.vstack([counts, np.minimum(bounds, n_items)]).astype(np.int64)


def _sums(baskets: Rows, n_items: int, largest: int) -> Array:
    return np.array(ItemSums.of(baskets, n_items, largest))


def _most_partners(bounds: Array) -> int | None:
    """Return the largest limit on an item's partners that keeps all within MOST_PAIRS, if one is needed."""
    if bounds.sum() <= MOST_PAIRS:
        return None
    bounds = np.sort(bounds)
    totals = bounds.cumsum() + bounds * np.arange(len(bounds))[::-1]
    whole = int(np.searchsorted(totals, MOST_PAIRS))
    return max(int(MOST_PAIRS - bounds[:whole].sum()) // (len(bounds) - whole), FEW)
