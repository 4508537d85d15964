"""The choice term's sparse part: how much more often two items are rated together than its low-rank part says."""

import numpy as np

from thali.numerics.arrays import Array, joined, starts_of
from thali.numerics.columns import transposed
from thali.numerics.kernel import kernel
from thali.numerics.regression import block_of, rating_scores
from thali.numerics.rows import Ragged, Rows
from thali.numerics.streams import new_stream, restart, uniform
from thali.numerics.threads import Workers, balanced_blocks
from thali.ratings.fit.grouped import Block, Grouped
from thali.ratings.record.choice import damping
from thali.selection.top import top_entries

_PARTNERS = 32  # kept for each item
_MOST_SAMPLED = 30_000_000  # ratings
_BLOCK_WORK = 4_000_000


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


@kernel
def _count(
    raters: tuple[Array, Array], histories: tuple[Array, Array], weights: Array, first: int, sums: Array, found: Ragged
) -> None:
    """For a block of items, list the partners met twice or more, with the sums of the users' weights and squares."""
    (rater_starts, users), (starts, items), (ends, partners, totals) = raters, histories, found
    met = np.empty(len(sums) + 1, np.int32)
    for item in range(len(rater_starts) - 1):
        count = np.uint64(0)
        for rater in range(rater_starts[item], rater_starts[item + 1]):
            user = users[rater]
            weight = weights[user]
            for entry in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
                partner = np.uint64(items[entry])
                met[count] = partner
                count += np.uint64(sums[partner, 0] == 0)
                sums[partner, 0] += weight
                sums[partner, 1] += weight * weight
        end = ends[item]
        for slot in range(count):
            partner = np.uint64(met[slot])
            partners[end], totals[end, 0], totals[end, 1] = partner, sums[partner, 0], sums[partner, 1]
            end += (met[slot] != first + item) & (sums[partner, 0] ** 2 > 1.001 * sums[partner, 1])
            sums[partner, 0] = sums[partner, 1] = 0
        ends[item + 1] = end


def pair_excesses(by_user: Grouped, counts: Array, loadings: Array, effort: int, key: int, workers: Workers) -> Rows:
    """Return each item's closest partners, with their entry of the damped Gram matrix less `loadings loadings'`.

    Long histories are thinned and reweighted, so that a rating costs at most `effort` additions.
    """
    sizes, n_items = by_user.sizes, len(counts)
    chances = np.minimum(np.sqrt(effort / sizes), 1)
    share = min(_MOST_SAMPLED / float(chances @ sizes), by_user.gatherable)
    sampled, items = by_user.apply(_sample, (share, key), chances)
    histories = Rows(starts_of(sampled), items)
    raters = transposed(histories, n_items)[0]
    weights = (damping(sizes) ** 2 / chances**2 / share).astype(np.float32)
    work = starts_of(sampled[raters.indices])[raters.starts]
    scales = damping(counts)

    def closest(block: slice) -> tuple[Array, Array, Array]:
        starts, entries = block_of(raters, block)
        room = int(np.minimum(np.diff(work[block.start : block.stop + 1]), n_items).sum()) + 1
        ends, partners, totals = np.zeros_like(starts), np.empty(room, np.int32), np.empty((room, 2), np.float32)
        arrays = (starts, raters.indices[entries]), (histories.starts, items)
        _count(*arrays, weights, block.start, np.zeros((n_items, 2), np.float32), Ragged(ends, partners, totals))
        ends, best = top_entries(totals[: ends[-1], 0] * scales[partners[: ends[-1]]] ** 2, ends, _PARTNERS)
        return np.diff(ends), partners[best], totals[best]

    found = workers.map(closest, balanced_blocks(work, max(_BLOCK_WORK, 20 * n_items)))
    sizes, partners, totals = joined(found)
    pairs = Rows(starts_of(sizes), partners)
    both = scales[pairs.owners()] * scales[partners]
    excesses = both * totals[:, 0] - rating_scores(pairs, loadings, loadings, workers)
    # James-Stein shrinkage: an excess within about 1.4 standard errors of zero is dropped.
    trust = 1 - 2 * both**2 * totals[:, 1] / np.maximum(excesses**2, 1e-30)
    return Rows(pairs.starts, partners, excesses * trust).where(trust > 0)
