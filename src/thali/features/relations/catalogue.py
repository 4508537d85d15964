"""A model's items, then those that only its item table lists: their ids, list options and content."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from thali.data.ids import Id, Unknown, Vocabulary, is_one
from thali.data.items import SideTable
from thali.errors import blaming, warn
from thali.features.fields import Field
from thali.features.item_content import ItemContent
from thali.features.relations.cold import WARM, Borrowing, ColdStart
from thali.features.relations.counts import BasketCounts
from thali.features.relations.kinds import find_kinds
from thali.features.table_items import with_table_items
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.selection.lists import pick_among
from thali.selection.options import ListArguments, ListOptions
from thali.selection.variety import Variety

_FEW = 500  # for more cold items than this, the neighbours of all are found, and kept


@dataclass(frozen=True, eq=False)
class Catalogue:
    """All is derived on first use, so a model that never meets a cold item pays nothing, and nor does `with_items`."""

    sold: Vocabulary
    table: SideTable | None
    counts: BasketCounts
    sold_variety: Variety
    lists_new_items: bool = False

    @property
    def n_sold(self) -> int:
        return len(self.sold)

    @property
    def is_described(self) -> bool:
        return self.table is not None or self.sold.names is not None

    @cached_property
    def items(self) -> Vocabulary:
        """The items with sales, in their places, then the new ones."""
        return with_table_items(self.sold, self.table)

    @cached_property
    def cold(self) -> ColdStart:
        counts, more = self.counts.pairs.counts, (0, len(self.items) - self.n_sold)
        content = ItemContent.learn(self.items, self.table, self._behaviour, counts) if self.is_described else None
        return ColdStart(content, np.pad(single(counts), more), np.pad(self.counts.recent, more))

    @cached_property
    def kinds(self) -> list[Field]:
        """The column that says what kind of thing an item is, if any does, then wider ones."""
        content = self.cold.content
        return find_kinds(content.fields, self._behaviour, self.counts.pairs.counts) if content else []

    @cached_property
    def sales(self) -> Array:
        """Each item's recent sales or, if it is new, those to expect."""
        return np.append(self.counts.recent, self.cold.expected[self.n_sold :])

    def vocabulary_of(self, ids: list[Any]) -> tuple[Vocabulary, list[Any]]:
        """Choose where to look up some ids. A name means the item with sales, even if a new one has it too."""
        sold = self.sold
        if self.table is None or ((positions := sold.encode(ids)) >= 0).all():
            return sold, ids
        spelled = [given if at < 0 else sold.ids[at] for given, at in zip(ids, positions.tolist(), strict=True)]
        return self.items, spelled

    def subject(self, item: Id, unknown: Unknown) -> Array:
        """Return the position of the item that a query is about, or none if it is unknown and that is allowed."""
        with blaming("item"):
            items, ids = self.vocabulary_of([item]) if is_one(item) else (self.sold, [item])
            position = items.resolve_one(ids[0], "item", unknown, "answered with a fallback")
        return np.array([position] * (position >= 0), np.int32)

    def scope(self, arguments: ListArguments, *, with_new: bool = False) -> tuple[ListOptions, Vocabulary]:
        """Return the options, and the items that they cover: the new ones too, if they may be listed or are named."""
        with_new = with_new or self.lists_new_items
        names_items = any(arguments.get(name) is not None for name in ("candidates", "exclude", "exclude_pairs"))
        may_name = names_items or not isinstance(arguments.get("boost"), str | None)
        if (with_new or may_name) and len(self.items) > self.n_sold:
            listed = np.ones(len(self.items), bool)
            listed[self.n_sold :] = with_new
            return ListOptions.of(self.items, self.table, arguments, listed=listed), self.items
        return ListOptions.of(self.sold, self.table, arguments), self.sold

    def is_cold(self, items: Array) -> Array:
        rare = (self.counts.pairs.counts.take(items, mode="clip") < WARM) & self.is_described
        return rare | (items >= self.n_sold)

    def borrowing(self, asked: Array, options: ListOptions | None = None) -> Borrowing | None:
        """Return what the cold ones of `asked` borrow, and the new items that `options` allow, if there are any."""
        needed = asked[self.is_cold(asked)]
        if options is not None and options.allowed is not None:
            needed = np.append(needed, np.flatnonzero(options.allowed[self.n_sold :]) + self.n_sold)
        if not len(needed):
            return None
        return self.all_borrowing if len(needed) > _FEW else self.cold.borrowing(np.unique(needed))

    @cached_property
    def all_borrowing(self) -> Borrowing | None:
        cold = np.flatnonzero(self.is_cold(np.arange(len(self.items))))
        return self.cold.borrowing(cold) if len(cold) else None

    def sources(self, subject: int, borrowing: Borrowing | None, *, warns: bool = False) -> Rows:
        """Return one row of the items whose sales speak for `subject`, with weights: itself and its neighbours."""
        own = np.array([subject] if subject < self.n_sold else [], np.int32)
        if borrowing is None:
            return Rows.one(own, np.ones(1, np.float32))
        found, share = borrowing.neighbours.take(np.array([subject])), borrowing.shares[subject]
        if warns and not len(own) + len(found.indices):
            label = self.items.label(subject)
            warn(f"{label} has no sales, and nothing in the table shows which items with sales it is like.")
        return Rows.one(np.append(own, found.indices), single(np.append([1 - share] * len(own), share * found.data)))

    def variety(self, options: ListOptions, borrowing: Borrowing | None = None) -> Variety:
        """Return the diversity dial's similarity for the items that `options` cover. New ones take a neighbour's."""
        if options.allowed is None or len(options.allowed) == self.n_sold:
            return self.sold_variety
        if borrowing is None or not options.diversity:
            return self._wide_variety
        sources = borrowing.stand_ins(np.arange(len(self.items)), self.n_sold)
        sources[sources < 0] = self.n_sold
        return Variety(self._wide_variety.vectors[sources], self._wide_variety.categories.take(sources))

    def supported(self, found: Rows, options: ListOptions) -> pl.DataFrame:
        """Pick from at most one row of items with positive scores."""
        picked = pick_among(Rows(found.starts, found.indices, np.log(found.data)), options, self.variety(options))
        return self.frame(picked.indices, score=np.exp(picked.data, dtype=np.float64))

    def frame(self, positions: Array, leading: dict[str, Any] | None = None, **measures: Array) -> pl.DataFrame:
        items = self.items if self.lists_new_items or positions.max(initial=0) >= self.n_sold else self.sold
        numbers = {name: values.astype(np.float64, copy=False) for name, values in measures.items()}
        return pl.DataFrame(
            {**(leading or {}), "item": items.decode(positions), **numbers, **items.name_column(positions)}
        )

    @property
    def _behaviour(self) -> Any:
        contexts = self.counts.relations.contexts
        return contexts.matrix(self.n_sold, contexts.data)

    @cached_property
    def _wide_variety(self) -> Variety:
        return self.sold_variety.extended(len(self.items))
