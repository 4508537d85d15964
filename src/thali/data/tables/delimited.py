"""Separated text: finding the separator, and splitting it into cells."""

import csv
import io
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice

import numpy as np
import polars as pl

from thali.data.tables.headers import ITEM, SOURCE, plain
from thali.data.tables.sheet import HEAD, Sheet
from thali.data.tables.text import require_text_memory
from thali.errors import InputError, NoDataError, Remark, counted, examples, option, shown, warn
from thali.numerics.arrays import Array, starts_of

# In order of preference: a semicolon file may hold decimal commas, and a comma file a|b tags.
_SEPARATORS = {"::": "'::'", "\t": "tab", ";": "semicolon", ",": "comma", "|": "'|'", " ": "space"}
_STAND_IN = "\x1f"  # takes the place of a separator that is not one byte
_QUOTED = re.compile(r'"[^"]*"')
_PREAMBLE = re.compile(rb'(?:[ \t]*(?:"?#[^\n]*|%[% ][^\n]*|"?sep=(?P<sep>[\t -~])"?[,;]*)?(?:\n|\Z))*+')
_BLOCK = 100_000
_CELL_BYTES, _ROW_BYTES = 16, 64


def find_separator(text: str, earlier: str | None) -> str:
    """Choose the separator that the most lines hold, then the one that they hold most evenly, or an earlier file's."""
    lines = [line.strip(" ") for line in _QUOTED.sub("x", text).split("\n")[:HEAD] if line.strip()]

    def merit(separator: str) -> tuple[int, int]:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return counts.total(), max(counts.values(), default=0)

    best = max([earlier or "::", *list(_SEPARATORS)[:-1]], key=merit)
    return best if merit(best)[0] else " " if merit(" ")[0] else ","


def _is_from_r(text: bytes) -> bool:
    """R quotes all text, even a plain word, so a bare NA is a blank."""
    words = set(re.findall(rb"[^\W\de]+", re.sub(rb'"[^"]*("|\Z)', b"", text))) if re.search(rb'"\w+"', text) else {b""}
    return b"NA" in words and words <= {b"NA", b"TRUE", b"FALSE"}


