"""Telling the layouts of baskets apart, and reading order lines."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from thali.data.columns import open_table
from thali.data.layouts.entries import Entries
from thali.data.layouts.lists import from_list_column, from_lists, from_rows, refuse_flags
from thali.data.layouts.one_hot import from_one_hot, is_one_hot
from thali.data.names import named_by_column
from thali.data.orders import cancelled_rows, fill_orders, net_of_returns
from thali.data.tables import headers
from thali.data.tables.roles import Columns, Roles, find_header, match_roles
from thali.data.tables.sheet import ListSheet, Sheet
from thali.errors import Remark, examples, option, shown, warn
from thali.numerics.keys import pack

Layout: TypeAlias = Literal["lists", "order-lines", "one-hot"]
LAYOUTS = get_args(Layout)
_PLURALS = ("items", "products")


def from_sheet(
    sheet: Sheet, roles: Roles, layout: Layout | None, header: bool | None, order_lines: Callable[[], Entries]
) -> Entries:
    named = any(roles[name].given not in (None, False) for name in ("item", "quantity", "time", "names"))
    named |= bool(roles["basket"].parts)
    if isinstance(sheet, ListSheet) and layout is None and not named and roles["basket"].given is None:
        return from_lists(sheet)
    known = None if header is False and sheet.header is None else find_header(sheet, roles)
    found = match_roles(known[0], roles) if known else {}
    if sheet.like is not None and layout is None and not found.keys() >= {"basket", "item"}:
        layout, roles = _as_before(sheet, roles)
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
        entries = order_lines()
    is_plural = known is not None and "item" in found and headers.plain(known[0][found["item"]]) in _PLURALS
    if is_plural or (layout is None and not sheet.is_piece) or (sheet.like and sheet.like.get("split")):
        return _split_cells(sheet, entries, sure=is_plural)
    return entries


def _as_before(sheet: Sheet, roles: Roles) -> tuple[Layout | None, Roles]:
    """A later file or frame that its header does not explain has the layout of the fit's."""
    assert sheet.like is not None
    layout = sheet.like.reading.facts.get("layout", "")
    if sheet.is_file != sheet.like.was_file or sheet.form != sheet.like.reading.facts.get("format", sheet.form):
        return None, roles
    if layout == "lists" and (at := sheet.like.get("basket at")) and roles["basket"].given is None:
        roles = {**roles, "basket": replace(roles["basket"], given=at[0])}
    return ("order-lines" if sheet.like.get("split") else layout if layout in LAYOUTS else None), roles  # type: ignore[return-value]


def from_order_lines(
    sheet: Sheet, roles: Roles, header: bool | None, day_first: bool | None, status: Columns
) -> Entries:
    table = open_table(sheet, roles, header)
    fill_orders(table)
    label = table.labels[table.found["basket"]]
    if table.roles["basket"].given is None and headers.plain(label) in headers.USER and not table.like:
        text = f"{table.name}: found no column of orders, so each {shown(label)} is one basket"
        warn(Remark(text, remedy=f"{option('basket')} can name one, or several, such as a customer and a date."))
    is_customer = headers.plain(label) in headers.USER
    orders, order = sheet.ids(table["basket"], role="customer") if is_customer else table.ids("basket")
    items, item = table.ids("item")
    keep = table.complete_rows({"basket": order >= 0, "item": item >= 0})
    keep &= ~cancelled_rows(table, status, keep)
    if "quantity" in table and (keep & ((amounts := table.amounts("quantity")) <= 0)).any():
        table.leave_out(
            np.flatnonzero(keep & (amounts <= 0)), "whose quantity is 0 or less, such as returns", ["quantity"]
        )
        keep &= net_of_returns(np.where(keep, pack(order, item), -1), np.nan_to_num(amounts, nan=1)) > 0
    table.note_outcomes("quantity")
    items = named_by_column(items, np.where(keep, item, -1), table)
    time = table.times(day_first)
    return Entries(
        table.name,
        table.summary() | {"layout": "order-lines"},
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
    earlier = sheet.like and sheet.like.get("split")
    is_settled = sheet.like and sheet.like.get("item at") and not (earlier or sure)
    if is_settled or np.bincount(entries.basket).max(initial=0) > 1:
        return entries
    texts = entries.items.decode(np.arange(len(entries.items))).cast(pl.String)
    least = 0 if sure else max(len(texts) / 2, 1)
    separator = next((mark for mark in "|;,\uff0c" if texts.str.contains(mark, literal=True).sum() > least), None)
    if (separator := earlier or separator) is None:
        return entries
    sheet.choices["split"] = separator
    cells = texts.gather(entries.item)
    if not (sure or earlier):
        text = f"{entries.source}: each basket had one cell, so cells were split at {shown(separator)}"
        warn(Remark(text, examples(cells), f"If each is one item, pass {option('layout', entries.facts['layout'])}."))
    lists = cells.str.replace(r"^[\[{](.*)[\]}]$", "$1").str.split(separator)
    items, item = sheet.ids(
        lists.explode(empty_as_null=False).str.replace(r"""^\s*['"](.*)['"]\s*$""", "$1"), role="item", noting=False
    )
    rows = np.repeat(np.arange(len(cells)), lists.list.len().to_numpy())[item >= 0]
    time = None if entries.time is None else entries.time.gather(rows)
    facts = entries.facts | {"layout": f"lists in one column, split at {shown(separator)}"}
    return replace(entries, facts=facts, basket=entries.basket[rows], item=item[item >= 0], items=items, time=time)
