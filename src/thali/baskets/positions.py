"""What every query of a set model does first: ids to positions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from thali.baskets.queries.completion import Completer
from thali.baskets.record.flic import Flic
from thali.baskets.record.sets import SetRecord
from thali.data.ids import Id, Ids, Unknown, Vocabulary, as_list
from thali.features.relations.catalogue import Catalogue
from thali.model.base import Model
from thali.numerics.arrays import Array


@dataclass(kw_only=True, eq=False)
class SetPositions(Model[SetRecord]):
    _record_type: ClassVar[Any] = SetRecord

    @property
    def items_(self) -> tuple[Id, ...]:
        """The ids of the items with sales, in the order of the learned arrays."""
        return self._record.items.ids

    @property
    def _ids(self) -> dict[str, Vocabulary]:
        return {"items": self._record.items}

    @property
    def _flic(self) -> Flic:
        """The distribution of a model that is known to be a FLIC."""
        distribution = self._record.distribution
        assert isinstance(distribution, Flic)
        return distribution

    @property
    def _completer(self) -> Completer:
        return self._derived[2]

    @property
    def _catalogue(self) -> Catalogue:
        return self._derived[1]

    @property
    def _derived(self) -> tuple[SetRecord, Catalogue, Completer]:
        record, table = self._record, self._table()
        known: tuple[SetRecord, Catalogue, Completer] | None = vars(self).get("_kept")
        if known is None or known[0] is not record or known[1].table is not table:
            catalogue = Catalogue(record.items, table, record.counts, record.variety, record.lists_new_items)
            known = vars(self)["_kept"] = (record, catalogue, Completer.of(record))
        return known

    def _context(self, basket: Ids, unknown: Unknown) -> Array:
        """Return the positions of a set's items with sales, ascending. It is an error if it has only others."""
        positions = self._record.items.resolve_set(basket, "item", unknown, "left out of the basket")
        return np.unique(positions[positions >= 0])

    def _cart(self, basket: Ids, unknown: Unknown) -> Array:
        """Like `_context`, with the items that only the table lists."""
        items, ids = self._catalogue.vocabulary_of(as_list(basket))
        positions = items.resolve_set(ids, "item", unknown, "left out of the basket")
        return np.unique(positions[positions >= 0])
