"""What every query of a set model does first and last: ids to positions, and positions to a frame."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from thali.baskets.record.flic import Flic
from thali.baskets.record.sets import SetRecord
from thali.data.ids import Id, Ids, Unknown, Vocabulary
from thali.errors import blaming
from thali.model.base import Model
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection.lists import pick_among
from thali.selection.options import ListArguments, ListOptions


@dataclass(kw_only=True, eq=False)
class SetIds(Model[SetRecord]):
    _record_type: ClassVar[Any] = SetRecord

    @property
    def items_(self) -> tuple[Id, ...]:
        """The ids of the items, in the order of the learned arrays."""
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

    def _context(self, basket: Ids, unknown: Unknown) -> Array:
        """Return the positions of a basket's known items, ascending. It is an error if it has only unknown ones."""
        positions = self._record.items.resolve_set(basket, "item", unknown, "left out of the basket")
        return np.unique(positions[positions >= 0])

    def _options(self, arguments: ListArguments) -> ListOptions:
        return ListOptions.of(self._record.items, self._table(), arguments)

    def _subject(self, item: Id, unknown: Unknown) -> Array:
        """Return the position of the item that a query is about, or none if it is unknown and that is allowed."""
        with blaming("item"):
            position = self._record.items.resolve_one(item, "item", unknown, "answered with a fallback")
        return np.array([position] * (position >= 0), np.int32)

    def _supported(self, shortlist: Rows, options: ListOptions) -> pl.DataFrame:
        """Pick from at most one row of items with positive scores."""
        logs = Rows(shortlist.starts, shortlist.indices, np.log(shortlist.data))
        return self._lists(pick_among(logs, options, self._record.variety), "score")

    def _lists(self, lists: Rows, measure: str, **leading: Any) -> pl.DataFrame:
        """Show lists whose values are the logarithms of a measure."""
        return self._frame(lists.indices, leading, **{measure: np.exp(lists.data, dtype=np.float64)})

    def _frame(self, positions: Array, leading: dict[str, Any] | None = None, **measures: Array) -> pl.DataFrame:
        items = self._record.items
        numbers = {name: values.astype(np.float64, copy=False) for name, values in measures.items()}
        return pl.DataFrame(
            {**(leading or {}), "item": items.decode(positions), **numbers, **items.name_column(positions)}
        )
