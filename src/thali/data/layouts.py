"""The three layouts of baskets, and telling them apart."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from thali.data import headers
from thali.data.ids import Vocabulary
from thali.data.names import named_by_column
from thali.data.sheet import ListSheet, Sheet, to_series
from thali.data.table import Role, Roles, Table, filled, find_header, locate, match_roles
from thali.data.values import factorize, parse_number, parse_numbers
from thali.errors import InputError, counted, examples, shown, warn
from thali.numerics.arrays import Array, starts_of

Layout: TypeAlias = Literal["lists", "order-lines", "one-hot"]
LAYOUTS = get_args(Layout)

_TICKS = ["x", "t", "y", "\u2713", "\u2714"]
_NUMBERED_COLUMN = re.compile(r"(item|product|column|col)\d+")


@dataclass(frozen=True)
class Entries:
    """(basket, item) positions in any order, with repeats; `ids` and `time` have one value for each basket."""

    source: str
    facts: dict[str, str]
    basket: Array
    item: Array
    items: Vocabulary
    ids: pl.Series | None = None
    time: pl.Series | None = None


def from_sheet(
    sheet: Sheet, roles: Roles, layout: Layout | None, header: bool | None, day_first: bool | None
) -> Entries:
    named = any(roles[name].given not in (None, False) for name in ("item", "quantity", "time", "names"))
    if isinstance(sheet, ListSheet) and layout is None and not named and roles["basket"].given is None:
        return from_lists(sheet)
    known = None if header is False and sheet.header is None else find_header(sheet, roles)
    found = match_roles(known[0], roles) if known else {}
    if layout is None and not {"basket", "item"} <= found.keys() and not named and _is_one_hot(sheet):
        layout = "one-hot"
    if layout == "one-hot":
        return _from_one_hot(sheet, roles["basket"], header)
    if sheet.header is not None and (nested := [at for at, c in enumerate(sheet.columns(0)) if c.dtype == pl.List]):
        at = found["item"] if found.get("item") in nested else nested[0]
        ids = sheet.columns(0)[found["basket"]] if found.get("basket", at) != at else None
        return _from_list_column(sheet, sheet.columns(0)[at], ids)
    if layout == "order-lines" or (layout is None and (named or {"basket", "item"} <= found.keys())):
        return order_lines(Table(sheet, roles, locate(sheet, roles, header)), day_first)
    return _from_rows(sheet, roles, layout, header)


def order_lines(table: Table, day_first: bool | None) -> Entries:
    orders, order = table.ids("basket")
    items, item = table.ids("item")
    keep = table.complete_rows({"basket": order >= 0, "item": item >= 0})
    if "quantity" in table:
        if table["quantity"].dtype == pl.String:  # only the sign matters, so 1,200 is not ambiguous here
            table.columns[table.found["quantity"]] = table["quantity"].str.replace_all(r"(\d)[,.' ](\d{3})", "$1$2")
        returned = keep & (table.numbers("quantity", "Correct it, or pass quantity=False") <= 0)
        table.leave_out(np.flatnonzero(returned), "whose quantity is 0 or less, such as returns")
        keep &= ~returned
    items = named_by_column(items, np.where(keep, item, -1), table)
    if (time := table.times(day_first)) is not None:
        starts = pl.DataFrame({"order": order, "time": time}).filter(pl.col("order") >= 0).group_by("order").min()
        time = starts.sort("order")["time"]
    entries = Entries(
        table.name,
        table.facts() | {"layout": "order-lines"},
        order[keep],
        item[keep],
        items,
        orders.decode(np.arange(len(orders))),
        time,
    )
    return (
        _split_cells(entries) if headers.plain(table.labels[table.found["item"]]) in ("items", "products") else entries
    )


def _split_cells(entries: Entries) -> Entries:
    """Split cells such as `milk, bread` or `['milk', 'bread']`, under a plural header, where each basket has one."""
    cells = entries.items.decode(entries.item).cast(pl.String)
    separator = next((mark for mark in "|;," if cells.str.contains(mark, literal=True).any()), None)
    if separator is None or len(np.unique(entries.basket)) < len(entries.basket):
        return entries
    lists = cells.str.replace(r"^[\[{](.*)[\]}]$", "$1").str.split(separator)
    items, item = factorize(lists.explode().str.replace(r"""^\s*['"](.*)['"]\s*$""", "$1"))
    basket = np.repeat(entries.basket, lists.list.len().to_numpy())
    facts = entries.facts | {"layout": f"lists in one column, split at {shown(separator)}"}
    return replace(entries, facts=facts, basket=basket[item >= 0], item=item[item >= 0], items=items)


