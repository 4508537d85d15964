"""Baskets with a row for each."""

from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np
import polars as pl

from thali.data.layouts.entries import Entries, note_empty
from thali.data.tables import headers
from thali.data.tables.roles import Role, filled, has_header, is_number, match_roles
from thali.data.tables.sheet import ListSheet, Sheet
from thali.data.tables.values import factorize
from thali.errors import InputError, Remark, counted, examples, option, shown, warn
from thali.numerics.arrays import Array, starts_of


def from_lists(sheet: ListSheet) -> Entries:
    """Read Python lists as baskets, unless they are many short, distinct rows, such as a cursor's (order, item).

    Baskets of one size, such as a main dish and a side, can look the same. So lists whose first cells do not come in
    runs, as orders' do, get only a note.
    """
    sizes, cells = sheet.cells(0)
    entries = _from_cells(sheet, sizes, cells, None)
    firsts, rows = {row[0] for row in sheet.head if row}, set(map(tuple, sheet.head))
    if 5 <= len(firsts) < len(rows) >= max(20, 0.8 * len(sheet.head)) and sizes.min() == sizes.max() <= 4:
        try:
            _refuse_if_ambiguous(sheet, entries)
        except InputError:
            if sheet.has_tuples or len(list(groupby(row[0] for row in sheet.head))) == len(firsts):
                raise
            text = f"{sheet.name}: read each list as a basket, though its first item is never elsewhere in one"
            warn(Remark(text, remedy=f"If that is an order's id, pass {option('layout', 'order-lines')}."))
    return entries


def from_list_column(sheet: Sheet, lists: pl.Series, ids: pl.Series | None) -> Entries:
    sizes = lists.list.len().fill_null(0).to_numpy()
    return _from_cells(sheet, sizes, lists.filter(sizes > 0).explode(empty_as_null=False), ids)


def _from_cells(sheet: Sheet, sizes: Array, cells: pl.Series, ids: pl.Series | None) -> Entries:
    if cells.dtype.is_nested():
        raise InputError(f"{sheet.name}: an item must be text or an integer, but a basket holds {shown(cells[0])}.")
    items, item = sheet.ids(cells, role="item")
    basket = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[item >= 0]
    if not sheet.is_file and len(basket):
        note_empty(sheet.name, len(sizes) - 1 - int(np.count_nonzero(np.diff(basket))))
    return Entries(sheet.name, {"format": sheet.form, "layout": "lists"}, basket, item[item >= 0], items, ids)


def from_rows(sheet: Sheet, basket: Role, header: bool | None, *, sure: bool) -> Entries | None:
    """Read a basket from each row, or return None if a column of baskets beside no numbered ones says order lines.

    Unless the caller is `sure` of the layout, rows that may be something else are refused.
    """
    top = _first_list(sheet)
    labels = sheet.header or (sheet.head[top] if sheet.head else [])
    words = [headers.plain(label) for label in labels]
    if header is None and sheet.is_file and sheet.header is None:
        header = has_header(sheet, top, {"basket": basket})
    is_headed = bool(header) or sheet.header is not None
    numbered = np.array([is_headed and bool(headers.NUMBERED.fullmatch(word)) for word in words])
    position = match_roles(labels if is_headed else [""] * len(labels), {"basket": basket}).get("basket")
    is_missing = position is None and isinstance(basket.given, str)
    if is_missing or (position is not None and not sure and not numbered.any()):
        return None
    sizes, cells = sheet.cells(top + is_headed if sheet.header is None else 0)
    ids = None
    if position is not None or (numbered.sum() > 1 and not numbered.all()):
        rows = np.repeat(np.arange(len(sizes)), sizes)
        columns = np.arange(len(cells)) - starts_of(sizes)[rows]
        others = [at for at in range(len(labels)) if at == position or (numbered.sum() > 1 and not numbered[at])]
        if unused := [labels[at] for at in others if at != position and labels[at]]:
            text = f"{sheet.name}: took the items from the numbered columns"
            warn(Remark(f"{text}, and left out {counted(len(unused), 'other')}", examples(unused)))
        if position is not None:
            ids = cells.clear(len(sizes)).scatter(rows[columns == position], cells.filter(columns == position))
        is_item = ~np.isin(columns, others)
        sizes, cells = np.bincount(rows[is_item], minlength=len(sizes)), cells.filter(is_item)
    sheet.choices.update({"header": is_headed} | ({} if position is None else {"basket at": (position,)}))
    entries = _from_cells(sheet, sizes, cells, None)
    if ids is not None:
        orders, order = factorize(ids)
        if len(lacking := entries.basket[order[entries.basket] < 0]):
            raise InputError(
                f"{sheet.name}, {sheet.place(top + bool(header) + int(lacking[0]))}: the basket has no id."
            )
        return replace(entries, basket=order[entries.basket], ids=orders.decode(np.arange(len(orders))))
    if not sure and not (numbered.sum() > 1 and not all(map(str.isdigit, words))):
        refuse_flags(sheet)
        _refuse_if_ambiguous(sheet, entries)
    if is_headed and sheet.header is None and not numbered.any():
        remedy = f"If it is not one, pass {option('header', False)}."
        warn(Remark(f"{sheet.name}: read the first row as a header", examples(labels, 4), remedy))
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
    sheet.note_titles([sheet.head[top]])
    return rest[0]


