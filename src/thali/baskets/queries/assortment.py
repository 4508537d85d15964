"""A model's items with those that only its item table lists, which borrow from the items with sales most like them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thali.baskets.record.pair_counts import Standing
from thali.baskets.record.sets import SetRecord
from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.learning.likeness.catalogue import PaperLikeness, with_table_items
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.rows import Rows
from thali.selection.options import ListOptions
from thali.selection.variety import Variety

_FEW = 500  # for more new items than this, the donors of all are found, and kept


class Loans(NamedTuple):
    """What the new items borrow. Only those that a query needs have donors."""

    donors: Rows  # a row for each new item, with weights that add up to 1
    scales: Array  # float32: each one's expected sales over its donors' or, if it has none, over all sales

    def average(self, values: Array) -> Array:
        """Turn columns for the items with sales into columns for the new ones."""
        return (self.donors.matrix(values.shape[-1], self.donors.data) @ values.T).T

    def stand_ins(self, items: Array, n_sold: int) -> Array:
        """Replace each new item by its first donor, or by -1 if it has none."""
        firsts = np.where(self.donors.sizes > 0, np.append(self.donors.indices, -1)[self.donors.starts[:-1]], -1)
        return np.append(np.arange(n_sold), firsts)[items].astype(np.int32)


@dataclass(frozen=True, eq=False)
class SetAssortment:
    """All is derived on first use, so a model that never meets a new item pays nothing, and nor does `with_items`."""

    record: SetRecord
    table: SideTable | None

    @property
    def n_sold(self) -> int:
        return len(self.record.items)

    @cached_property
    def items(self) -> Vocabulary:
        """The items with sales, in their places, then the new ones."""
        return with_table_items(self.record.items, self.table)

    @cached_property
    def likeness(self) -> PaperLikeness:
        relations = self.record.relations
        contexts = relations.company.matrix(self.n_sold, relations.company.data)
        return PaperLikeness.learn(self.items, self.table, contexts, relations.counts)

    @cached_property
    def sales(self) -> Array:
        """Each item's recent sales or, if it is new, those to expect."""
        recent = self.record.recent_counts
        return np.append(recent, self.likeness.expected_sales(recent)[self.n_sold :])

    @cached_property
    def standing(self) -> Standing:
        return Standing.of(self.record.relations.counts, self.record.recent_counts)

    def loans(self, options: ListOptions, *asked: Array) -> Loans | None:
        """Return what a query needs for the new items that it may list or asks about, or None if there are none."""
        needed = [positions[positions >= self.n_sold] for positions in asked]
        if options.allowed is not None:
            needed.append(np.flatnonzero(options.allowed[self.n_sold :]) + self.n_sold)
        if not (count := sum(map(len, needed))):
            return None
        return self._all_loans if count > _FEW else self._loans(np.unique(np.concatenate(needed)))

    def variety(self, options: ListOptions, loans: Loans | None) -> Variety:
        """Return the diversity dial's likeness for the items that `options` cover. A new one is like its donor."""
        variety = self.record.variety
        if options.allowed is None or len(options.allowed) == self.n_sold:
            return variety
        if loans is None or not options.diversity:
            return self._wide_variety
        sources = loans.stand_ins(np.arange(len(self.items)), self.n_sold)
        sources[sources < 0] = self.n_sold
        return Variety(self._wide_variety.vectors[sources], self._wide_variety.categories.take(sources))

    def _loans(self, new: Array) -> Loans:
        counts, found = self.record.relations.counts, self.likeness.donors(new)
        sizes = np.zeros(len(self.items) - self.n_sold, np.int64)
        sizes[new - self.n_sold] = found.sizes
        donors, sales = replace(found, starts=starts_of(sizes)), self.sales[self.n_sold :]
        donors_sales = np.where(sizes > 0, donors.matrix(self.n_sold, donors.data) @ counts, counts.sum())
        return Loans(donors, single(sales / donors_sales))

    @cached_property
    def _all_loans(self) -> Loans:
        return self._loans(np.arange(self.n_sold, len(self.items)))

    @cached_property
    def _wide_variety(self) -> Variety:
        return self.record.variety.extended(len(self.items))


def widened(scores: Array, n_items: int) -> Array:
    """Add columns of -inf for the new items, up to `n_items`."""
    if scores.shape[1] >= n_items:
        return scores
    return np.concatenate([scores, np.full((len(scores), n_items - scores.shape[1]), -np.inf, np.float32)], axis=1)
