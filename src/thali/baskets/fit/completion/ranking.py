"""Training completion's ranker, on carts that are cut from baskets which neither FLIC nor the counts have seen."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thali.baskets.features.cooccurrence import NEIGHBOURS, merits, rarities_of
from thali.baskets.features.engine import PRIOR, Retrieval
from thali.baskets.record.carts import CART_SIZES, cut_carts
from thali.baskets.record.flic import Flic
from thali.engine.examples import REPEAT, Examples, chances_by_rank
from thali.engine.family import feature_names, feature_values
from thali.engine.ranker import Ranker
from thali.features.content import Content
from thali.features.pairs import counted_at
from thali.features.relations.counting import counter_of
from thali.features.relations.pair_counts import BASKETS, SPLIT, ItemSums, PairCounts
from thali.model.run import Run
from thali.numerics.arrays import Array, joined, single
from thali.numerics.rows import Rows
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks

_HALF_TRUSTED = 4000  # carts, at which half of what the networks learn is kept
_LEAST_CARTS = 1500  # with fewer, the prior does better alone
_WORTHWHILE_CARTS = 3000  # with fewer, the networks pay for their time only if there is content, which the prior lacks
_CARTS_A_BASKET = 6
# The ranker's share of the fit, in items scored: what each pair that FLIC saw pays for, and a cart's fixed cost.
_WORK, _CART_WORK = 2, 15_000
_BLOCK_SCORES = 1 << 19
_SURE = 10  # candidates of a cart that are always examples
_LEVEL = 0.1  # of the labels. At a low one, odds and chances are alike


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Baskets that are among the `counts`, and must have no say in what is validated on them."""

    baskets: Rows
    counts: PairCounts

    def at(self, listed: Rows) -> Array:
        """Return what these baskets added to each listed pair."""
        return counted_at(listed, self._pairs, len(self.counts))

    def taken_from(self, neighbours: Rows) -> tuple[Rows, ItemSums]:
        """A neighbour that only these baskets lifted on to a full list goes too, or it would betray them."""
        counts, rarities = self.counts, rarities_of(self.counts.sums)
        left = replace(neighbours, values=single(neighbours.data - self.at(neighbours)[:, [BASKETS, SPLIT]]))
        left.data[:, 1] = np.maximum(left.data[:, 1], left.data[:, 0] / counts.largest)
        least, is_full = np.zeros(len(left), np.float32), left.sizes == NEIGHBOURS
        least[is_full] = merits(neighbours, rarities)[left.starts[1:][is_full] - 1]
        is_kept = (left.data[:, 0] >= 1) & (merits(left, rarities) >= least.repeat(left.sizes))
        sums = np.subtract(counts.sums, ItemSums.of(self.baskets, len(counts), counts.largest))
        return left.where(is_kept), ItemSums(*np.maximum(sums, 0))

    @cached_property
    def _pairs(self) -> Rows:
        return counter_of(self.baskets, len(self.counts), self.counts.largest).count(slice(0, len(self.counts)))


def fit_ranker(
    flic: Flic, neighbours: Rows, content: Content | None, held_out: HeldOut, epochs: int, run: Run
) -> Ranker:
    """Learn to predict the rest of a basket from a part of it."""
    baskets, n_items = held_out.baskets, len(neighbours)
    affordable = _WORK * epochs * held_out.counts.sums.others.sum() / (n_items + _CART_WORK)
    n_carts = int(min(_CARTS_A_BASKET * len(baskets), affordable))
    if n_carts < (_WORTHWHILE_CARTS if content is None else _LEAST_CARTS):
        return Ranker.linear(PRIOR)
    retrieval, rng = Retrieval(flic, *held_out.taken_from(neighbours), content), generator(run.seed, 7)
    sizes = rng.permutation(np.resize(CART_SIZES, n_carts))
    carts, rests = cut_carts(baskets.take(np.arange(n_carts) % len(baskets)), sizes, rng)

    def examples_of(block: slice) -> Examples:
        some = np.arange(block.start, block.stop)
        return _examples(retrieval, carts.take(some), rests.take(some), generator(run.seed, 8, block.start))

    examples = joined(run.workers.map(examples_of, blocks(n_carts, _BLOCK_SCORES // n_items)))
    if len(examples.sizes) < _LEAST_CARTS // 8:
        return Ranker.linear(PRIOR)
    names, key = feature_names(retrieval.families), key_of(run.seed, 9)
    ranker, _ = Ranker.fit(examples, names, key, run.workers, pointwise=0.0, prior=PRIOR)
    return ranker.shrunk(n_carts / (n_carts + _HALF_TRUSTED))


def _examples(retrieval: Retrieval, carts: Rows, rests: Rows, rng: np.random.Generator) -> Examples:
    """Sample the candidates of the carts that have any of their rest among them."""
    candidates = retrieval.candidates(carts)
    owners, is_wanted = candidates.rows.owners(), np.isin(candidates.rows.keys(), rests.keys())
    chances = np.where(is_wanted, 1, chances_by_rank(owners, candidates.rows.data, _SURE))
    is_useful = np.bincount(owners, is_wanted, len(carts)) > 0
    is_kept = (rng.random(len(owners)) < chances) & is_useful[owners]
    candidates = candidates.where(is_kept)
    return Examples(
        sizes=candidates.rows.sizes[is_useful],
        columns=feature_values(retrieval.families, candidates),
        labels=single(_LEVEL * is_wanted[is_kept, None]),
        weights=single(1 / chances[is_kept]),
        groups=np.full(is_kept.sum(), REPEAT, np.uint8),  # one listwise loss, over all of a cart's rows
        counts=np.ones((is_useful.sum(), 1), np.float32),
    )
