"""Items that only the item table lists. Each borrows from the sold items that are most like it on paper."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.events.queries.evidence.directions import directions
from thali.events.record.columns import ITEM_COLUMNS
from thali.events.record.evidence import Snapshot
from thali.events.record.fitted import EventRecord
from thali.learning.likeness.catalogue import PaperLikeness, with_table_items
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection.variety import Variety

_DONORS = 6


@dataclass(frozen=True, eq=False)
class Assortment:
    """The log's items in their places, then the unsold ones. What they borrow is worked out when first needed."""

    items: Vocabulary
    table: SideTable | None
    evidence: Snapshot
    sold_variety: Variety

    @classmethod
    def of(cls, record: EventRecord, table: SideTable | None) -> "Assortment":
        if (known := _known.get(record)) is None:
            known = _known[record] = cls(with_table_items(record.items, table), table, record.evidence, record.variety)
        return known

    @property
    def n_sold(self) -> int:
        return self.evidence.n_items

    @cached_property
    def is_sold(self) -> Array | None:
        return None if len(self.items) == self.n_sold else np.arange(len(self.items)) < self.n_sold

    @cached_property
    def variety(self) -> Variety:
        return self.sold_variety if self.is_sold is None else self.sold_variety.extended(len(self.items))

    @cached_property
    def _likeness(self) -> PaperLikeness:
        people = self.evidence.activity.columns[:, ITEM_COLUMNS.index("people")]
        return PaperLikeness.learn(self.items, self.table, directions(self.evidence), people)

    @cached_property
    def _all_donors(self) -> Rows:
        return self._likeness.donors(np.arange(self.n_sold, len(self.items)), _DONORS)

    def donors(self, unsold: Array) -> Rows:
        """Return each unsold item's donors, best first, with weights that add up to 1. It may have none."""
        if len(unsold) > 500:
            return self._all_donors.take(unsold - self.n_sold)
        return self._likeness.donors(unsold, _DONORS)

    def loans(self, unsold: Array) -> Rows:
        """Return the donors with weights for their chances: they lean to best sellers, so these add up to less."""
        donors = self.donors(unsold)
        theirs = donors.matrix(self.n_sold, donors.data) @ self.evidence.activity.popularity
        scales = np.minimum(self._expected_popularity[unsold] / np.maximum(theirs, 1e-20), 1)
        return Rows(donors.starts, donors.indices, donors.data * scales.repeat(donors.sizes))

    @cached_property
    def _expected_popularity(self) -> Array:
        return self._likeness.expected_sales(self.evidence.activity.popularity)

    def stand_ins(self, positions: Array) -> Array:
        """Put each unsold item's first donor in its place, or -1."""
        if (is_unsold := positions >= self.n_sold).any():
            donors, positions = self.donors(positions[is_unsold]), positions.copy()
            positions[is_unsold] = np.where(donors.sizes > 0, np.append(donors.indices, 0)[donors.starts[:-1]], -1)
        return positions


_known: WeakKeyDictionary[EventRecord, Assortment] = WeakKeyDictionary()
