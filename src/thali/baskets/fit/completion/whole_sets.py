"""What a trained FLIC needs to be a law of whole sets: sizes, one-item baskets, and statistics to calibrate to."""

from dataclasses import replace

import numpy as np

from thali.baskets.fit.corpus import Corpus, sized
from thali.baskets.fit.executors import summed
from thali.baskets.record.flic import Flic
from thali.numerics.arrays import Array, single
from thali.numerics.kernel import kernel
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import balanced_blocks


def with_law(flic: Flic, corpus: Corpus, counts: Array) -> Flic:
    """`counts` says how often each item is bought with others, and has no zeros."""
    sizes = corpus.census.sizes * (np.arange(corpus.n_items + 1) <= corpus.largest)
    flic = replace(flic, log_size_law=log_size_law(sizes), log_alone=log_alone(corpus.census.alone, counts))
    shared = corpus.executor.share(flic)
    n_parts = -(-min(corpus.executor.count, 8) // len(corpus.shards))
    parts = [(shard, slice(part, None, n_parts)) for shard in corpus.shards for part in range(n_parts)]
    usage = summed(corpus.executor, usage_in, [(*part, corpus.largest, shared) for part in parts])
    return replace(flic, usage=usage if usage.any() else None)


def log_size_law(counts: Array) -> Array:
    """Smooth the counts of sizes. Those seen once say how much to set aside for a geometric law over all of them."""
    spread = -np.arange(len(counts)) / np.flatnonzero(counts).mean()
    spread[0] = -15  # no basket is empty
    spread += np.log(1 + (counts == 1).sum()) - np.logaddexp.reduce(spread)
    law = np.logaddexp(np.where(counts > 0, np.log(np.maximum(counts, 1)), -np.inf), spread)
    return law - np.logaddexp.reduce(law)


def log_alone(alone: Array, counts: Array) -> Array:
    """Shrink the counts of one-item baskets towards the items' other purchases, by leave-one-out likelihood."""
    shares, seen = counts / counts.sum(), alone > 0

    def likelihood(strength: float) -> float:
        return float(alone[seen] @ np.log((alone[seen] - 1 + strength * shares[seen]) / (alone.sum() - 1 + strength)))

    smoothed = alone + shares * max(2.0 ** np.arange(1, 24), key=likelihood)
    return np.log(smoothed / smoothed.sum()).astype(np.float32)


def usage_in(shard: Rows, part: slice, largest: int, flic: Flic) -> Array:
    """Add up over each item's baskets of two or more (3 x items): one, the size's rank, and its pair gain.

    The pair gain is what pair terms add to its gain, on average, when the basket's items come in a random order.
    """
    sets = sized(shard.take(np.arange(len(shard))[part]), 2, largest)
    n_items, owners = len(flic.utilities), sets.owners()
    holders, gains = Rows.from_pairs(sets.indices, owners, n_items), np.zeros(n_items)
    scales = single(flic.pair_scale(sets.sizes) / 2)
    for block in balanced_blocks(holders.starts, 500_000):
        starts = holders.starts[block.start : block.stop + 1]
        baskets = Ragged(sets.starts, sets.indices, scales)
        _add_pair_gains(Ragged.of(flic.pairs), block.start, starts, holders.indices, baskets, gains)
    return np.stack([holders.sizes, np.bincount(sets.indices, flic.size_ranks()[sets.sizes][owners], n_items), gains])


@kernel
def _add_pair_gains(pairs: Ragged, first: int, starts: Array, holders: Array, baskets: Ragged, gains: Array) -> None:
    """For each item from `first` on, add up its pair terms within each of its baskets, times that basket's value."""
    terms = np.zeros(len(gains), np.float32)
    for item in range(first, first + len(starts) - 1):
        own = range(pairs.starts[item], pairs.starts[item + 1])
        for pair in own:
            terms[pairs.indices[pair]] = pairs.values[pair]
        for holder in range(starts[item - first], starts[item - first + 1] if len(own) else 0):
            basket, total = holders[holder], np.float32(0)
            for entry in range(np.uint64(baskets.starts[basket]), np.uint64(baskets.starts[basket + 1])):
                total += terms[np.uint32(baskets.indices[entry])]
            gains[item] += baskets.values[basket] * total
        for pair in own:
            terms[pairs.indices[pair]] = 0
