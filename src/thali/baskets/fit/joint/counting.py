"""Putting the joint counts together: one-item baskets, segments, and each item's parents."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from thali.baskets.fit.corpus import Corpus
from thali.baskets.fit.joint._parents import Choice, choose_parents
from thali.baskets.fit.joint.segments import count_segments, with_baskets
from thali.baskets.record.joint import JointCounts, Segments
from thali.features.relations.pair_counts import BASKETS, PairCounts
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import balanced_blocks

_PARENTS = 4
_MANY_CELLS = 2**20  # items x segments; past this, one parent fewer halves the time of a query
_NEVER_CUT = 64  # partners
_BLOCK_PAIRS = 1_000_000


class SharedBaskets(NamedTuple):
    """How many baskets each item shares with its partners."""

    rows: Callable[[Array], Rows]  # of some items, with float32 values
    lengths: Array
    cut_at: int  # a row of this length may lack partners
    outsized: Array  # each item's baskets that are counted here, but in no segment

    @classmethod
    def of(cls, pairs: PairCounts, segments: Segments, alone: Array) -> Self:
        def rows(items: Array) -> Rows:
            found = pairs.partners(items)
            return Rows(found.starts, found.indices, single(found.data[:, BASKETS]))

        longest, n_items = int(pairs.sizes.max()), len(alone)
        n_outsized = max(round(pairs.n_baskets - segments.baskets.sum() - alone.sum()), 0)
        outsized = np.clip(pairs.counts - segments.totals - alone, 0, n_outsized)
        return cls(rows, pairs.sizes, max(longest, _NEVER_CUT) if longest < n_items - 1 else n_items, outsized)


def count_joint(corpus: Corpus) -> JointCounts:
    segments = count_segments(corpus)
    alone = smoothed_alone(corpus.census.alone, segments)
    return with_parents(segments, alone, SharedBaskets.of(corpus.pair_counts, segments, alone))


def updated_joint(joint: JointCounts, baskets: Rows, pairs: PairCounts) -> JointCounts:
    """Count further baskets, which `pairs` already counts. They may hold new items."""
    n_items, n_old = len(pairs.counts), len(joint.alone)
    segments = with_baskets(joint.segments, baskets, n_items)
    alone = np.pad(joint.alone, (0, n_items - n_old), "minimum")
    alone += np.bincount(baskets.indices[baskets.starts[:-1][baskets.sizes == 1]], minlength=n_items)
    return with_parents(segments, alone, SharedBaskets.of(pairs, segments, alone))


def with_parents(segments: Segments, alone: Array, pairs: SharedBaskets) -> JointCounts:
    order = np.argsort(-segments.totals.round(2), kind="stable").astype(np.int32)
    parents = np.full((len(order), _PARENTS - (segments.items.size > _MANY_CELLS)), -1, np.int32)
    shared = np.zeros((*parents.shape, 2), np.float32)
    shared[..., 1] = segments.baskets.sum()
    ranks, shares = np.argsort(order).astype(np.int32), single(segments.items / segments.baskets)
    choice = Choice(order, ranks, segments.items, shares, single(pairs.outsized), pairs.cut_at, parents, shared)
    for block in balanced_blocks(starts_of(pairs.lengths[order] + _NEVER_CUT), _BLOCK_PAIRS):
        choose_parents(choice, block.start, Ragged.of(pairs.rows(order[block])))
    return JointCounts(alone, segments, order, parents, shared)


def smoothed_alone(alone: Array, segments: Segments) -> Array:
    """Shrink the counts of one-item baskets towards the items' other purchases, by leave-one-out likelihood."""
    shares = segments.items @ (1 / segments.sizes)  # an item of small baskets is the likelier to be bought alone
    shares, seen = shares / shares.sum(), alone > 0

    def likelihood(strength: float) -> float:
        return float(alone[seen] @ np.log((alone[seen] - 1 + strength * shares[seen]) / (alone.sum() - 1 + strength)))

    counts = alone + shares * max(2.0 ** np.arange(1, 24), key=likelihood)
    return counts * (max(alone.sum(), 0.5) / counts.sum())
