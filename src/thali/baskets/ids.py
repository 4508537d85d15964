"""What every query of a set model does first and last: ids to positions, and positions to a frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from thali.baskets.queries.assortment import SetAssortment
from thali.baskets.record.flic import Flic
from thali.baskets.record.sets import SetRecord
from thali.data.ids import Id, Ids, Unknown, Vocabulary, as_list, is_one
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
    def _assortment(self) -> SetAssortment:
        record, table = self._record, self._table()
        known: SetAssortment | None = vars(self).get("_derived")
        if known is None or known.record is not record or known.table is not table:
            known = vars(self)["_derived"] = SetAssortment(record, table)
        return known

    def _context(self, basket: Ids, unknown: Unknown) -> Array:
        """Return the positions of a set's items with sales, ascending. It is an error if it has only others."""
        positions = self._record.items.resolve_set(basket, "item", unknown, "left out of the basket")
        return np.unique(positions[positions >= 0])

    def _cart(self, basket: Ids, unknown: Unknown) -> Array:
        """Like `_context`, with the items that only the table lists."""
        items, ids = self._vocabulary_of(as_list(basket))
        positions = items.resolve_set(ids, "item", unknown, "left out of the basket")
        return np.unique(positions[positions >= 0])

    def _subject(self, item: Id, unknown: Unknown) -> Array:
        """Return the position of the item that a query is about, or none if it is unknown and that is allowed."""
        with blaming("item"):
            items, ids = self._vocabulary_of([item]) if is_one(item) else (self._record.items, [item])
            position = items.resolve_one(ids[0], "item", unknown, "answered with a fallback")
        return np.array([position] * (position >= 0), np.int32)

    def _vocabulary_of(self, ids: list[Any]) -> tuple[Vocabulary, list[Any]]:
        """Choose where to look up some ids. A name means the item with sales, even if a new one has it too."""
        sold = self._record.items
        if self._table() is None or ((positions := sold.encode(ids)) >= 0).all():
            return sold, ids
        spelled = [given if at < 0 else sold.ids[at] for given, at in zip(ids, positions.tolist(), strict=True)]
        return self._assortment.items, spelled

    def _options(self, arguments: ListArguments) -> ListOptions:
        return self._scope(arguments)[0]

    def _scope(self, arguments: ListArguments, *, with_new: bool = False) -> tuple[ListOptions, Vocabulary]:
        """Return the options, and the items that they cover: the new ones too, if they may be listed or are named."""
        record, table = self._record, self._table()
        with_new = with_new or record.lists_new_items
        names_items = any(arguments.get(name) is not None for name in ("candidates", "exclude", "exclude_pairs"))
        if with_new or names_items or isinstance(arguments.get("boost"), Mapping):
            items = self._assortment.items
            if len(items) > len(record.items):
                listed = np.ones(len(items), bool)
                listed[len(record.items) :] = with_new
                return ListOptions.of(items, table, arguments, listed=listed), items
        return ListOptions.of(record.items, table, arguments), record.items

    def _supported(self, shortlist: Rows, options: ListOptions) -> pl.DataFrame:
        """Pick from at most one row of items with positive scores."""
        logs = Rows(shortlist.starts, shortlist.indices, np.log(shortlist.data))
        return self._lists(pick_among(logs, options, self._assortment.variety(options, None)), "score")

    def _lists(self, lists: Rows, measure: str, **leading: Any) -> pl.DataFrame:
        """Show lists whose values are the logarithms of a measure."""
        return self._frame(lists.indices, leading, **{measure: np.exp(lists.data, dtype=np.float64)})

    def _frame(self, positions: Array, leading: dict[str, Any] | None = None, **measures: Array) -> pl.DataFrame:
        items = self._record.items
        if self._record.lists_new_items or positions.max(initial=0) >= len(items):
            items = self._assortment.items
        numbers = {name: values.astype(np.float64, copy=False) for name, values in measures.items()}
        return pl.DataFrame(
            {**(leading or {}), "item": items.decode(positions), **numbers, **items.name_column(positions)}
        )
