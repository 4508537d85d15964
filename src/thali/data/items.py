"""A side table as it was given, with its labels and units. A model keeps that of the items it lists."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Literal, Self, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from thali.data.ids import Vocabulary
from thali.data.tables.headers import NAME, plain
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.rows import Rows

ColumnKind: TypeAlias = Literal["text", "number", "date", "vector"]


@dataclass(frozen=True, eq=False)
class SideColumn:
    """Each id's cell, as positions among the column's distinct values: none if it is blank, several for tags."""

    label: str
    kind: ColumnKind
    cells: Rows
    texts: tuple[str, ...]  # the values of a text column
    numbers: Array  # of numbers and dates: float64, ascending. Yes and no are 1 and 0; a date is seconds since 1970
    vectors: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # of vectors: a row for each

    @property
    def n_values(self) -> int:
        return len(self.texts) + len(self.numbers) + len(self.vectors)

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

    @cached_property
    def alignments(self) -> "WeakKeyDictionary[Vocabulary, SideColumn]":
        """Its cells in the order of models' ids. A table whose other columns change keeps them."""
        return WeakKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return SideColumn, (self.label, self.kind, self.cells, self.texts, self.numbers, self.vectors)

    def holders(self, chosen: Array) -> Array:
        """Mark the ids that have any of the values that the mask `chosen` marks."""
        found, (ids, values) = np.append(chosen, False).take(self.codes, mode="wrap"), self.further_tags
        found[ids[chosen.take(values)]] = True
        return found

    def matrix(self) -> Array:
        """Return each id's vector, or zeros."""
        return np.vstack([self.vectors, np.zeros((1, self.vectors.shape[1]), np.float32)])[self.codes]

    def take(self, rows: Array) -> Self:
        """Return the cells of some rows. Row -1 is blank."""
        count = len(self.cells)
        return replace(self, cells=self.cells.extended(count + 1).take(np.where(rows < 0, count, rows)))

    def compacted(self) -> Self:
        """Drop the values that no cell holds."""
        if (is_used := np.bincount(self.cells.indices, minlength=self.n_values) > 0).all():
            return self
        cells = Rows(self.cells.starts, (np.cumsum(is_used, dtype=np.int32) - 1)[self.cells.indices])
        if self.kind == "text":
            return replace(self, cells=cells, texts=tuple(compress(self.texts, is_used.tolist())))
        if self.kind == "vector":
            return replace(self, cells=cells, vectors=self.vectors[is_used])
        return replace(self, cells=cells, numbers=self.numbers[is_used])

    def above(self, other: Self) -> Self:
        """Return these cells, then those of another column of the same kind."""
        ours = self.cells.indices
        theirs: Array
        if self.kind == "text":
            known = set(other.texts).intersection(self.texts)
            joined = replace(self, texts=self.texts + tuple(text for text in other.texts if text not in known))
            wanted = set(other.texts)
            places = {text: at for at, text in enumerate(joined.texts) if text in wanted}
            theirs = np.array([places[text] for text in other.texts], np.int32)
        elif self.kind == "vector":
            joined = replace(self, vectors=np.vstack([self.vectors, other.vectors.reshape(-1, self.vectors.shape[1])]))
            theirs = np.arange(self.n_values, joined.n_values)
        else:
            joined = replace(self, numbers=np.union1d(self.numbers, other.numbers))
            ours, theirs = joined.numbers.searchsorted(self.numbers)[ours], joined.numbers.searchsorted(other.numbers)
        below = Rows.from_pairs(other.cells.owners(), theirs[other.cells.indices], len(other.cells))
        return replace(joined, cells=Rows.stacked([Rows(self.cells.starts, ours.astype(np.int32)), below]))

    def to_series(self) -> pl.Series:
        """Return the cells as they could be read again. Tags are lists."""
        if self.kind == "text" and (self.cells.sizes > 1).any():
            cells = [[self.texts[at] for at in self.cells[row]] for row in range(len(self.cells))]
            return pl.Series(self.label, cells, pl.List(pl.String))
        if self.kind == "text":
            values = pl.Series(self.texts, dtype=pl.String)
        elif self.kind == "date":
            values = pl.Series(np.rint(self.numbers * 1000).astype("M8[ms]"))
        else:
            values = pl.Series(self.vectors if self.kind == "vector" else self.numbers)
        return pl.concat([values, values.clear(1)]).gather(self.codes).alias(self.label)

    def check(self, n_ids: int) -> None:
        expect_array(
            self.numbers, "a side table's numbers", np.float64, (None if self.kind in ("number", "date") else 0,)
        )
        expect_array(self.vectors, "a side table's vectors", np.float32, (None if self.kind == "vector" else 0, None))
        expect(self.kind == "text" or not self.texts, "a side table's texts")
        self.cells.check("a side table's cells", n_ids, self.n_values)


