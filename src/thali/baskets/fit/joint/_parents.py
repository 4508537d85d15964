"""The kernel that chooses each item's parents."""

import math
from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.rows import Ragged

_COMMONEST = 64  # items that are tried as parents even if they share no basket, since they may repel
_DISCOUNT, _DEVIATIONS = 1.0, 0.6  # how much of a count may be chance: baskets, and standard deviations
_LESSER = 0.5  # the weight of the further parents, which partly repeat what the first says


class Choice(NamedTuple):
    order: Array
    ranks: Array  # each item's place in the order
    counts: Array  # items x segments
    shares: Array  # the same, over each segment's baskets
    outsized: Array  # each item's baskets that are in the pair counts but in no segment
    cut_at: int  # a row of this length may lack partners
    parents: Array  # to fill, like `shared`
    shared: Array


@inline
def _tie(choice: Choice, item: int, other: int, count: float, n_baskets: float) -> tuple[float, float, float]:
    """Return bounds on the baskets that two items share, and the worth of matching those where the segments miss."""
    expected = np.float32(0)
    for segment in range(choice.counts.shape[1]):
        expected += choice.counts[item, segment] * choice.shares[other, segment]
    count = min(max(count - min(choice.outsized[item], choice.outsized[other]), 0), n_baskets)
    slack = _DISCOUNT + _DEVIATIONS * math.sqrt(count * (n_baskets - count) / n_baskets)
    least, most = max(count - slack, 0), count + slack
    if least <= expected <= most:
        return least, most, 0.0
    held = min(max(expected, least), most)
    lacking = n_baskets - held
    gain = held * math.log(held / expected) + lacking * math.log(lacking / (n_baskets - expected))
    # Likelihood alone would favour rare partners, but the likeliest ones are those that a user reads.
    return least, most, float(gain * (max(held, expected) / n_baskets) ** 2)


@kernel
def choose_parents(choice: Choice, first: int, partners: Ragged) -> None:
    """Choose for the items from place `first` of the order on, whose shared baskets are the rows of `partners`."""
    n_items, n_parents = choice.parents.shape
    counts, gains = np.zeros(n_items, np.float32), np.zeros(n_items + 1)  # the last gain is that of no parent
    tried = np.empty(n_items, np.int32)
    for row in range(len(partners.starts) - 1):
        rank, entries = first + row, range(partners.starts[row], partners.starts[row + 1])
        item, is_whole = choice.order[rank], len(entries) < choice.cut_at
        n_baskets, n_tried = 0.0, min(rank, _COMMONEST) if is_whole else 0
        for segment in range(choice.counts.shape[1]):
            n_baskets += choice.counts[item, segment]
        for place in range(n_tried):
            tried[place] = choice.order[place]
        n_common = n_tried
        for entry in entries:
            other = partners.indices[entry]
            counts[other] = partners.values[entry]
            if n_common <= choice.ranks[other] < rank and counts[other] > _DISCOUNT:
                tried[n_tried] = other
                n_tried += 1
        for other in tried[:n_tried]:
            gains[other] = _tie(choice, item, other, counts[other], n_baskets)[2]

        best, best_gain = -1, 0.0
        for other in tried[:n_tried]:
            inherited, weakest = 0.0, np.inf
            for parent in choice.parents[other]:
                inherited, weakest = inherited + gains[parent], min(weakest, gains[parent])
            gain = gains[other] + _LESSER * (inherited - weakest)
            if gain > best_gain:
                best, best_gain = other, gain
        if best >= 0:
            dropped = n_parents - 1
            for slot in range(n_parents - 2, -1, -1):
                parent, rival = choice.parents[best, slot], choice.parents[best, dropped]
                if rival >= 0 and gains[parent] < gains[rival]:
                    dropped = slot
            for slot in range(n_parents):
                parent = best if slot == 0 else choice.parents[best, slot - (slot <= dropped)]
                choice.parents[item, slot] = parent
                if parent >= 0 and (is_whole or counts[parent] > 0):
                    least, most, _ = _tie(choice, item, parent, counts[parent], n_baskets)
                    choice.shared[item, slot, 0], choice.shared[item, slot, 1] = least, most
        for other in tried[:n_tried]:
            gains[other] = 0
        for entry in entries:
            counts[partners.indices[entry]] = 0
