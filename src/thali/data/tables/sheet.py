"""Any input as rows of cells, before anything is known about headers or columns."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from itertools import chain, zip_longest
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from thali.data.ids import Vocabulary, as_list, id_series, is_one, spelling
from thali.data.tables.values import factorize, merge_cases, note_lookalikes
from thali.errors import InputError, NoDataError, Remark, counted, examples, shown, warn
from thali.numerics.arrays import Array

HEAD = 200  # the rows that headers, separators and layouts are judged on
MOST_COLUMNS = 100_000


class Sheet:
    """Rows numbered from 0, blank ones included."""

    name: str  # for messages
    form: str  # such as "comma-separated text"
    head: list[list[str]]  # the first rows, as trimmed text
    header: list[str] | None = None  # column names that the input states apart from its rows
    comment: Sequence[str] = ()  # the cells of the last opening comment, which may be a header
    is_file = False  # only a file can have titles, or a header that passes for data
    is_piece = False  # of a larger data set, whose ids are looked over once they have all been read
    merge_case = False  # whether ids that differ only in letter case are one
    origin: Any = None  # the matrix or graph whose cells the rows list

    def columns(self, first: int) -> list[pl.Series]:
        """Return the rows from `first` on, as columns of one length."""
        raise NotImplementedError

    def cells(self, first: int) -> tuple[Array, pl.Series]:
        """Return the number of cells in each row from `first` on, and the cells end to end."""
        columns = self.columns(first)
        if len({column.dtype for column in columns}) > 1:
            columns = [to_series(column.to_list()).cast(pl.String) for column in columns]
        order = np.arange(len(columns) * len(columns[0])).reshape(len(columns), -1).T.ravel()
        return np.full(len(columns[0]), len(columns)), pl.concat(columns).gather(order)

    def ids(self, *columns: pl.Series, noting: bool = True) -> tuple[Vocabulary, Array]:
        """Number the ids in some columns, as `factorize` does, and warn of doubtful ones."""
        ids, positions = merge_cases(*factorize(*columns)) if self.merge_case else factorize(*columns)
        if noting and not self.is_piece:
            note_lookalikes(self.name, ids)
        return ids, positions

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def note_titles(self, rows: Iterable[Sequence[str]]) -> None:
        """Warn that these rows, but for blank ones, were skipped."""
        if starts := [next(filter(None, row)) for row in rows if any(row)]:
            warn(Remark(f"{self.name}: skipped {counted(len(starts), 'row')} above the table", examples(starts)))

    def check_width(self, width: int) -> None:
        if width > MOST_COLUMNS:
            raise InputError(f"{self.name} has {width:,} columns, and a table can have up to {MOST_COLUMNS:,}.")


def _text(value: object) -> str:
    if value is None or value != value:
        return ""
    return spelling(value) if is_one(value) else str(value)


def to_series(values: Sequence[Any]) -> pl.Series:
    """Make a column of Python values: of their type if they share one, else of text."""
    kinds = set(map(type, values)) - {NoneType}
    if any(issubclass(kind, np.generic) for kind in kinds):
        return to_series([value.item() if isinstance(value, np.generic) else value for value in values])
    if kinds <= {str}:
        return pl.Series(values, dtype=pl.String)
    if kinds == {int}:
        return pl.Series(
            values, dtype=id_series("", [value for value in values if value is not None]).dtype, strict=False
        )
    if kinds == {int, float} and any(type(value) is int and abs(value) > 2**53 for value in values):
        return to_series([_text(value) for value in values])
    if kinds <= {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    if kinds in ({bool}, {date}, {datetime}):
        return pl.Series(values)
    if all(issubclass(kind, Mapping) for kind in kinds):  # kept nested, so that a record cannot pass for an id
        return pl.Series("record", [None if value is None else str(value) for value in values]).to_frame().to_struct()
    if all(issubclass(kind, list | tuple | set | frozenset | np.ndarray) for kind in kinds):
        rows = [[] if value is None else as_list(value) for value in values]
        flat = to_series(list(chain.from_iterable(rows)))
        cells = iter(flat.to_list())
        return pl.Series([[next(cells) for _ in row] for row in rows], dtype=pl.List(flat.dtype))
    return pl.Series([_text(value) for value in values], dtype=pl.String)


def _plain(column: pl.Series) -> pl.Series:
    """Turn arrays into lists, and UUIDs, which Parquet and databases hold as 16 bytes, into their usual text."""
    if column.dtype.is_extension():
        column = column.ext.storage()
    if column.dtype == pl.Binary and (column.bin.size() == 16).all():
        return column.bin.encode("hex").str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    return column.arr.to_list() if column.dtype == pl.Array else column


class FrameSheet(Sheet):
    """A frame. Its column names are the header, unless it is a `grid` of bare cells."""

    def __init__(self, frame: pl.DataFrame, name: str, form: str, *, grid: bool = False, is_file: bool = False) -> None:
        self.name, self.form, self.is_file = name, form, is_file
        if not frame.width:
            raise NoDataError(f"{name} holds no data: it has no columns.")
        self.check_width(frame.width)
        if changed := [plain for column in frame if (plain := _plain(column)) is not column]:
            frame = frame.with_columns(changed)
        self.header = None if grid else [column.strip() for column in frame.columns]
        self.head = [list(map(_text, row)) for row in zip(*(column[:HEAD].to_list() for column in frame), strict=True)]
        self._frame = frame

    def columns(self, first: int) -> list[pl.Series]:
        return [column.slice(first) for column in self._frame]


class ListSheet(Sheet):
    """Python rows, which may differ in length."""

    def __init__(self, rows: Iterable[Any], name: str, form: str, *, is_file: bool = False) -> None:
        self.name, self.form, self.is_file = name, form, is_file
        self._rows = list(rows)
        self.has_tuples = any(not isinstance(row, list | set | frozenset) for row in self._rows[:HEAD])  # or records
        if set(map(type, self._rows)) - {list, tuple}:
            self._rows = [self._as_row(number, row) for number, row in enumerate(self._rows)]
        self.head = [list(map(_text, row)) for row in self._rows[:HEAD]]

    def _as_row(self, number: int, row: Any) -> list[Any]:
        if is_one(row):
            raise InputError(f"{self.name}, {self.place(number)}: expected a list, but got {shown(row)}.")
        return as_list(row)

    def columns(self, first: int) -> list[pl.Series]:
        self.check_width(max(map(len, self._rows), default=0))
        return [to_series(column) for column in zip_longest(*self._rows[first:])]

    def cells(self, first: int) -> tuple[Array, pl.Series]:
        rows = self._rows[first:]
        return np.fromiter(map(len, rows), np.int64, len(rows)), to_series(list(chain.from_iterable(rows)))
