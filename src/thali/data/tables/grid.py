"""A sheet's rows below its header, as labelled columns, without the rows that are not data."""

import numpy as np
import polars as pl

from thali.data.tables import headers
from thali.data.tables.roles import filled, is_number
from thali.data.tables.sheet import Sheet
from thali.data.tables.values import as_ids
from thali.errors import InputError, NoDataError, Remark, counted, option, shown, warn
from thali.numerics.arrays import Array

_FOOT = 5  # the last rows, where totals may stand above blank rows and footnotes


def is_opaque(column: pl.Series) -> bool:
    return column.dtype.is_nested() or column.dtype == pl.Binary


class Grid:
    """Rows are numbered from 0. Those that are not data become blank, so that each keeps its place in the file."""

    def __init__(self, sheet: Sheet, located: tuple[list[str] | None, int]) -> None:
        self.sheet, self.name, self.like = sheet, sheet.name, sheet.like
        header, self._first = located
        self.has_header = header is not None
        self.columns = sheet.columns(self._first)
        if not self.columns or not len(self.columns[0]):
            raise NoDataError(f"{self.name} holds no data" + (": it has only a header." if header else "."))
        sheet.note_titles(sheet.head[: max(self._first - self.has_header, 0)])
        self._check_overflow(header)
        self.labels = [*(header or [])] + [f"column_{at + 1}" for at in range(len(header or []), len(self.columns))]
        blank = pl.Series([None], dtype=pl.String).new_from_index(0, len(self))
        self.columns += [blank] * (len(self.labels) - len(self.columns))

    def __len__(self) -> int:
        return len(self.columns[0])

    def is_used(self, position: int) -> bool:
        return any(self.sample(position)) or self._has_text(self.columns[position]).any()

    def is_plain(self, position: int) -> bool:
        return self.is_used(position) and not is_opaque(self.columns[position])

    @staticmethod
    def _has_text(column: pl.Series) -> pl.Series:
        return (column.str.strip_chars() != "").fill_null(False) if column.dtype == pl.String else column.is_not_null()

    def text(self, position: int) -> pl.Series:
        """Return a column as trimmed text, with nulls for blanks."""
        if is_opaque(column := self.columns[position]):
            raise InputError(f"{self.name}: {shown(self.labels[position])} must hold text or numbers.")
        return as_ids(column).cast(pl.String).str.strip_chars().replace("", None)

    def sample(self, position: int) -> list[str]:
        """Return a column's cells in the first rows that are not blank."""
        rows = self.sheet.head[self._first :]
        return [row[position] if position < len(row) else "" for row in rows if any(row)]

    def stated(self, rows: Array) -> Array:
        """Return those of the rows that are not wholly blank."""
        has_text = np.zeros(len(rows), bool)
        for column in self.columns:
            if has_text.all():
                break
            has_text |= self._has_text(column.gather(rows)).to_numpy()
        return rows[has_text]

    def blank(self, rows: pl.Series) -> None:
        self.columns = [column.zip_with(~rows, column.clear(len(column))) for column in self.columns]

    def place(self, row: int) -> str:
        return self.sheet.place(self._first + int(row))

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}, {self.place(row)}: {problem}.")

    def _check_overflow(self, header: list[str] | None) -> None:
        """Refuse cells past the header, or past the usual width: a separator inside a value has shifted the row."""
        widths = [len(row) for row in self.sheet.head[self._first :] if filled(row)]
        width = len(header) if header else max(widths, key=widths.count, default=len(self.columns))
        for column in self.columns[width:] if self.sheet.is_file else []:
            if len(rows := self._has_text(column).arg_true()):
                remedy = f"Put quotes round a value that holds the separator, or name that with {option('sep')}"
                if len(set(widths)) > 2:
                    remedy += ". Rows that each list a user's items are baskets; an adjacency list must end in .adjlist"
                value = shown(column[rows[0]])
                raise self.error(rows[0], f"{value} stands past the table's {counted(width, 'column')}. {remedy}")

    def _blank_repeated_headers(self, required: list[int]) -> None:
        """Files that were joined end to end keep their headers."""
        if not self.has_header or not required or any(self.columns[at].dtype != pl.String for at in required):
            return
        repeated = self.columns[required[0]] == self.labels[required[0]]
        for at in required[1:] if repeated.any() else []:
            repeated &= self.columns[at].str.strip_chars() == self.labels[at]
        if repeated.any():
            warn(f"{self.name}: skipped {counted(int(repeated.sum()), 'repeat')} of the header.")
            self.blank(repeated.fill_null(False))

    def _blank_totals(self) -> None:
        """A spreadsheet may end in a row of numbers, under a word such as Total that its column has nowhere else."""
        if not self.sheet.is_file or any(column.dtype != pl.String for column in self.columns):
            return
        tails = zip(*(column.tail(_FOOT).to_list() for column in self.columns), strict=True)
        for row, cells in enumerate(tails, max(len(self) - _FOOT, 0)):
            stated = [(at, cell) for at, cell in enumerate(cells) if cell and not cell.isspace()]
            if len(stated) > 1 and headers.plain(stated[0][1]) in headers.TOTALS:
                (at, word), *rest = stated
                if all(is_number(cell) for _, cell in rest) and (alike := self.columns[at] == word).sum() == 1:
                    warn(Remark(f"{self.name}: skipped a row of totals", f"{self.place(row)}: {shown(word)}"))
                    self.blank(alike.fill_null(False))
