"""Fitting the reranker: its counts on the training baskets, and its coefficients on carts cut from held-out ones."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from thali.baskets.fit.corpus import Corpus
from thali.baskets.fit.executors import summed
from thali.baskets.fit.pairs.cooccurrence import best_meetings, count_pairs
from thali.baskets.record.carts import CART_SIZES, cut_carts
from thali.baskets.record.flic import Flic, without_zeros
from thali.baskets.record.reranker import N_FEATURES, Reranker, log_sums
from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.numerics.threads import blocks
from thali.selection.top import top_entries

_NEIGHBOURS = 100
_SHRINKAGE = 10  # baskets added to an item's own, so that one meeting does not make a sure partner
_MOST_CARTS, _FEWEST_CARTS = 1000, 400  # of each size
_SCORES_A_PURCHASE = 4  # carts times items, over the purchases: this keeps to a small share of the fit
_BLOCK_SCORES = 1 << 18
_NEWTON_STEPS = 8
_CLEAR_LEAD = 1.0  # nats
# The coefficients came out near these on five shops. The prior lets each stray a little, and all shrink to 0 together.
USUAL_COEFFICIENTS = np.array([-0.47, -0.46, 0.32, 0.4, -0.32, 0.24, -1.0, 0.31, 0.43, 0.58], np.float32)
_PRIOR_PRECISION = np.linalg.inv(0.25**2 * np.eye(N_FEATURES) + 0.5**2 * np.outer(*[USUAL_COEFFICIENTS] * 2))


class ItemSums(NamedTuple):
    """Sums over each item's baskets, each of which holds k other items."""

    baskets: Array  # of 1
    roots: Array  # of sqrt(k): the weights of all its pairs
    inverse_roots: Array  # of 1 / sqrt(k)
    starts: Array  # of 1 / (k + 1): the chance that it came first


def item_sums(baskets: Rows, n_items: int) -> Array:
    others = baskets.sizes - 1.0
    terms = (np.ones_like(others), np.sqrt(others), others**-0.5, 1 / (others + 1))
    return np.stack([np.bincount(baskets.indices, values.repeat(baskets.sizes), n_items) for values in terms])


@dataclass(frozen=True, eq=False)
class CoPurchases:
    """The counts that a reranker is made from."""

    neighbours: Rows  # the values are sums of pair weights, largest first
    sums: Array  # the fields of ItemSums x items
    alone: Array  # how many baskets hold only that item

    @classmethod
    def of(cls, corpus: Corpus, run: Run) -> Self:
        sums = summed(corpus.executor, item_sums, [(pieces, corpus.n_items) for pieces in corpus.pieces])
        tie_breaks = (1e-4 * np.log1p(ItemSums(*sums).baskets)).astype(np.float32)
        with run.stage("Counting co-purchases"):
            found = best_meetings(corpus.pieces, corpus.n_items, corpus.executor, _pair_weights, _most_met, tie_breaks)
        return cls(found, sums, corpus.census.alone)

    @property
    def counts(self) -> Array:
        """How often each item is bought with others. Among those that never are, sales alone break the tie."""
        counts = ItemSums(*self.sums).baskets
        return without_zeros(counts) * np.where(counts > 0, 1, (1 + self.alone / (1 + self.alone.max())) / 2)

    def without(self, baskets: Rows) -> Self:
        """Take some baskets out. A neighbour that only they lifted on to a full list goes, or it would betray them."""
        rows = self.neighbours
        counts = rows.data - count_pairs(baskets, rows, _pair_weights)
        least, full = np.full(len(rows), 1e-3, np.float32), rows.sizes == _NEIGHBOURS
        least[full] = 0.999 * rows.data[rows.starts[1:][full] - 1]
        neighbours = replace(rows, values=counts).where(counts >= least[rows.owners()])
        return replace(self, neighbours=neighbours, sums=np.maximum(self.sums - item_sums(baskets, len(rows)), 0))

    def reranker(self, coefficients: Array) -> Reranker:
        sums, rows = ItemSums(*self.sums), self.neighbours
        usual = ItemSums(*(self.sums.sum(axis=1) + 1) / (sums.baskets.sum() + 1))  # for one purchase
        totals = (sums.roots + _SHRINKAGE * usual.roots).astype(np.float32)
        counts = self.counts
        leanings = np.log1p(sums.roots / usual.roots) - np.log1p(sums.inverse_roots / usual.inverse_roots)
        firsts = sums.starts + self.alone + counts / counts.sum()
        return Reranker(
            neighbours=replace(rows, values=rows.data / totals.repeat(rows.sizes)),
            shares=(counts / counts.sum()).astype(np.float32),
            size_leanings=leanings.astype(np.float32),
            first_items=np.log(firsts / firsts.sum()).astype(np.float32),
            coefficients=coefficients,
        )