def from_matrix(matrix: Any) -> Entries:
    cells = matrix.tocoo()
    if (cells.data < 0).any() or np.isnan(cells.data).any():
        raise InputError("A matrix of baskets must hold counts of 0 or more, but has a negative number or NaN.")
    held = cells.data > 0
    items, facts = Vocabulary(tuple(range(cells.shape[1]))), {"format": "a matrix", "layout": "one-hot"}
    _note_empty("The data", cells.shape[0] - len(np.unique(cells.row[held])))
    return Entries("The data", facts, cells.row[held], cells.col[held], items, pl.Series(np.arange(cells.shape[0])))


def _note_empty(source: str, count: int) -> None:
    if count:
        warn(f"{source}: left out {counted(count, 'empty basket')}.")


def from_lists(sheet: Sheet, ids: list[Any] | None = None) -> Entries:
    sizes, cells = sheet.cells(0)
    return _from_cells(sheet, sizes, cells, None if ids is None else to_series(ids))


def _from_list_column(sheet: Sheet, lists: pl.Series, ids: pl.Series | None) -> Entries:
    sizes = lists.list.len().fill_null(0).to_numpy()
    return _from_cells(sheet, sizes, lists.filter(sizes > 0).explode(), ids)


def _from_cells(sheet: Sheet, sizes: Array, cells: pl.Series, ids: pl.Series | None) -> Entries:
    if cells.dtype.is_nested():
        raise InputError(f"{sheet.name}: an item must be text or an integer, but a basket holds {shown(cells[0])}.")
    items, item = factorize(cells)
    basket = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[item >= 0]
    if not sheet.is_file and len(basket):
        _note_empty(sheet.name, len(sizes) - 1 - int(np.count_nonzero(np.diff(basket))))
    return Entries(sheet.name, {"format": sheet.form, "layout": "lists"}, basket, item[item >= 0], items, ids)


def _from_rows(sheet: Sheet, roles: Roles, layout: Layout | None, header: bool | None) -> Entries:
    """Read a basket from each row, behind its id if the caller or the header says that the first cell is one."""
    top = next((at for at, row in enumerate(sheet.head) if filled(row)), 0)
    labels = sheet.header or (sheet.head[top] if sheet.head else [])
    if header is None and sheet.is_file:
        words = [headers.plain(label) for label in labels if label]
        usual = all(_NUMBERED_COLUMN.fullmatch(word) or word in headers.BASKET + headers.ITEM for word in words)
        header = usual and not any(set(labels) & set(row) - {""} for row in sheet.head[top + 1 :])
    has_header = bool(header) or sheet.header is not None
    position = match_roles(labels if has_header else [""] * len(labels), {"basket": roles["basket"]}).get("basket")
    if position not in (None, 0) or (position is None and roles["basket"].given not in (None, False)):
        return order_lines(Table(sheet, roles, locate(sheet, roles, header)), None)
    if (
        position == 0
        and layout is None
        and len(labels) > 1
        and not _NUMBERED_COLUMN.fullmatch(headers.plain(labels[1]))
    ):
        return order_lines(Table(sheet, roles, locate(sheet, roles, has_header)), None)
    sizes, cells = sheet.cells(top + 1 if has_header and sheet.header is None else 0)
    firsts = starts_of(sizes)[:-1][sizes > 0]
    if position == 0:
        rest = np.ones(len(cells), bool)
        rest[firsts] = False
        ids, order = factorize(cells.gather(firsts))
        entries = _from_cells(sheet, sizes[sizes > 0] - 1, cells.filter(rest), None)
        if (order[entries.basket] < 0).any():
            raise InputError(f"{sheet.name}: a row has items but no basket id in its first cell.")
        return replace(entries, basket=order[entries.basket], ids=ids.decode(np.arange(len(ids))))
    entries = _from_cells(sheet, sizes, cells, None)
    if layout is None:
        _refuse_if_ambiguous(sheet, entries)
    return entries


