"""Spreadsheets."""

import io
import re
import zipfile
import zlib
from contextlib import suppress

import polars as pl

from thali.data.tables.roles import Roles, find_header
from thali.data.tables.sheet import FrameSheet, Sheet
from thali.errors import InputError, Remark, counted, examples, shown, warn
from thali.numerics.memory import require_memory

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,7})"[^>/]*>')
_CELL_BYTES = 48
_MOST_BLANK_CELLS = 20_000_000


def open_workbook(raw: bytes, name: str, roles: Roles) -> Sheet:
    """Choose the longest of the sheets that have a known header or, if none has, of the visible ones."""
    import fastexcel

    _check_extent(raw, name)
    try:
        book = fastexcel.read_excel(raw)
    except fastexcel.FastExcelError as error:
        raise InputError(f"Cannot read {name} as a workbook. If it is a zip archive, unpack it first.") from error
    sheets, merits, broken = {}, {}, {}
    for title in book.sheet_names:
        try:
            cells = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
        except fastexcel.FastExcelError as error:
            broken[title] = str(error).splitlines()[0]
            continue
        if cells.height:
            form = f"workbook, sheet {shown(title)}"
            sheets[title] = FrameSheet(pl.DataFrame(cells), name, form, grid=True, is_file=True)
            is_known = find_header(sheets[title], roles) is not None
            merits[title] = (is_known, is_known or cells.visible == "visible", cells.height)
    chosen = max(merits, key=merits.__getitem__, default=None)
    if broken and (chosen is None or not merits[chosen][0]):
        title, cause = next(iter(broken.items()))
        raise InputError(f"{name}: cannot read the sheet {shown(title)} ({cause}). Save the data's sheet as CSV.")
    if chosen is None:
        raise InputError(f"{name} holds no data: every sheet is empty.")
    if others := [title for title in sheets if title != chosen] + [f"{title}, unreadable" for title in broken]:
        text = f"{name}: read the sheet {shown(chosen)}, and left out {counted(len(others), 'other')}"
        warn(Remark(text, examples(others), "To read another, save it as a file of its own."))
    return sheets[chosen]


def _check_extent(raw: bytes, name: str) -> None:
    """Refuse an .xlsx sheet that is too large as a full grid: the library would abort the process to allocate it."""
    with suppress(zipfile.BadZipFile, zlib.error, RuntimeError), zipfile.ZipFile(io.BytesIO(raw)) as archive:
        for part in (part for part in archive.namelist() if "worksheets/" in part and part.endswith(".xml")):
            letters, height, count, tail = {b"A"}, 0, 0, b""
            with archive.open(part) as xml:
                while block := xml.read(1 << 22):
                    cells, tail = _FILLED_CELL.findall(tail + block), block[-200:]
                    letters.update(column for column, _ in cells)
                    height, count = int(cells[-1][1]) if cells else height, count + len(cells)
            last = max(letters, key=lambda column: (len(column), column))
            size = height * sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(last)))
            if size > _MOST_BLANK_CELLS + 20 * count:
                raise InputError(
                    f"{name}: a sheet reaches to column {last.decode()} and row {height:,}, and is nearly all blank. "
                    "Delete the stray cells, or save the table as CSV."
                )
            require_memory(size * _CELL_BYTES, f"Reading {name}")