def fit_coefficients(flic: Flic, counts: CoPurchases, held_out: Rows, run: Run) -> Array:
    """Learn to predict the rest of a basket from a part of it. `flic` must not have been trained on `held_out`."""
    n_items, rng = len(flic.utilities), generator(run.seed, 7)
    affordable = int(_SCORES_A_PURCHASE * ItemSums(*counts.sums).baskets.mean())
    n_carts = min(2 * len(held_out), _MOST_CARTS, max(affordable, _FEWEST_CARTS))
    if not n_carts:
        return USUAL_COEFFICIENTS
    reranker = counts.without(held_out).reranker(USUAL_COEFFICIENTS)
    baskets = held_out.take(np.arange(n_carts * len(CART_SIZES)) % len(held_out))
    carts, rests = cut_carts(baskets, rng.permutation(np.repeat(CART_SIZES, n_carts)), rng)

    def examples(block: slice) -> tuple[Array, Array, Array]:
        some, wanted = (rows.take(np.arange(block.start, block.stop)) for rows in (carts, rests))
        items, log_chances, features = reranker.shortlists(flic.gains(some), some)
        targets = np.zeros((len(some), n_items), np.float32)
        targets[wanted.owners(), wanted.indices] = 1 / wanted.sizes[wanted.owners()]
        targets = np.take_along_axis(targets, items, axis=1)
        useful = targets.any(axis=1)
        return log_chances[useful], features[useful], targets[useful]

    parts = run.workers.map(examples, blocks(len(carts), _BLOCK_SCORES // n_items))
    log_chances, features, targets = map(np.concatenate, zip(*parts, strict=True))
    # Carts cut from one basket are not independent, so together they count as at most two.
    return softmax_regression(log_chances, features, targets * min(2 * len(held_out) / len(carts), 1))


def softmax_regression(offsets: Array, features: Array, targets: Array) -> Array:
    """Return the posterior mode of w, where each row's targets are drawn by softmax(offsets + features @ w).

    Return zeros if the offsets alone explain the targets clearly better, since w could then only add noise.
    """
    masses, flat = targets.sum(axis=1, keepdims=True), features.reshape(-1, N_FEATURES)

    def loss_and_chances(coefficients: Array) -> tuple[float, Array]:
        logs = offsets + (flat @ coefficients).reshape(offsets.shape)
        logs -= log_sums(logs)
        apart = coefficients - USUAL_COEFFICIENTS
        return apart @ _PRIOR_PRECISION @ apart / 2 - (targets * logs).sum(dtype=np.float64), np.exp(logs)

    best = USUAL_COEFFICIENTS
    loss, chances = loss_and_chances(best)
    for _ in range(_NEWTON_STEPS):
        slope = flat.T @ (masses * chances - targets).ravel() + _PRIOR_PRECISION @ (best - USUAL_COEFFICIENTS)
        spread = (features - chances[:, None] @ features) * np.sqrt(masses * chances)[..., None]
        spread = spread.reshape(flat.shape)
        precision = spread.T @ spread + _PRIOR_PRECISION
        step = np.linalg.solve(precision, slope).astype(np.float32)
        while (promised := slope @ step) > 0.01 and (tried := loss_and_chances(best - step))[0] >= loss:
            step /= 2
        if not promised > 0.01:
            break
        best, (loss, chances) = best - step, tried
    # Laplace's approximation of the marginal likelihood.
    evidence = -loss - (np.linalg.slogdet(precision)[1] - np.linalg.slogdet(_PRIOR_PRECISION)[1]) / 2
    return best * np.float32(evidence + _CLEAR_LEAD > (targets * (offsets - log_sums(offsets))).sum())


def _pair_weights(baskets: Rows) -> Array:
    return ((baskets.sizes - 1.0) ** -0.5).astype(np.float32)


def _most_met(tie_breaks: Array, _: slice, pairs: Rows) -> Rows:
    starts, best = top_entries(pairs.data * (1 + tie_breaks[pairs.indices]), pairs.starts, _NEIGHBOURS)
    return Rows(starts, pairs.indices[best], pairs.data[best])
