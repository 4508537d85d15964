"""Telling the layouts of baskets apart, and reading order lines."""

from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from thali.data.layouts.entries import Entries
from thali.data.layouts.lists import from_list_column, from_lists, from_rows, refuse_flags
from thali.data.layouts.one_hot import from_one_hot, is_one_hot
from thali.data.names import item_ids, named_by_column
from thali.data.tables import headers
from thali.data.tables.roles import Roles, find_header, locate, match_roles
from thali.data.tables.sheet import ListSheet, Sheet
from thali.data.tables.table import Table
from thali.errors import Remark, examples, option, shown, warn

Layout: TypeAlias = Literal["lists", "order-lines", "one-hot"]
LAYOUTS = get_args(Layout)
_PLURALS = ("items", "products")


def from_sheet(
    sheet: Sheet, roles: Roles, layout: Layout | None, header: bool | None, day_first: bool | None
) -> Entries:
    named = any(roles[name].given not in (None, False) for name in ("item", "quantity", "time", "names"))
    named |= bool(roles["basket"].parts)
    if isinstance(sheet, ListSheet) and layout is None and not named and roles["basket"].given is None:
        return from_lists(sheet)
    known = None if header is False and sheet.header is None else find_header(sheet, roles)
    found = match_roles(known[0], roles) if known else {}
    is_all_known = known is not None and len(found) == len(known[0])
    is_order_lines = found.keys() >= {"basket", "item"}
    if layout is None and not named and not is_all_known and is_one_hot(sheet, blanks=not is_order_lines):
        layout = "one-hot"
    if layout == "one-hot":
        return from_one_hot(sheet, roles["basket"], header)
    columns = sheet.columns(0) if sheet.header is not None else []
    nested = [at for at, column in enumerate(columns) if column.dtype == pl.List]
    at = found.get("item", nested[0] if nested and roles["item"].given is None else -1)
    if at in nested:
        return from_list_column(sheet, columns[at], columns[found["basket"]] if found.get("basket", at) != at else None)
    may_be_lists = layout == "lists" or (layout is None and not named and len(found.keys() - {"names"}) < 2)
    entries = from_rows(sheet, roles["basket"], header, sure=layout is not None) if may_be_lists else None
    if entries is None:
        if layout is None and not named and "item" not in found:
            refuse_flags(sheet)
        entries = order_lines(Table(sheet, roles, locate(sheet, roles, header)), day_first)
    is_plural = known is not None and "item" in found and headers.plain(known[0][found["item"]]) in _PLURALS
    return (
        _split_cells(sheet, entries, sure=is_plural)
        if is_plural or (layout is None and not sheet.is_piece)
        else entries
    )


def order_lines(table: Table, day_first: bool | None) -> Entries:
    label = table.labels[table.found["basket"]]
    if table.roles["basket"].given is None and headers.plain(label) in headers.USER:
        text = f"{table.name}: found no column of orders, so each {shown(label)} is one basket"
        warn(Remark(text, remedy=f"{option('basket')} can name one, or several, such as a customer and a date."))
    orders, order = table.ids("basket")
    items, item = item_ids(table)
    keep = table.complete_rows({"basket": order >= 0, "item": item >= 0})
    if "quantity" in table:
        returned = keep & (table.amounts("quantity") <= 0)
        table.leave_out(np.flatnonzero(returned), "whose quantity is 0 or less, such as returns", ["quantity"])
        keep &= ~returned
    table.note_outcomes("quantity")
    items = named_by_column(items, np.where(keep, item, -1), table)
    time = table.times(day_first)
    return Entries(
        table.name,
        table.facts() | {"layout": "order-lines"},
        order[keep],
        item[keep],
        items,
        orders.decode(np.arange(len(orders))),
        None if time is None else time.filter(keep),
    )


def _split_cells(sheet: Sheet, entries: Entries, *, sure: bool) -> Entries:
    """Split cells such as `milk, bread` or `['milk', 'bread']`, where each basket has just one.

    Unless a plural header makes it `sure`, several distinct cells, and most, must be like that.
    """
    if np.bincount(entries.basket).max(initial=0) > 1:
        return entries
    texts = entries.items.decode(np.arange(len(entries.items))).cast(pl.String)
    least = 0 if sure else max(len(texts) / 2, 1)
    separator = next((mark for mark in "|;,\uff0c" if texts.str.contains(mark, literal=True).sum() > least), None)
    if separator is None:
        return entries
    cells = texts.gather(entries.item)
    if not sure:
        text = f"{entries.source}: each basket had one cell, so cells were split at {shown(separator)}"
        warn(Remark(text, examples(cells), f"If each is one item, pass {option('layout', entries.facts['layout'])}."))
    lists = cells.str.replace(r"^[\[{](.*)[\]}]$", "$1").str.split(separator)
    items, item = sheet.ids(
        lists.explode(empty_as_null=False).str.replace(r"""^\s*['"](.*)['"]\s*$""", "$1"), noting=False
    )
    rows = np.repeat(np.arange(len(cells)), lists.list.len().to_numpy())[item >= 0]
    time = None if entries.time is None else entries.time.gather(rows)
    facts = entries.facts | {"layout": f"lists in one column, split at {shown(separator)}"}
    return replace(entries, facts=facts, basket=entries.basket[rows], item=item[item >= 0], items=items, time=time)
