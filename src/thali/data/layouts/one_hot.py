"""Baskets with a column for each item."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import polars as pl

from thali.data.ids import Vocabulary
from thali.data.layouts.entries import Entries, note_empty
from thali.data.tables import headers
from thali.data.tables.roles import Role, filled
from thali.data.tables.sheet import Sheet, to_series
from thali.data.tables.table import Table
from thali.data.tables.values import as_ids, parse_number, parse_numbers
from thali.errors import InputError, Remark, shown, warn
from thali.numerics.arrays import Array

_MARKS = dict.fromkeys("xty\u2713\u2714", 1.0) | dict.fromkeys("fn", 0.0)
_ABOUT_BASKETS = {*headers.USER, *headers.TIME, *headers.TOTALS}


def from_matrix(matrix: Any) -> Entries:
    cells = matrix.tocoo()
    if (cells.data < 0).any() or np.isnan(cells.data).any():
        raise InputError("A matrix of baskets must hold counts of 0 or more, but has a negative number or NaN.")
    held = cells.data > 0
    items, facts = Vocabulary(tuple(range(cells.shape[1]))), {"format": "a matrix", "layout": "one-hot"}
    note_empty("The data", cells.shape[0] - len(np.unique(cells.row[held])))
    return Entries("The data", facts, cells.row[held], cells.col[held], items, pl.Series(np.arange(cells.shape[0])))


def _one_hot_start(sheet: Sheet) -> int:
    """Return the row of item names: the first one that is nearly as full as any."""
    widest = max(map(filled, sheet.head), default=0)
    return next((at for at, row in enumerate(sheet.head) if filled(row) >= max(widest - 1, min(widest, 2))), 0)


def _count(text: str) -> float | None:
    return _MARKS.get(text.lower(), parse_number(text))


def is_one_hot(sheet: Sheet, *, blanks: bool) -> bool:
    """Tell whether, but for a first column of ids, the cells are flags, or counts among many zeros or `blanks`."""
    start = 0 if sheet.header is not None else _one_hot_start(sheet) + sheet.is_file
    rows = [[_count(cell) for cell in row[1:]] for row in sheet.head[start:] if filled(row)]
    counts = [count for row in rows for count in row]
    if (
        not counts
        or None in counts
        or (sheet.is_file and len(sheet.head[start - 1 if start else 0]) < max(map(len, rows)))
    ):
        return False
    stated = {count for count in counts if count == count}
    if len(rows[0]) == 1 and any(_count(row[0]) not in (0, 1) for row in sheet.head[start:] if filled(row)):
        return False
    repeats = any(row.count(0) > 1 or row.count(1) > 1 for row in rows)
    names = sheet.header or (sheet.head[start - 1] if start else [])
    if stated <= {0, 1}:
        return bool(stated) and (repeats or any(_count(name) is None for name in names))
    if blanks and names and _has_scattered_blanks(rows):
        return True
    return bool(names) and repeats and counts.count(0) > len(counts) / 3


def _has_scattered_blanks(rows: list[list[float | None]]) -> bool:
    """Padded lists have blanks only at the ends of rows, and order lines only in a few columns."""
    columns = np.array(list(zip_longest(*rows)), float)
    blank = np.isnan(columns)
    return len(blank) > 2 and blank.any(axis=1).mean() > 0.7 and (blank[:-1] > blank[1:]).any(axis=0).mean() > 0.25


def from_one_hot(sheet: Sheet, basket: Role, header: bool | None) -> Entries:
    start = _one_hot_start(sheet)
    if header is None:
        header = sheet.is_file and not {_count(cell) for cell in sheet.head[start] if cell} <= {0, 1}
    if sheet.header is not None:
        table = Table(sheet, {"basket": replace(basket, required=False)}, (sheet.header, 0))
    else:
        located = (sheet.head[start], start + 1) if header else (None, start if sheet.is_file else 0)
        table = Table(sheet, {"basket": replace(basket, required=False)}, located)
    if basket.given is None:
        _find_ids(table)
    positions = [at for at, label in enumerate(table.labels) if at not in table.found.values() and label]
    held = _without_totals(table, [_held(table, at) for at in positions])
    labels = [table.labels[at] if table.has_header else at for at in positions]
    items, item = sheet.ids(to_series([str(label) for label in labels] if sheet.is_file else labels), noting=False)
    items = sheet.as_before(items, "item")
    rows = np.concatenate([np.zeros(0, np.int64), *held])
    note_empty(sheet.name, len(table.stated(np.setdiff1d(np.arange(len(table)), rows))))
    facts = table.summary() | {"layout": "one-hot"}
    entries = Entries(sheet.name, facts, rows, np.repeat(item, list(map(len, held))), items)
    if "basket" not in table:
        return entries
    ids, order = table.ids("basket")
    keep = table.complete_rows({"basket": order >= 0})[rows]
    return replace(entries, basket=order[rows[keep]], item=entries.item[keep], ids=ids.decode(np.arange(len(ids))))


def _find_ids(table: Table) -> None:
    """Take a column for the baskets' ids only if it cannot be an item's, such as that of a ticket."""
    at = table.found.pop("basket", 0)
    if not table.has_header or table.columns[at].dtype.is_nested():
        return
    numbers, bad = parse_numbers(table.columns[at])
    numbers, label = numbers[~np.isnan(numbers)], headers.plain(table.labels[at])
    is_text = len(bad) and str(table.columns[at][int(bad[0])]).lower() not in _MARKS
    is_named = label in (*headers.BASKET, "id", "rowlabels") and (numbers > 1).any()
    if label in headers.ROW_NUMBERS or is_text or is_named or (len(numbers) > 3 and (np.diff(numbers) > 0).all()):
        table.found["basket"] = at


def _without_totals(table: Table, held: list[tuple[Array, Array]]) -> list[Array]:
    """Return the rows that hold each item, but for a last row that sums every column."""
    used = [(rows, counts) for rows, counts in held if len(rows)]
    is_sum = len({rows[-1] for rows, _ in used}) == 1 and all(np.isclose(2 * c[-1], c.sum()) for _, c in used)
    if not is_sum or max(len(rows) for rows, _ in used) < 3:
        return [rows for rows, _ in held]
    last = int(used[0][0][-1])
    warn(Remark(f"{table.name}: skipped a row of totals", table.place(last)))
    table.blank(pl.Series(np.arange(len(table)) == last))
    return [rows[:-1] for rows, _ in held]


def _held(table: Table, position: int) -> tuple[Array, Array]:
    """Return the rows that hold a column's item, and their counts."""
    column = table.columns[position]
    if column.dtype.is_nested():
        raise InputError(f"{table.name}: {shown(table.labels[position])} holds {column.dtype}, not counts.")
    counts, bad = parse_numbers(column)
    if len(bad):
        marks = as_ids(column.gather(bad)).cast(pl.String).str.strip_chars().str.to_lowercase()
        counts[bad] = marks.replace_strict(_MARKS, default=np.nan).to_numpy()
    is_about_basket = headers.plain(table.labels[position]) in _ABOUT_BASKETS and (counts > 1).any()
    if is_about_basket or (len(bad) and np.isnan(counts).all()):
        text = f"{table.name}: left out column {position + 1}, which holds no item's counts"
        warn(Remark(text, shown(table.labels[position])))
        return bad[:0], counts[:0]
    if len(wrong := np.append(bad[np.isnan(counts[bad])], np.flatnonzero(counts < 0))):
        value, label = shown(column[int(wrong[0])]), shown(table.labels[position])
        raise table.error(wrong[0], f"{value} under {label} is not a count, which a one-hot table must hold")
    return np.flatnonzero(counts > 0), counts[counts > 0]
