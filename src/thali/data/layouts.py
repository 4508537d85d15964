"""Telling the layouts of baskets apart, and reading lists and order lines."""

import re
from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from thali.data import headers
from thali.data.entries import Entries, note_empty
from thali.data.names import named_by_column
from thali.data.one_hot import from_one_hot, is_one_hot
from thali.data.sheet import ListSheet, Sheet, to_series
from thali.data.table import Roles, Table, filled, find_header, locate, match_roles
from thali.data.values import factorize, note_lookalikes
from thali.errors import InputError, examples, shown, warn
from thali.numerics.arrays import Array, starts_of

Layout: TypeAlias = Literal["lists", "order-lines", "one-hot"]
LAYOUTS = get_args(Layout)

_NUMBERED_COLUMN = re.compile(r"(item|product|column|col)\d+")


def from_sheet(
    sheet: Sheet, roles: Roles, layout: Layout | None, header: bool | None, day_first: bool | None
) -> Entries:
    named = any(roles[name].given not in (None, False) for name in ("item", "quantity", "time", "names"))
    if isinstance(sheet, ListSheet) and layout is None and not named and roles["basket"].given is None:
        return from_lists(sheet)
    known = None if header is False and sheet.header is None else find_header(sheet, roles)
    found = match_roles(known[0], roles) if known else {}
    if layout is None and not {"basket", "item"} <= found.keys() and not named and is_one_hot(sheet):
        layout = "one-hot"
    if layout == "one-hot":
        return from_one_hot(sheet, roles["basket"], header)
    if sheet.header is not None and (nested := [at for at, c in enumerate(sheet.columns(0)) if c.dtype == pl.List]):
        at = found["item"] if found.get("item") in nested else nested[0]
        ids = sheet.columns(0)[found["basket"]] if found.get("basket", at) != at else None
        return _from_list_column(sheet, sheet.columns(0)[at], ids)
    if layout == "order-lines" or (layout is None and (named or len(found) > 1)):
        return order_lines(Table(sheet, roles, locate(sheet, roles, header)), day_first)
    return _from_rows(sheet, roles, layout, header)


def order_lines(table: Table, day_first: bool | None) -> Entries:
    orders, order = table.ids("basket")
    items, item = table.ids("item")
    keep = table.complete_rows({"basket": order >= 0, "item": item >= 0})
    if "quantity" in table:
        if table["quantity"].dtype == pl.String:  # only the sign matters, so 1,200 is not ambiguous here
            table.columns[table.found["quantity"]] = table["quantity"].str.replace_all(r"(\d)[,.'\s](\d{3})", "$1$2")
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
    note_lookalikes(sheet.name, items)
    basket = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[item >= 0]
    if not sheet.is_file and len(basket):
        note_empty(sheet.name, len(sizes) - 1 - int(np.count_nonzero(np.diff(basket))))
    return Entries(sheet.name, {"format": sheet.form, "layout": "lists"}, basket, item[item >= 0], items, ids)


def _from_rows(sheet: Sheet, roles: Roles, layout: Layout | None, header: bool | None) -> Entries:
    """Read a basket from each row, behind its id if the caller or the header says that the first cell is one."""
    top = _first_list(sheet)
    labels = sheet.header or (sheet.head[top] if sheet.head else [])
    if header is None and sheet.is_file:
        words = [headers.plain(label) for label in labels if label]
        usual = all(_NUMBERED_COLUMN.fullmatch(word) or word in headers.ITEM for word in words)
        usual = usual or (len(words) > 1 and words[0] in headers.BASKET)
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
    sizes, cells = sheet.cells(top + has_header if sheet.header is None else 0)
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


def _first_list(sheet: Sheet) -> int:
    """Skip a title: a lone cell that never comes again, above the only gap between rows."""
    stated = [at for at, row in enumerate(sheet.head) if filled(row)]
    if not sheet.is_file or not stated:
        return 0
    top, *rest = stated
    title = set(sheet.head[top]) - {""}
    is_set_off = len(rest) > 2 and rest[0] > top + 1 and rest[-1] - rest[0] == len(rest) - 1
    if len(title) > 1 or not is_set_off or any(title & set(sheet.head[at]) for at in rest):
        return top
    warn(f"{sheet.name}: skipped 1 row above the table ({examples(title)}).")
    return rest[0]


def _refuse_if_ambiguous(sheet: Sheet, entries: Entries) -> None:
    """Refuse rows that look like flags, or whose first cells never come again further right, like baskets' ids."""
    flagged = [
        max(map(row.count, ("0", "1", "True", "False", "TRUE", "FALSE"))) > 1 for row in sheet.head if filled(row)
    ]
    if sum(flagged) > len(flagged) / 2:
        raise InputError(
            f"{sheet.name}: most rows repeat a 0 or a 1, but other cells are not counts. If each column is an item, "
            "pass layout='one-hot'; if each row lists a basket's items, layout='lists'."
        )
    leads = np.diff(entries.basket, prepend=-1) > 0
    sizes = np.diff(np.flatnonzero(np.append(leads, True)))
    leading = np.zeros(len(entries.items), bool)
    leading[entries.item[leads]] = True
    if len(sizes) < 2 or sizes.max() < 2 or leading[entries.item[~leads]].any():
        return
    row = examples(next(row for row in sheet.head if filled(row) > 1), 4) if max(map(filled, sheet.head)) > 1 else "..."
    start = f"{sheet.name}: cannot tell the layout of rows such as ({row}), whose first cell is in no other column."
    if np.bincount(sizes)[2:].max() >= 0.8 * len(sizes):
        raise InputError(
            f"{start} If each row is a basket, pass layout='lists'. If each is one item of an order, pass "
            "layout='order-lines', and header=True if the first row is a header."
        )
    if leading.sum() == len(sizes) >= 10:
        raise InputError(f"{start} Pass layout='lists', and basket=0 too if that cell is the basket's id.")