class DelimitedSheet(Sheet):
    """Polars splits tables. Rows of uneven length, padding and quotes inside a cell, which it refuses, go to `csv`."""

    is_file = True

    def __init__(self, raw: bytes, name: str, separator: str | None, earlier: str | None = None) -> None:
        self.name = name
        if b"\r" in raw:
            raw = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if BOM_UTF8[:1] in raw:  # files that were joined end to end keep their marks
            raw = raw.replace(b"\n" + BOM_UTF8, b"\n")
        match = _PREAMBLE.match(raw)
        assert match is not None  # it can match nothing
        preamble, raw = match[0].decode(), raw[match.end() :]
        self.preamble, self._lines_above = preamble.splitlines(), preamble.count("\n")
        if not raw or raw.isspace():
            cause = "every line is blank or a comment (starts with #)" if "#" in preamble else "it is empty"
            raise NoDataError(f"{name} holds no data: {cause}.")
        stated = {"\\t": "\t", "tab": "\t"}.get(separator or "", separator) or (match["sep"] or b"").decode()
        separator = stated or find_separator(raw[: 1 << 20].decode(errors="ignore"), earlier)
        if set(separator) & set('"\r\n'):
            raise InputError(f"{option('sep')} cannot hold a quote or a line break, but is {shown(separator)}.")
        self.form = f"{_SEPARATORS.get(separator, shown(separator))}-separated text"
        self.choices.update({} if separator == " " else {"sep": separator})
        last_comment = preamble.strip().rpartition("\n")[2].lstrip('"# ')
        self.comment = [cell.strip(' "') for cell in last_comment.split(separator)]
        rows = [line for line in self.preamble if re.match(r"#\w", line) and separator in line]
        if rows and separator != " " and not any(plain(cell) in (*SOURCE, *ITEM) for cell in self.comment):
            text = f"{name}: skipped {counted(len(rows), 'opening row')} as comments"
            warn(Remark(text, examples(rows), "If they are data, add a header."))
        require_text_memory(raw, name, {separator: _CELL_BYTES, "\n": _ROW_BYTES})
        self._quoting = b'"' in raw
        if len(separator.encode()) > 1:
            raw, separator, self._quoting = raw.replace(separator.encode(), _STAND_IN.encode()), _STAND_IN, False
        self._raw, self._separator = raw, separator
        if self._quoting and separator in "\t|":  # such files often leave a cell's own quotes unescaped
            inside = b"[^%b\\n]" % re.escape(separator.encode())
            quotes = rb'(?<!%b)(?:"[^"]*+")++(?!%b)|(?<=%b)"' % (inside, inside, inside)
            self._quoting = bool(re.fullmatch(rb'(?:[^"]*+(?:%b))*+[^"]*+' % quotes, raw))
        if self._quoting and _is_from_r(raw[: 1 << 16].rpartition(b"\n")[0]):
            bare = rb'("[^"]*")|(?<![^%b\n])NA(?![^%b\n])' % ((re.escape(separator.encode()),) * 2)
            self._raw = re.sub(bare, lambda cell: cell[1] or b'""', raw)

    @cached_property
    def head(self) -> list[list[str]]:  # type: ignore[override]
        return [[cell.strip() for cell in row] for row in islice(self._rows(), HEAD)]

    def lines(self) -> list[str]:
        return self._raw.decode().split("\n")

    def _reader(self) -> "csv._reader":  # type: ignore[name-defined]
        return csv.reader(
            io.TextIOWrapper(io.BytesIO(self._raw), encoding="utf-8", newline=""),
            delimiter=self._separator,
            quoting=csv.QUOTE_MINIMAL if self._quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )

    def _rows(self) -> Iterator[list[str]]:
        try:
            yield from self._reader()
        except csv.Error as error:
            raise InputError(
                f"{self.name}, {self.place(None)}: cannot split this line ({error}). Check its quotes: a cell that "
                'starts with " must end with one, and one inside it must be doubled.'
            ) from error

    def _lines_before(self, row: int | None) -> int:
        """Count the lines above a row, or above the first row that cannot be split."""
        reader, lines = self._reader(), 0
        with suppress(csv.Error):
            for _ in islice(reader, row):
                lines = reader.line_num
        return lines

    def place(self, row: int | None) -> str:
        return f"line {self._lines_above + self._lines_before(row) + 1}"

    def columns(self, first: int) -> list[pl.Series]:
        width = max(map(len, self.head[max(first - 1, 0) :]), default=1)
        self.check_width(width)
        columns = self._split_table(first, width) or self._split_rows(first, width)
        has_long_cells = self._quoting and width > 1 and self._raw.count(b"\n") > first + len(columns[0])
        for column in columns if has_long_cells else ():
            self._refuse_hidden_rows(column, first, width)
        return columns

    def _refuse_hidden_rows(self, column: pl.Series, first: int, width: int) -> None:
        """Two stray quotes, such as ditto marks, make one valid cell of the rows between them."""
        if not len(rows := column.str.contains("\n", literal=True).arg_true()):
            return
        breaks, gaps = (column[rows].str.count_matches(mark, literal=True) for mark in ("\n", self._separator))
        for row in rows.filter((breaks > 1) & (gaps == breaks * (width - 1))):
            _, *hidden = column[row].split("\n")
            if all(line.count(self._separator) == width - 1 for line in hidden[:-1]):
                raise InputError(
                    f"{self.name}, {self.place(first + row)}: a quote here hides the next {len(hidden):,} rows in one "
                    "cell. Remove it, or double it and put quotes round its cell."
                )

    def _split_table(self, first: int, width: int) -> list[pl.Series]:
        separator = self._separator.encode()
        padding = (b"  ", b"\n ") if separator == b" " else (separator + b' "', b'\n "') * self._quoting
        if any(mark in self._raw for mark in padding) or self._raw.startswith(b" "):
            return []
        with suppress(pl.exceptions.PolarsError, OSError):
            return pl.read_csv(
                self._raw,
                has_header=False,
                separator=self._separator,
                quote_char='"' if self._quoting else None,
                skip_lines=self._lines_before(first),
                schema={str(position): pl.String for position in range(width)},
            ).get_columns()
        return []

    def _split_rows(self, first: int, width: int) -> list[pl.Series]:
        sizes, cells = self.cells(first)
        if len(sizes) and sizes.max() > 2 * width + 10:
            row = first + int(sizes.argmax())
            raise InputError(f"{self.name}, {self.place(row)}: {sizes.max():,} cells, where other rows have {width}.")
        starts = starts_of(sizes)[:-1]
        cells = cells.append(pl.Series([None], dtype=pl.String)).rechunk()
        return [
            cells.gather(np.where(position < sizes, starts + position, len(cells) - 1))
            for position in range(sizes.max(initial=width))
        ]

    def cells(self, first: int) -> tuple[Array, pl.Series]:
        sizes, cells = [np.zeros(0, np.int64)], pl.Series(dtype=pl.String)
        rows = islice(self._rows(), first, None)
        while block := list(islice(rows, _BLOCK)):
            sizes.append(np.fromiter(map(len, block), np.int64, len(block)))
            cells.append(pl.Series(list(chain.from_iterable(block)), dtype=pl.String))
        return np.concatenate(sizes), cells
