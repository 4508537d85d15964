"""Turning a model's joint counts into the junction trees that reproduce them."""

import numpy as np

from thali.baskets.queries.distributions._calibration import Goals, calibrate
from thali.baskets.queries.distributions._trees import Trees, addition_ratios
from thali.baskets.record.joint import JointCounts
from thali.numerics.arrays import Array, single
from thali.numerics.cancellation import stop_if_cancelled

_WORK = 2**23  # items x segments x rounds
_ROUNDS = (4, 60)
_SETTLED = 0.002  # the relative change in every segment's share of baskets of two or more
_LEAST_KEPT = 0.05  # that share, at which a segment stops: if all its baskets are pairs, it would fall for ever


def calibrated(counts: JointCounts) -> tuple[Trees, Array, Array]:
    """Return the trees, their log probability of the empty basket, and of each one-item basket over that.

    The counts are of baskets of two or more items. Rounds of EM treat the trees' smaller baskets as missing data.
    """
    baskets, rates = counts.segments.baskets, single(counts.segments.items / counts.segments.baskets)
    (n_items, n_segments), n_states = rates.shape, 1 << counts.parents.shape[1]
    factors = np.ones((n_items, n_states), np.float32)
    trees = Trees(counts.order, counts.parents, _narrowed(counts.parents), rates / (1 - rates), factors)
    firsts = np.unique(counts.parents[:, 0][counts.parents[:, 0] >= 0])
    rows = np.full(n_items, -1, np.int32)
    rows[firsts] = np.arange(len(firsts))
    families = np.empty((len(firsts), 2 * n_states, n_segments), np.float32)
    chances, kept, singles = rates.copy(), np.ones(n_segments), np.empty(rates.shape)
    for _ in range(np.clip(_WORK // rates.size, *_ROUNDS)):
        stop_if_cancelled()
        calibrate(trees, Goals(single(baskets / kept), chances, counts.shared), rows, families)
        addition_ratios(trees, np.zeros(n_items + 1, np.uint8), singles)
        log_empty = -np.log1p(trees.odds).sum(axis=0, dtype=np.float64)
        now = 1 - np.exp(log_empty) * (1 + singles.sum(axis=0))
        moving = np.flatnonzero((np.abs(now / kept - 1) > _SETTLED) & (now > _LEAST_KEPT))
        if not len(moving):
            break
        kept[moving] = now[moving]
        chances[:, moving] = rates[:, moving] * kept[moving] + singles[:, moving] * np.exp(log_empty[moving])
    return trees, log_empty, singles


def _narrowed(parents: Array) -> Array:
    members = np.column_stack([parents[parents[:, 0]], parents[:, 0]])  # of the first parent's family, by bit
    families = np.arange(2 << parents.shape[1], dtype=np.uint8)
    narrowed = np.zeros((len(parents), len(families)), np.uint8)
    for slot, parent in enumerate(parents.T):
        bits = np.argmax(members == parent[:, None], axis=1).astype(np.uint8)
        narrowed |= (families >> bits[:, None] & (parent[:, None] >= 0)) << slot
    return narrowed
