"""Cold items: those with few baskets or none borrow from their content neighbours, less as their own sales grow."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thali.features._content import PROFILES
from thali.features.item_content import Index, ItemContent
from thali.features.pairs import best_pairs
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks

WARM = 4  # baskets, from which an item borrows nothing
_HALF_OWN = 2  # baskets, at which its own count as much as its neighbours'
_FOUND, _NEIGHBOURS = 96, 16
_SALES_POWER = 0.5  # a neighbour's weight is the odds that it behaves alike, times its sales to this power


class Borrowing(NamedTuple):
    """What cold items borrow. Only those that a query needs have neighbours."""

    neighbours: Rows  # for every item, best first, with weights that add up to 1
    shares: Array  # float32: how much of each item's behaviour is borrowed
    scales: Array  # float32: each item's expected sales over its neighbours' or, if it has none, over all sales

    def average(self, values: Array) -> Array:
        """Turn columns for the items with sales into every item's mean over its neighbours."""
        return (self.neighbours.matrix(values.shape[-1], self.neighbours.data) @ values.T).T

    def stand_ins(self, items: Array, n_sold: int) -> Array:
        """Replace each item that has no sales by its first neighbour, or by -1."""
        rows = self.neighbours.take(items)
        firsts = np.where(rows.sizes > 0, np.append(rows.indices, -1)[rows.starts[:-1]], -1)
        return np.where(items < n_sold, items, firsts).astype(np.int32)


@dataclass(frozen=True, eq=False)
class ColdStart:
    content: ItemContent | None
    counts: Array  # every item's baskets
    recent: Array  # and its recent sales

    def log_odds(self, subjects: Array, others: Rows) -> Array:
        """Return what content adds to the log-odds that each of `others` behaves like the subject of its row."""
        if (content := self.content) is None:
            return np.zeros(len(others.indices), np.float32)
        sources = Rows(np.arange(len(subjects) + 1), subjects.astype(np.int32), np.ones((len(subjects), PROFILES), "f"))
        weights = single([field.weight for field in content.compared])
        odds = np.einsum("ij,j->i", content.matches(sources, others)[:, :, 0], weights)
        for field in content.fields:
            if field.kind in ("number", "date"):
                odds += field.weight * field.matches(subjects.repeat(others.sizes), others.indices)
        return odds

    @cached_property
    def expected(self) -> Array:
        """Guess each item's recent sales from all that are like it, since its neighbours lean to best sellers."""
        is_sold = self.counts > 0
        mean = self.recent[is_sold].mean() if is_sold.any() else 1.0
        if self.content is None or not self.content.compared:
            return np.full(len(is_sold), mean, np.float32)
        return single(np.maximum(mean + self.content.borrowed(self.recent[:, None] - mean, is_sold)[:, 0], mean / 20))

    def borrowing(self, items: Array) -> Borrowing:
        """Find the neighbours of some cold items, which ascend."""
        found = Rows.stacked([self._neighbours(items[block]) for block in blocks(len(items), 1024)])
        sizes, shares, scales = np.zeros(len(self.counts), np.int64), *np.zeros((2, len(self.counts)), np.float32)
        sizes[items], own = found.sizes, self.counts[items]
        shares[items] = np.where((found.sizes > 0) | (own == 0), 1 / (1 + (own / _HALF_OWN) ** 2), 0)
        theirs = np.bincount(found.owners(), found.data * self.counts[found.indices], len(items))
        scales[items] = self.expected[items] / np.where(found.sizes > 0, theirs, max(self.counts.sum(), 1))
        return Borrowing(Rows(starts_of(sizes), found.indices, found.data), shares, scales)

    def _neighbours(self, items: Array) -> Rows:
        if self.content is None or not self.content.compared:
            return Rows.empty(len(items), np.float32)
        sources = Rows(np.arange(len(items) + 1), items.astype(np.int32), np.ones(len(items), np.float32))
        found = self.content.nearest(sources, self._index, _FOUND)
        found = found.where((self.counts[found.indices] >= WARM) | (self.counts[items] == 0).repeat(found.sizes))
        logs = single(self.log_odds(items, found) + _SALES_POWER * np.log(self.counts[found.indices]))
        best = best_pairs(Rows(found.starts, found.indices, logs), logs, _NEIGHBOURS)
        owners = best.owners()
        weights = np.exp(best.data - best.data[best.starts[owners]])
        return Rows(best.starts, best.indices, single(weights / np.bincount(owners, weights)[owners]))

    @cached_property
    def _index(self) -> Index:
        assert self.content is not None
        return self.content.index(np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts)])