def refuse_flags(sheet: Sheet) -> None:
    """Refuse rows that mostly repeat the same two cells, as a one-hot table does in any language."""
    rows = [row for row in sheet.head if filled(row)]
    flags = [cell for cell, _ in Counter(cell for row in rows for cell in row if cell).most_common(2)]
    if sum(max(map(row.count, flags)) > 1 for row in rows) > len(rows) / 2:
        raise InputError(
            f"{sheet.name}: most rows repeat {' or '.join(map(shown, flags))}, but not every cell is a count. If each "
            f"column is an item, pass {option('layout', 'one-hot')}; if each row lists a basket's items, "
            f"{option('layout', 'lists')}; if one column holds the items, name it with {option('item')}."
        )


def _refuse_if_ambiguous(sheet: Sheet, entries: Entries) -> None:
    """Refuse rows whose first cells behave like baskets' ids, and not like items."""
    leads = np.diff(entries.basket, prepend=-1) > 0
    sizes, firsts = np.diff(np.flatnonzero(np.append(leads, True))), entries.item[leads]
    if len(sizes) < 2 or sizes.max() < 2:
        return
    leading = np.zeros(len(entries.items), bool)
    leading[firsts] = True
    is_apart, is_even = not leading[entries.item[~leads]].any(), np.bincount(sizes)[2:].max() >= 0.8 * len(sizes)
    # Numbered orders share values with numbered items, but still come in runs of rows that differ.
    rows = [tuple(row) for row in sheet.head if filled(row)]
    in_runs = (
        np.count_nonzero(np.diff(firsts)) + 1 == leading.sum() < len(firsts) and len(set(rows)) > 0.9 * len(rows) > 4
    )
    example, as_lists = examples(max(rows, key=filled, default=()), 4), option("layout", "lists")
    start = (
        f"{sheet.name}: cannot tell the layout of rows such as ({example}), whose first cell looks like a basket's id."
    )
    if is_even and (is_apart or (in_runs and all(is_number(row[0]) for row in rows[1:]))):
        raise InputError(
            f"{start} If each row is a basket, read them with {as_lists}. If each is one item of an order, read them "
            f"with {option('layout', 'order-lines')}, and {option('header', True)} if the first row is a header."
        )
    # Items would neither rise from row to row nor, in this many rows, all differ.
    is_unlike_items = is_apart or (np.diff(firsts) > 0).all() or len(sizes) ** 2 > 25 * len(entries.items)
    if is_unlike_items and leading.sum() == len(sizes) >= 10:
        raise InputError(f"{start} Pass {as_lists}, and {option('basket', 0)} too if that cell is the basket's id.")
