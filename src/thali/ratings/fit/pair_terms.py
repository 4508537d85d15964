"""The EASE term's sparse part: how much more often two items are rated together than its low-rank part says."""

import numpy as np

from thali.features.pairs import PairCounter, best_pairs
from thali.numerics.arrays import Array, starts_of
from thali.numerics.kernel import kernel
from thali.numerics.regression import rating_scores
from thali.numerics.rows import Rows
from thali.numerics.streams import new_stream, restart, uniform
from thali.numerics.threads import Workers
from thali.ratings.fit.grouped import Block, Grouped
from thali.ratings.record.ease import damping

_PARTNERS = 32  # kept for each item
_MOST_SAMPLED = 30_000_000  # ratings


@kernel
def _mark_sample(block: Block, share: float, chances: Array, key: int, kept: Array) -> None:
    stream = new_stream(key, 0)
    for user in range(len(chances)):
        restart(stream, key, block.first + user)
        chance = chances[user] * (uniform(stream) < share)
        for entry in range(block.starts[user], block.starts[user + 1]):
            kept[entry] = uniform(stream) < chance


def _sample(block: Block, shared: tuple[float, int], chances: Array) -> tuple[Array, Array]:
    kept = np.empty(len(block.partners), bool)
    _mark_sample(block, shared[0], chances, shared[1], kept)
    return np.diff(starts_of(kept)[block.starts]), block.partners[kept]


def pair_excesses(by_user: Grouped, counts: Array, loadings: Array, effort: int, key: int, workers: Workers) -> Rows:
    """Return each item's closest partners, with their entry of the damped Gram matrix less `loadings loadings'`.

    Long histories are thinned and reweighted, so that a rating costs at most `effort` additions.
    """
    sizes, n_items = by_user.sizes, len(counts)
    chances = np.minimum(np.sqrt(effort / sizes), 1)
    share = min(_MOST_SAMPLED / float(chances @ sizes), by_user.gatherable)
    sampled, items = by_user.apply(_sample, (share, key), chances)
    histories = Rows(starts_of(sampled), items)
    weights, scales = damping(sizes) ** 2 / chances**2 / share, damping(counts)
    counter = PairCounter.of(histories, n_items, np.column_stack([weights, weights**2]))

    def closest(block: slice) -> Rows:
        counted = counter.count(block)
        sums, squares = counted.data.T
        is_repeated = sums**2 > 1.001 * squares  # by two users or more
        return best_pairs(counted, np.where(is_repeated, sums * scales[counted.indices] ** 2, -np.inf), _PARTNERS)

    pairs = Rows.stacked(workers.map(closest, counter.blocks()))
    partners, totals = pairs.indices, pairs.data
    both = scales[pairs.owners()] * scales[partners]
    excesses = both * totals[:, 0] - rating_scores(pairs, loadings, loadings, workers)
    # James-Stein shrinkage: an excess within about 1.4 standard errors of zero is dropped.
    trust = 1 - 2 * both**2 * totals[:, 1] / np.maximum(excesses**2, 1e-30)
    return Rows(pairs.starts, partners, excesses * trust).where(trust > 0)
