"""A side table as it was given, with its labels and units. A model keeps that of the items it lists."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.rows import Rows

ColumnKind: TypeAlias = Literal["text", "number", "date"]


@dataclass(frozen=True, eq=False)
class SideColumn:
    """Each id's cell, as positions among the column's distinct values: none if it is blank, several for tags."""

    label: str
    kind: ColumnKind
    cells: Rows
    texts: tuple[str, ...]  # the values of a text column
    numbers: Array  # those of the others: float64, ascending. Yes and no are 1 and 0; a date is seconds since 1970

    @property
    def n_values(self) -> int:
        return len(self.texts) + len(self.numbers)

    @cached_property
    def codes(self) -> Array:
        """The position of each id's first value, or `n_values` where it has none."""
        firsts = np.append(self.cells.indices, 0)[self.cells.starts[:-1]]
        return np.where(self.cells.sizes > 0, firsts, self.n_values).astype(np.intp)

    @cached_property
    def further_tags(self) -> tuple[Array, Array]:
        """The ids and values of every tag that is not its cell's first."""
        rest = self.cells.where(self.cells.places() > 0)
        return rest.owners().astype(np.intp), rest.indices.astype(np.intp)

    @cached_property
    def positions_of_text(self) -> dict[str, list[int]]:
        """The values that each text, in lower case, may stand for."""
        positions: dict[str, list[int]] = {}
        for position, text in enumerate(self.texts):
            positions.setdefault(text.casefold(), []).append(position)
        return positions

    def holders(self, chosen: Array) -> Array:
        """Mark the ids that have any of the values that the mask `chosen` marks."""
        found, (ids, values) = np.append(chosen, False).take(self.codes, mode="wrap"), self.further_tags
        found[ids[chosen.take(values)]] = True
        return found

    def take(self, rows: Array) -> Self:
        """Return the cells of some rows. Row -1 is blank."""
        count = len(self.cells)
        return replace(self, cells=self.cells.extended(count + 1).take(np.where(rows < 0, count, rows)))

    def compacted(self) -> Self:
        """Drop the values that no cell holds."""
        used, indices = np.unique(self.cells.indices, return_inverse=True)
        cells = Rows(self.cells.starts, indices.astype(np.int32))
        if self.kind == "text":
            return replace(self, cells=cells, texts=tuple(self.texts[at] for at in used))
        return replace(self, cells=cells, numbers=self.numbers[used])

    def check(self, n_ids: int) -> None:
        expect_array(self.numbers, "a side table's numbers", np.float64, (0 if self.kind == "text" else None,))
        expect(self.kind == "text" or not self.texts, "a side table's texts")
        self.cells.check("a side table's cells", n_ids, self.n_values)


@dataclass(frozen=True, eq=False)
class SideTable:
    ids: Vocabulary
    columns: tuple[SideColumn, ...]

    def aligned(self, ids: Vocabulary) -> "SideTable":
        """Return a row for each of a model's ids, blank where this table has none. It is built once."""
        if (columns := self._alignments.get(ids)) is None:
            rows = ids.positions_in(self.ids)
            columns = self._alignments[ids] = tuple(column.take(rows) for column in self.columns)
        return SideTable(ids, columns)

    def without(self, ids: Vocabulary) -> "SideTable":
        """Leave out some ids' rows, and the values that only they had."""
        kept = np.flatnonzero(self.ids.positions_in(ids) < 0)
        return SideTable(self.ids.take(kept), tuple(column.take(kept).compacted() for column in self.columns))

    def check(self) -> None:
        self.ids.check()
        for column in self.columns:
            column.check(len(self.ids))

    @cached_property
    def _alignments(self) -> WeakKeyDictionary[Vocabulary, tuple[SideColumn, ...]]:
        return WeakKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[Vocabulary, tuple[SideColumn, ...]]]:
        return SideTable, (self.ids, self.columns)  # weak references cannot be pickled
