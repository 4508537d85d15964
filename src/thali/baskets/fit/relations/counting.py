"""Exact counts of pairs, for a block of items at a time, and each item's recent sales."""

from typing import Any

import numpy as np

from thali.baskets.fit.corpus import Corpus
from thali.baskets.fit.executors import summed
from thali.baskets.fit.relations._tally import add_tallies, tally_baskets, thin_tallies
from thali.baskets.record._varints import MOST_BYTES, encode_rows
from thali.baskets.record.pair_counts import LEVELS, PairCounts, Standing, size_levels
from thali.data.containers import Baskets
from thali.model.run import Run
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.keys import pack
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import balanced_blocks, blocks
from thali.selection.top import top_entries

MOST_PAIRS = 48_000_000  # past this, each item keeps only its best partners
_FEW = 64  # partners that an item keeps in any case
_ONE = 1 << 32  # a basket adds this and its level to the tally of each of its pairs
_BLOCK_WORK = 1_000_000  # pairs that one task lists in one shard
_MOST_BLOCK_WORK = 16_000_000  # and in all shards
_HALF_LIFE = 0.06  # of a sale, as a share of all baskets
_LASTING = 0.1  # the part of a sale that never fades


def recent_sales(baskets: Baskets) -> Array | None:
    """Count each item's baskets, the latest for more, on the scale of plain counts. It needs times."""
    if baskets.time is None:
        return None
    # Where a basket is a customer's whole history, each of its items has a time of its own.
    times = baskets.time if baskets.entry_time is None else baskets.entry_time
    ages = times.rank("average", descending=True).cast(float).fill_null(len(times)).to_numpy() / len(times)
    weights = 0.5 ** ((ages - ages.min()) / _HALF_LIFE)
    if baskets.entry_time is None:
        weights = weights.repeat(baskets.sets.sizes)
    weights = _LASTING + (1 - _LASTING) * weights / weights.mean()
    return single(np.bincount(baskets.sets.indices, weights, len(baskets.items)))


def count_exactly(corpus: Corpus, recent: Array, run: Run) -> PairCounts:
    executor, n_items, counts = corpus.executor, corpus.n_items, corpus.census.items.astype(np.int64)
    tasks = [(shard, n_items) for shard in corpus.shards]
    listed, in_ordinary = summed(executor, _bounds, tasks)
    if (most := _most_partners(np.minimum(in_ordinary + 2 * _FEW, n_items - 1))) < n_items - 1:
        run.fact("partners kept for each item", f"at most {most:,}")
    is_known = np.zeros(n_items, bool)
    is_known[np.argsort(-counts, kind="stable")[:_FEW]] = True
    shared = executor.share((Standing.of(counts, recent), is_known, most))
    shards = list(zip(corpus.shards, executor.keep(_index, tasks), strict=True))
    item_blocks = balanced_blocks(starts_of(listed + 1), min(_BLOCK_WORK * len(shards), _MOST_BLOCK_WORK))
    found: list[tuple[Array, Array, Array]] = []
    with run.stage("Counting what is bought together", len(item_blocks)) as advance:
        for wave in blocks(len(item_blocks), executor.count):
            now = item_blocks[wave]
            tallies = executor.keep(_tallies, [(*shard, block) for block in now for shard in shards])
            found += executor.map(_packed, [(shared, *tallies[parts]) for parts in blocks(len(tallies), len(shards))])
            advance(len(now))
    sizes, lengths, packed = map(np.concatenate, zip(*found, strict=True))
    return PairCounts(corpus.n_baskets, counts, sizes.astype(np.int32), starts_of(lengths), packed)


def _bounds(sets: Rows, n_items: int) -> Array:
    """Return upper bounds on each item's partners: in all baskets, and in those below the top level."""
    sizes = sets.sizes
    by_basket = (sizes - 1, (sizes - 1) * (size_levels(sizes) < LEVELS - 1))
    sums = [np.bincount(sets.indices, others.repeat(sizes), n_items) for others in by_basket]
    return np.minimum(sums, n_items).astype(np.int64)


def _most_partners(bounds: Array) -> int:
    """Return the largest limit on an item's partners that keeps all within MOST_PAIRS."""
    if bounds.sum() <= MOST_PAIRS:
        return len(bounds)
    bounds = np.sort(bounds)
    totals = bounds.cumsum() + bounds * np.arange(len(bounds))[::-1]
    whole = int(np.searchsorted(totals, MOST_PAIRS))
    return max(int(MOST_PAIRS - bounds[:whole].sum()) // (len(bounds) - whole), _FEW)


def _index(sets: Rows, n_items: int) -> tuple[Rows, Array, Array]:
    """Return each item's baskets, each basket's value, and room enough for each item's partners."""
    holders = Rows.from_pairs(sets.indices, sets.owners(), n_items)
    return holders, _ONE + size_levels(sets.sizes), _bounds(sets, n_items)[0]


def _room(n_rows: int, n_entries: int) -> Ragged:
    return Ragged(np.zeros(n_rows + 1, np.int64), np.empty(n_entries + 1, np.int32), np.empty(n_entries + 1, np.int64))


def _tallies(sets: Rows, index: tuple[Rows, Array, Array], block: slice) -> Rows:
    holders, values, bounds = index
    room = _room(block.stop - block.start, bounds[block].sum())
    tally_baskets(holders.starts, holders.indices, Ragged(sets.starts, sets.indices, values), block.start, room)
    return room.rows()


def _packed(shared: Any, *parts: Rows) -> tuple[Array, Array, Array]:
    """Return how many partners and bytes each item of a block has, and the bytes."""
    standing, is_known, most = shared
    if len(parts) > 1 or not parts[0].data.flags.writeable:
        joined = Ragged.of(Rows.stacked(parts))
        add_tallies(joined, len(is_known), room := _room(len(parts[0]), len(joined.indices)))
    else:
        room = Ragged.of(parts[0])
    # One wholesale order of 20,000 items holds 400 million pairs, which say nothing.
    thin_tallies(room, _ONE + LEVELS - 1, is_known, _FEW, LEVELS)
    pairs = room.rows()
    if pairs.sizes.max() > most:
        starts, best = top_entries(standing.merits(pairs.indices, pairs.data), pairs.starts, most)
        pairs = Rows(starts, pairs.indices[best], pairs.data[best])
    ascending = np.sort(pack(pairs.owners(), pairs.indices)).astype(np.int32)
    packed, starts = np.empty(MOST_BYTES * len(ascending), np.uint8), np.zeros(len(pairs) + 1, np.int64)
    encode_rows(Ragged.of(pairs), ascending, len(is_known), packed, starts)
    return pairs.sizes, np.diff(starts), packed[: starts[-1]].copy()