def _refuse_if_ambiguous(sheet: Sheet, entries: Entries) -> None:
    """Refuse rows whose first cells never come again further right: they look like baskets' ids."""
    leads = np.diff(entries.basket, prepend=-1) > 0
    sizes = np.diff(np.flatnonzero(np.append(leads, True)))
    leading = np.zeros(len(entries.items), bool)
    leading[entries.item[leads]] = True
    if len(sizes) < 2 or sizes.max() < 2 or leading[entries.item[~leads]].any():
        return
    row = examples(next(row for row in sheet.head if filled(row) > 1), 4) if max(map(filled, sheet.head)) > 1 else "..."
    start = (
        f"{sheet.name}: cannot tell the layout of rows such as ({row}), whose first cell is never an item elsewhere."
    )
    if np.bincount(sizes)[2:].max() >= 0.8 * len(sizes):
        raise InputError(
            f"{start} If each row is a basket, pass layout='lists'. If each is one item of an order, pass "
            "layout='order-lines', and header=True if the first row is a header."
        )
    if leading.sum() == len(sizes) >= 10:
        raise InputError(f"{start} Pass layout='lists', and basket=0 too if that cell is the basket's id.")


def _one_hot_start(sheet: Sheet) -> int:
    """Return the row of item names: the first one that is nearly as full as any."""
    widest = max(map(filled, sheet.head), default=0)
    return next((at for at, row in enumerate(sheet.head) if filled(row) >= max(widest - 1, min(widest, 2))), 0)


def _count(text: str) -> float | None:
    return 1.0 if text.lower() in _TICKS else parse_number(text)


def _is_one_hot(sheet: Sheet) -> bool:
    """Tell whether, but for a first column of ids, the cells are flags, or counts with zeros repeated in a row."""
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
    return bool(names) and repeats and counts.count(0) > len(counts) / 3


def _from_one_hot(sheet: Sheet, basket: Role, header: bool | None) -> Entries:
    start = _one_hot_start(sheet)
    if header is None:
        header = sheet.is_file and not {_count(cell) for cell in sheet.head[start] if cell} <= {0, 1}
    if sheet.header is not None:
        table = Table(sheet, {"basket": replace(basket, required=False)}, (sheet.header, 0))
    else:
        located = (sheet.head[start], start + 1) if header else (None, start if sheet.is_file else 0)
        table = Table(sheet, {"basket": replace(basket, required=False)}, located)
    if "basket" not in table and basket.given is None and table.has_header:
        first, bad = parse_numbers(table.columns[0])
        numbered = len(first) > 2 and len(np.unique(first)) == len(first)
        ticked = len(bad) and str(table.columns[0][int(bad[0])]).lower() in _TICKS
        if headers.plain(table.labels[0]) in ("", "id", "index", "unnamed0") or numbered or (len(bad) and not ticked):
            table.found["basket"] = 0
    positions = [at for at, label in enumerate(table.labels) if at not in table.found.values() and label]
    held = [_held(table, at) for at in positions]
    labels = [table.labels[at] if table.has_header else at for at in positions]
    items, item = factorize(to_series([str(label) for label in labels] if sheet.is_file else labels))
    rows = np.concatenate([np.zeros(0, np.int64), *held])
    _note_empty(sheet.name, len(table.stated(np.arange(len(table)))) - len(np.unique(rows)))
    facts = table.facts() | {"layout": "one-hot"}
    entries = Entries(sheet.name, facts, rows, np.repeat(item, list(map(len, held))), items)
    if "basket" not in table:
        return entries
    ids, order = table.ids("basket")
    keep = table.complete_rows({"basket": order >= 0})[rows]
    return replace(entries, basket=order[rows[keep]], item=entries.item[keep], ids=ids.decode(np.arange(len(ids))))


def _held(table: Table, position: int) -> Array:
    """Return the rows that hold a column's item."""
    column = table.columns[position]
    counts, bad = parse_numbers(column)
    ticked = column.gather(bad).cast(pl.String).str.strip_chars().str.to_lowercase().is_in(_TICKS).to_numpy()
    counts[bad[ticked]] = 1
    if len(wrong := np.append(bad[~ticked], np.flatnonzero(counts < 0))):
        value, label = shown(column[int(wrong[0])]), shown(table.labels[position])
        raise table.error(wrong[0], f"{value} under {label} is not a count, which a one-hot table must hold")
    return np.flatnonzero(counts > 0)
