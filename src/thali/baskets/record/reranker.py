"""The second stage of `BasketModel`'s completion: FLIC's likeliest items, reranked with co-purchase counts.

FLIC is trained on whole baskets, and has no term for most of a rare item's partners. The reranker adds both the counts
and the cart's size. It shares out FLIC's probability of the shortlist anew, and leaves every other item's as it is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thali.baskets.record._gains import add_pair_gains, gather_neighbours
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.rows import Ragged, Rows
from thali.selection.top import top_n

N_FEATURES = 10
_SHORTLIST = 48
_LEAST_LOG_CHANCE = -25  # as a feature
_IN_CART = -1e4  # the log chance of a cart's own items: finite, since a cart may hold every item


class Shortlists(NamedTuple):
    items: Array  # carts x places
    log_chances: Array  # FLIC's
    features: Array  # carts x places x features


@dataclass(frozen=True, eq=False)
class Reranker:
    """All but `first_items` is counted in baskets of two or more items."""

    neighbours: Rows  # each item's most frequent partners, with the share of its co-purchases that each makes up
    shares: Array  # each item's share of all purchases
    size_leanings: Array  # the log of the typical size of an item's baskets, less that of all items'
    first_items: Array  # the log chance that a basket starts with each item
    coefficients: Array  # of the features

    def rerank(self, gains: Array, carts: Rows) -> None:
        """Turn FLIC's gains (carts x items) into log probabilities, in place."""
        items, log_chances, features = self.shortlists(gains, carts)
        logits = log_chances + features @ self.coefficients
        gains[np.arange(len(carts))[:, None], items] = logits + (log_sums(log_chances) - log_sums(logits))
        gains[carts.sizes == 0] = self.first_items

    def shortlists(self, gains: Array, carts: Rows) -> Shortlists:
        """Take the items that FLIC and the counts together find likeliest. Normalises `gains` in place."""
        own, sizes = (carts.owners(), carts.indices), np.maximum(carts.sizes, 1).astype(np.float32)
        neighbours, width = Ragged.of(self.neighbours), min(_SHORTLIST, gains.shape[1])
        gains[own] = -np.inf
        gains -= gains.max(axis=1, keepdims=True, initial=np.finfo(np.float32).min)
        gains[own] = _IN_CART
        chances = np.exp(gains)
        totals = np.maximum(chances.sum(axis=1), 1)
        gains -= np.log(totals)[:, None]
        add_pair_gains(neighbours, carts.starts, carts.indices, totals / sizes, chances)
        chances[own] = -1
        items = top_n(chances, width).indices.reshape(len(carts), width)
        log_chances = gains[np.arange(len(carts))[:, None], items]

        summed, strongest = gather_neighbours(neighbours, carts.starts, carts.indices, items)
        shares, leanings, smallness = self.shares[items], self.size_leanings[items], 1 / sizes[:, None]
        cart_leanings = np.bincount(own[0], self.size_leanings[carts.indices], len(carts))[:, None] * smallness
        features = np.empty((*items.shape, N_FEATURES), np.float32)
        features[..., 0] = np.maximum(log_chances, _LEAST_LOG_CHANCE)
        features[..., 1] = np.log(shares)
        features[..., 2] = leanings
        features[..., 3] = np.log(summed * smallness + shares / 2)
        features[..., 4:8] = features[..., :4] * smallness[..., None]
        features[..., 8] = np.log(strongest + shares / 2)
        features[..., 9] = leanings * cart_leanings
        return Shortlists(items, log_chances, features)

    def check(self, n_items: int) -> None:
        self.neighbours.check("neighbours", n_items, n_items, np.float32)
        for values in (self.shares, self.size_leanings, self.first_items):
            expect_array(values, "reranker", np.float32, (n_items,))
        expect_array(self.coefficients, "reranker", np.float32, (N_FEATURES,))
        expect(self.shares.min() > 1e-30 and self.neighbours.data.min(initial=0) >= 0, "reranker")
        for values in (self.neighbours.data, self.shares, self.size_leanings, self.first_items, self.coefficients):
            expect(np.abs(values).max(initial=0) < 100, "reranker")


def log_sums(logs: Array) -> Array:
    """Return the log of each row's sum of exponentials, as a column."""
    peaks = logs.max(axis=1, keepdims=True)
    return peaks + np.log(np.exp(logs - peaks).sum(axis=1, keepdims=True))
