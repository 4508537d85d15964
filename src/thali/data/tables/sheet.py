"""Any input as rows of cells, before anything is known about headers or columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from itertools import chain, zip_longest
from types import NoneType
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from thali.data.ids import Id, Vocabulary, as_list, compact, id_series, is_one, spelling
from thali.data.tables.placeholders import SUSPECTS, placeholders
from thali.data.tables.times import as_moment
from thali.data.tables.values import factorize, merge_cases, note_lookalikes
from thali.errors import InputError, NoDataError, Remark, Tally, counted, examples, option, shown, warn
from thali.numerics.arrays import Array

if TYPE_CHECKING:
    from thali.data.reading import Like

HEAD = 200  # the rows that headers, separators and layouts are judged on
MOST_COLUMNS = 100_000
_PANDAS_BLANKS = ("NAType", "NaTType")


class Sheet:
    """Rows numbered from 0, blank ones included."""

    name: str  # for messages
    form: str  # such as "comma-separated text"
    head: list[list[str]]  # the first rows, as trimmed text
    header: list[str] | None = None  # column names that the input states apart from its rows
    preamble: Sequence[str] = ()  # the opening comments
    comment: Sequence[str] = ()  # the cells of the last opening comment, which may be a header
    is_file = False  # only a file can have titles, or a header that passes for data
    is_piece = False  # of a larger data set, whose ids are looked over once they have all been read
    origin: Any = None  # the matrix or graph whose cells the rows list
    like: "Like | None" = None  # the earlier data that this follows

    @cached_property
    def choices(self) -> dict[str, Any]:
        """The options and guesses so far, such as `merge_case`, that later data is to be read by."""
        return {}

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

    def ids(self, *columns: pl.Series, role: str = "", noting: bool = True) -> tuple[Vocabulary, Array]:
        """Number the ids in some columns, as `factorize` does, and warn of doubtful ones.

        Those of a `role` lose their placeholders, and are spelled as in the earlier data.
        """
        ids, positions = merge_cases(*factorize(*columns)) if self.choices.get("merge_case") else factorize(*columns)
        if role and (nobodies := self._placeholders(ids, positions, role)):
            is_nobody = np.isin(positions, list(map(ids.ids.index, nobodies)))
            if noting:
                end = f", and took it for no {role}"
                remedy = f"If it is an id, pass {option('placeholders')} without it."
                tally = Tally(f"{self.name}: found a placeholder in", int(is_nobody.sum()), "row", end)
                warn(replace(tally, example=examples(nobodies), remedy=remedy))
            ids, positions = compact(ids, np.where(is_nobody, -1, positions))
        if noting and not self.is_piece:
            note_lookalikes(self.name, ids)
        return self.as_before(ids, role), positions

    def as_before(self, ids: Vocabulary, role: str) -> Vocabulary:
        known = None if self.like is None else self.like.ids.get(role)
        return ids if known is None else known.adopted(ids, merge_case=bool(self.choices.get("merge_case")))

    def _placeholders(self, ids: Vocabulary, positions: Array, role: str) -> list[Id]:
        if (given := self.choices.get("placeholders")) is not None:
            return [one for one in ids if str(one) in given]
        if self.origin is not None or not (suspects := SUSPECTS.intersection(ids.ids)):
            return []
        known = None if self.like is None else self.like.ids.get(role)
        earlier = (self.like.reading.chosen if self.like else self.choices).get(f"no {role}", ())
        doubtful = [one for one in suspects if known is None or known.positions([str(one)])[0] < 0]
        found = {one for one in doubtful if str(one) in earlier}
        found.update(placeholders(ids, positions, doubtful, role, known.ids if known else ()))
        if found:
            self.choices[f"no {role}"] = tuple(sorted(map(str, found)))
        return sorted(found, key=str)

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
    if value is None or type(value).__name__ in _PANDAS_BLANKS or (is_one(value) and value != value):
        return ""
    return spelling(value) if is_one(value) else str(value)


def to_series(values: Sequence[Any]) -> pl.Series:
    """Make a column of Python values: of their type if they share one, else of text."""
    kinds = set(map(type, values)) - {NoneType}
    if any(issubclass(kind, np.generic) for kind in kinds):
        return to_series([value.item() if isinstance(value, np.generic) else value for value in values])
    if any(kind.__name__ in _PANDAS_BLANKS for kind in kinds):
        return to_series([None if type(value).__name__ in _PANDAS_BLANKS else value for value in values])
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
    if kinds in ({bool}, {date}, {timedelta}):
        return pl.Series(values)
    if all(issubclass(kind, date) for kind in kinds):
        return pl.Series(list(map(as_moment, values)), dtype=pl.Datetime("us"))
    if all(issubclass(kind, Mapping) for kind in kinds):  # kept nested, so that a record cannot pass for an id
        return pl.Series("record", [None if value is None else str(value) for value in values]).to_frame().to_struct()
    if all(issubclass(kind, list | tuple | set | frozenset | np.ndarray) for kind in kinds):
        rows = [[] if value is None else as_list(value) for value in values]
        flat = to_series(list(chain.from_iterable(rows)))
        cells = iter(flat.to_list())
        return pl.Series([[next(cells) for _ in row] for row in rows], dtype=pl.List(flat.dtype))
    return pl.Series([_text(value) for value in values], dtype=pl.String)


def _plain(column: pl.Series) -> pl.Series:
    """Turn arrays into lists, and UUIDs, which Parquet holds as 16 bytes, into their usual text."""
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
        self.frame = frame

    def columns(self, first: int) -> list[pl.Series]:
        return [column.slice(first) for column in self.frame]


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
