"""Completion and its explanation, on positions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.baskets.features.engine import Retrieval
from thali.baskets.record.sets import Distribution, SetRecord
from thali.engine.pipeline import Engine
from thali.engine.ranker import Ranker
from thali.features.relations.catalogue import Catalogue
from thali.features.relations.cold import Borrowing
from thali.numerics.arrays import Array, single
from thali.numerics.cancellation import stop_if_cancelled
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.batches import in_batches
from thali.selection.lists import pick
from thali.selection.options import ListOptions
from thali.selection.variety import Variety

_BLOCK_SCORES = 1 << 20
_TREND_POWER = 0.4
_MOST_TURNS = 12  # content neighbours that stand in for a cold item in a cart
_MOST_BORROWED = 0.95  # the rest goes to the cart as it is, which gives a lone neighbour a chance too
_SMALL_CART = 3  # in a larger one, an item with few sales borrows nothing: the others say enough
_LEAST_CHANCE = np.float32(1e-30)


@dataclass(frozen=True, eq=False)
class Completer:
    """Gives every item with sales its probability of being the next one added to a cart."""

    distribution: Distribution
    retrieval: Retrieval | None = None
    ranker: Ranker | None = None
    trends: Array | None = None  # each item's factor for what sells now

    @classmethod
    def of(cls, record: SetRecord) -> Self:
        if (stage := record.completion) is None:
            return cls(record.distribution)
        counts = record.counts
        trends = None if counts.trend is None else single(((counts.recent + 3) / (counts.sales + 3)) ** _TREND_POWER)
        retrieval = Retrieval(record.distribution, stage.neighbours, counts.pairs.sums, stage.content)
        return cls(record.distribution, retrieval, stage.ranker, trends)

    def log_chances(self, carts: Rows) -> Array:
        """Return carts x items, with -inf for a cart's own."""
        if self.retrieval is None:
            logs = self.distribution.gains(carts)
            logs[carts.owners(), carts.indices] = -np.inf
            logs -= logs.max(axis=1, keepdims=True, initial=np.finfo(np.float32).min)  # a cart may hold every item
            logs -= np.log(np.maximum(np.exp(logs).sum(axis=1, keepdims=True), 1))
            return logs
        logs = self.chances(carts)
        np.log(np.maximum(logs, _LEAST_CHANCE, out=logs), out=logs)
        logs[carts.owners(), carts.indices] = -np.inf
        return logs

    def chances(self, carts: Rows, *, opening: bool = True) -> Array:
        """An empty cart gets the likeliest first items if it is `opening` a basket, else those that join others."""
        if self.retrieval is None or self.ranker is None:
            return np.exp(self.log_chances(carts))
        candidates = self.retrieval.candidates(carts)
        chances, owners = candidates.requests.chances, candidates.rows.owners()
        # The ranker shares out the candidates' probability anew. Every other item keeps that of the first stage.
        odds = np.exp(Engine(self.retrieval.families, self.ranker).log_odds(candidates).clip(-80, 80), dtype=np.float64)
        masses = np.bincount(owners, chances[owners, candidates.items])
        chances[owners, candidates.items] = odds * masses[owners] / np.bincount(owners, odds)[owners]
        popularity = self.retrieval.popularity
        chances[carts.sizes == 0] = popularity.firsts if opening else popularity.shares
        if self.trends is not None:
            chances *= self.trends
        chances /= np.maximum(chances.sum(axis=1, keepdims=True), _LEAST_CHANCE)
        return chances