@dataclass(frozen=True, eq=False)
class SideTable:
    ids: Vocabulary
    columns: tuple[SideColumn, ...]

    def aligned(self, ids: Vocabulary) -> "SideTable":
        """Return a row for each of a model's ids, blank where this table has none. It is built once."""
        if (rows := self._rows.get(ids)) is None:
            rows = self._rows[ids] = ids.positions_in(self.ids)
        for column in self.columns:
            if ids not in column.alignments:
                column.alignments[ids] = column.take(rows)
        return SideTable(ids, tuple(column.alignments[ids] for column in self.columns))

    def put(self, new: "SideTable", given: Mapping[str, Array] | None = None) -> "SideTable":
        """Add or replace another table's rows. With `given`, only the cells that it marks in each column change.

        Columns that have one label must be of one kind.
        """
        ids, changes = self.ids.extended(new.ids), {column.label: column for column in new.columns}
        rows, count = new.ids.positions_in(ids), len(self.ids)
        columns = {column.label: column for column in self.columns}
        columns |= {label: one.take(np.full(count, -1)) for label, one in changes.items() if label not in columns}
        for label, column in columns.items():
            if given is not None and label not in changes:
                columns[label] = column if len(ids) == count else replace(column, cells=column.cells.extended(len(ids)))
                continue
            changed = np.arange(len(rows)) if given is None else np.flatnonzero(given[label])
            source = np.append(np.arange(count), np.full(len(ids) - count, -1))
            source[rows[changed]] = count + changed if label in changes else -1
            columns[label] = (column.above(changes[label]) if label in changes else column).take(source).compacted()
        table = SideTable(ids, tuple(columns.values()))
        if len(ids) == count:
            table._rows.update(self._rows)
        return table

    def to_frame(self, label: str = "id") -> pl.DataFrame:
        """Return the ids, under `label` unless a column has that, and then the columns."""
        while any(column.label == label for column in self.columns):
            label += "_"
        ids = self.ids.decode(np.arange(len(self.ids))).alias(label)
        return pl.DataFrame([ids, *(column.to_series() for column in self.columns)])

    @property
    def titles(self) -> SideColumn | None:
        """The column that names the ids, such as `name` or `title`."""
        columns = {plain(column.label): column for column in reversed(self.columns) if column.kind == "text"}
        return next((columns[name] for name in NAME if name in columns and name.endswith(("name", "title"))), None)

    def names(self) -> dict[str, str]:
        """Return the title of each id, spelled as text."""
        if (column := self.titles) is None:
            return {}
        codes = zip(self.ids, column.codes.tolist(), strict=True)
        return {str(one): column.texts[at] for one, at in codes if at < len(column.texts)}

    def without(self, ids: Vocabulary) -> "SideTable":
        """Leave out some ids' rows, and the values that only they had."""
        kept = np.flatnonzero(self.ids.positions_in(ids) < 0)
        return SideTable(self.ids.take(kept), tuple(column.take(kept).compacted() for column in self.columns))

    def check(self) -> None:
        self.ids.check()
        for column in self.columns:
            column.check(len(self.ids))

    @cached_property
    def _rows(self) -> WeakKeyDictionary[Vocabulary, Array]:
        return WeakKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[Vocabulary, tuple[SideColumn, ...]]]:
        return SideTable, (self.ids, self.columns)  # weak references cannot be pickled
