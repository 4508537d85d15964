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
from thali.errors import InputError, Remark, counted, examples, option, shown, warn
from thali.numerics.arrays import Array, starts_of

# In order of preference: a semicolon file may hold decimal commas, and a comma file a|b tags.
_SEPARATORS = {"::": "'::'", "\t": "tab", ";": "semicolon", ",": "comma", "|": "'|'", " ": "space"}
_STAND_IN = "\x1f"  # takes the place of a separator that is not one byte
_QUOTED = re.compile(r'"[^"]*"')
_PREAMBLE = re.compile(rb'(?:[ \t]*(?:"?#[^\n]*|%[% ][^\n]*|"?sep=(?P<sep>[\t -~])"?[,;]*)?(?:\n|\Z))*+')
_ZLIB = (b"x\x01", b"x^", b"x\xda")  # Polars takes text that starts so for compressed
_BLOCK = 100_000
_CELL_BYTES, _ROW_BYTES = 16, 64


def find_separator(text: str) -> str:
    """Choose the separator that the most lines hold, then the one that they hold most evenly."""
    lines = [line.strip(" ") for line in _QUOTED.sub("x", text).split("\n")[:HEAD] if line.strip()]

    def merit(separator: str) -> tuple[int, int]:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return counts.total(), max(counts.values(), default=0)

    best = max(list(_SEPARATORS)[:-1], key=merit)
    return best if merit(best)[0] else " " if merit(" ")[0] else ","


def _is_from_r(text: bytes) -> bool:
    """R quotes all text, even a plain word, so a bare NA is a blank."""
    words = set(re.findall(rb"[^\W\de]+", re.sub(rb'"[^"]*("|\Z)', b"", text))) if re.search(rb'"\w+"', text) else {b""}
    return b"NA" in words and words <= {b"NA", b"TRUE", b"FALSE"}


class DelimitedSheet(Sheet):
    """Polars splits regular tables. Overlong rows, padding and stray quotes, which it misreads, go to `csv`."""

    is_file = True

    def __init__(self, raw: bytes, name: str, separator: str | None) -> None:
        self.name = name
        if b"\r" in raw:
            raw = raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if BOM_UTF8[:1] in raw:  # files that were joined end to end keep their marks
            raw = raw.replace(b"\n" + BOM_UTF8, b"\n")
        match = _PREAMBLE.match(raw)
        assert match is not None  # it can match nothing
        preamble, raw = match[0].decode(), raw[match.end() :]
        self._lines_above = preamble.count("\n")
        if not raw or raw.isspace():
            cause = "every line is blank or a comment (starts with #)" if "#" in preamble else "it is empty"
            raise InputError(f"{name} holds no data: {cause}.")
        stated = {"\\t": "\t", "tab": "\t"}.get(separator or "", separator) or (match["sep"] or b"").decode()
        separator = stated or find_separator(raw[: 1 << 20].decode(errors="ignore"))
        if set(separator) & set('"\r\n'):
            raise InputError(f"{option('sep')} cannot hold a quote or a line break, but is {shown(separator)}.")
        self.form = f"{_SEPARATORS.get(separator, shown(separator))}-separated text"
        last_comment = preamble.strip().rpartition("\n")[2].lstrip('"# ')
        self.comment = [cell.strip(' "') for cell in last_comment.split(separator)]
        rows = [line for line in preamble.splitlines() if re.match(r"#\w", line) and separator in line]
        if rows and separator != " " and not any(plain(cell) in (*SOURCE, *ITEM) for cell in self.comment):
            text = f"{name}: skipped {counted(len(rows), 'opening row')} as comments"
            warn(Remark(text, examples(rows), "If they are data, add a header."))
        require_text_memory(raw, name, {separator: _CELL_BYTES, "\n": _ROW_BYTES})
        self._quoting = b'"' in raw
        if len(separator.encode()) > 1:
            raw, separator, self._quoting = raw.replace(separator.encode(), _STAND_IN.encode()), _STAND_IN, False
        self._raw, self._separator = raw, separator
        if self._quoting and separator in "\t|":  # such files often leave a cell's own quotes unescaped
            self._quoting = self._is_well_quoted(strictly=False)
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

    def _is_well_quoted(self, *, strictly: bool) -> bool:
        """Tell whether a quote that opens a cell always closes it too and, `strictly`, there are no others."""
        inside = b"[^%b\\n]" % re.escape(self._separator.encode())
        quoted = rb'(?<!%b)(?:"[^"]*+")++(?!%b)' % (inside, inside) + (b"" if strictly else b'|(?<=%b)"' % inside)
        return bool(re.fullmatch(rb'(?:[^"]*+(?:%b))*+[^"]*+' % quoted, self._raw))

    def _is_regular(self, first: int, width: int) -> bool:
        """Tell whether the first row has `width` cells and none has more, with no padding or stray quote."""
        raw, separator = self._raw, self._separator.encode()
        if self._quoting and not self._is_well_quoted(strictly=True):
            return False
        marks = raw.translate(None, bytes(set(range(256)) - set(separator + b"\n" + b'"' * self._quoting)))
        if self._quoting:
            marks = marks.replace(b'""', b"")
            self._refuse_swallowed_rows(marks, width)
            marks = re.sub(rb'"[^"]*"', b"", marks)
        is_padded = separator == b" " and (b"  " in raw or b"\n " in raw or raw.startswith(b" "))
        starts_full = first < len(self.head) and len(self.head[first]) == width
        return starts_full and separator * width not in marks and not is_padded and not raw.startswith(_ZLIB)

    def _refuse_swallowed_rows(self, marks: bytes, width: int) -> None:
        """Two stray quotes, such as ditto marks, make one valid cell of the rows between them."""
        separator = self._separator.encode()
        for cell in re.finditer(rb'"[^"]*"', marks) if width > 1 else ():
            inner = cell[0].split(b"\n")[1:]
            is_rows = len(inner) > 1 and cell[0].count(separator) == len(inner) * (width - 1)
            if is_rows and set(inner[:-1]) == {separator * (width - 1)}:
                line = self._lines_above + marks.count(b"\n", 0, cell.start()) + 1
                raise InputError(
                    f"{self.name}, line {line}: a quote here hides the next {len(inner):,} rows in one cell. "
                    "Remove it, or double it and put quotes round its cell."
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
        if self._is_regular(first, width):
            return pl.read_csv(
                self._raw,
                has_header=False,
                separator=self._separator,
                quote_char='"' if self._quoting else None,
                skip_lines=self._lines_before(first),
                schema={str(position): pl.String for position in range(width)},
            ).get_columns()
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