def complete(
    carts: Rows,
    options: ListOptions,
    completer: Completer,
    catalogue: Catalogue,
    n_jobs: int | None = 1,
    cluster: str | None = None,
) -> Rows:
    """Return each cart's list. The values are log probabilities, which the options do not change."""
    # Where new items are on sale, they all take their share of the probability, whichever of them may be listed.
    if catalogue.lists_new_items:
        borrowing = catalogue.all_borrowing
    else:
        borrowing = catalogue.borrowing(carts.indices[_may_borrow(carts, catalogue.n_sold)], options)
    variety = catalogue.variety(options, borrowing)
    shared = (completer, variety, catalogue.n_sold, borrowing, catalogue.lists_new_items)
    size = max(_BLOCK_SCORES // len(variety.vectors), 1)
    return in_batches(_complete_block, carts, options, *shared, size=size, n_jobs=n_jobs, cluster=cluster)


def _may_borrow(carts: Rows, n_sold: int) -> Array:
    return (carts.indices >= n_sold) | (carts.sizes <= _SMALL_CART).repeat(carts.sizes)


def _complete_block(
    carts: Rows,
    options: ListOptions,
    completer: Completer,
    variety: Variety,
    n_sold: int,
    borrowing: Borrowing | None,
    on_sale: bool,
) -> Rows:
    if borrowing is None:
        return pick(fitted_to(completer.log_chances(carts), variety), options, variety)
    sold = carts.where(carts.indices < n_sold)
    chances = completer.chances(sold)
    if (is_all_new := (sold.sizes == 0) & (carts.sizes > 0)).any():
        chances[is_all_new] = completer.chances(Rows.empty(1), opening=False)
    cold = carts.where(_may_borrow(carts, n_sold) & (borrowing.neighbours.sizes[carts.indices] > 0))
    for row in np.flatnonzero(cold.sizes).tolist():
        share = _MOST_BORROWED * borrowing.shares[cold[row]].max()
        borrowed = _borrowed(completer, np.setdiff1d(sold[row], cold[row]), borrowing.neighbours.take(cold[row]))
        chances[row] += share * (borrowed - chances[row])
    if len(variety.vectors) > n_sold or on_sale:
        guessed = borrowing.scales * np.where(borrowing.neighbours.sizes, borrowing.average(chances), 1)
        if on_sale:  # so one sale does not undo what an item had by its content
            chances += borrowing.shares[:n_sold] * np.maximum(guessed[:, :n_sold] - chances, 0)
        chances = np.hstack([chances, guessed[:, n_sold:]])
    chances = np.maximum(chances, _LEAST_CHANCE)
    held = carts.where(carts.indices < chances.shape[1])
    chances[held.owners(), held.indices] = 0
    totals = chances[:, : None if on_sale else n_sold].sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        return pick(np.log(chances / np.where(totals > 0, totals, 1)).clip(max=0), options, variety)


def _borrowed(completer: Completer, warm: Array, neighbours: Rows) -> Array:
    """Average the chances with the cold items replaced by their first neighbours, their second, and so on."""
    turns = np.arange(min(neighbours.sizes.max(), _MOST_TURNS))[:, None]
    entries = neighbours.starts[:-1] + turns % neighbours.sizes
    carts = Rows.stacked([Rows.one(np.union1d(warm, stand_ins)) for stand_ins in neighbours.indices[entries]])
    weights = neighbours.data[entries].sum(axis=1)
    return np.einsum("i,ij->j", weights / weights.sum(), completer.chances(carts))


def log_lifts(completer: Completer, sales: Array, cart: Array, item: int) -> Array:
    """Return how much likelier each item of a cart, were it alone there, makes `item` (as a logarithm).

    The yardstick is the item's chance in an empty cart or its share of all purchases, whichever is larger.
    """
    yardsticks = []
    for scores in (completer.log_chances(Rows.empty(1))[0], np.log(sales)):
        weights = np.exp(scores - scores.max(), dtype=np.float64)
        yardsticks.append(scores[item] - scores.max() - np.log(np.maximum(weights.sum() - weights[cart], 1e-300)))
    lifts = -np.maximum(*yardsticks)
    for block in blocks(len(cart), _BLOCK_SCORES // len(sales)):
        stop_if_cancelled()
        lifts[block] += completer.log_chances(Rows(np.arange(block.stop - block.start + 1), cart[block]))[:, item]
    return lifts.astype(np.float32)


def fitted_to(scores: Array, variety: Variety) -> Array:
    """Cut the columns, or add some of -inf, to match the items that a list covers."""
    missing = len(variety.vectors) - scores.shape[1]
    if missing <= 0:
        return scores[:, : len(variety.vectors)]
    return np.concatenate([scores, np.full((len(scores), missing), -np.inf, np.float32)], axis=1)
