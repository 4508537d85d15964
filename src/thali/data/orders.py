"""What order lines mean together: fields that stand on one line for all, cancelled orders, and returns."""

import re

import numpy as np
import polars as pl

from thali.data.ids import as_list
from thali.data.tables import headers
from thali.data.tables.roles import Columns
from thali.data.tables.table import Table
from thali.data.tables.times import looks_like_times
from thali.data.tables.values import NULL_WORDS, factorize, parse_number
from thali.errors import Tally, option, warn
from thali.numerics.arrays import Array
from thali.numerics.sorting import sort_keys

_ORDER_FIELDS = ("user", "device", "time", "time of day", "event", "context")
_UNDONE = re.compile(
    r"(?i)(?!.*(partial|\bnot\b|request|\bno\b)).*(?<![a-z])(cancell?(ed|ation|ad[oa])?|void(ed)?|fail(ed|ure)|error|"
    r"refund(ed)?|returned|declined|rejected|denied|expired|reversed|charge.?back|unavailable|fraud|trash|abandoned|"
    r"storniert|ann?ull?([ée]e?|a[dt]o))(?![a-z]).*"
)
_FLAG = re.compile(
    r"(is|was|order)?(cancell?ed|cancel(lation)?|void(ed)?|refunded|returned)(at|on|date|time|datetime|reason)?"
)


def _is_blank(column: pl.Series) -> Array:
    is_blank = column.is_in(["", "null", *NULL_WORDS]) if column.dtype == pl.String else column.is_null()
    return is_blank.fill_null(True).to_numpy()


def has_orders(table: Table) -> bool:
    """A session is no order, since its visitor may sign in halfway."""
    label = headers.plain(table.labels[table.found["basket"]]) if "basket" in table else None
    return label is not None and label not in (*headers.SESSION, *headers.USER)


def _orders(table: Table) -> Array | None:
    return table.ids("basket")[1] if has_orders(table) else None


def fill_orders(table: Table) -> None:
    """Give all of an order's lines the fields that only some of them state, the order's own id included."""
    if "basket" not in table:
        return
    fields = [at for role, at in table.found.items() if role.startswith(_ORDER_FIELDS)]
    lacks_id, was_so = _is_blank(table["basket"]), table.like and table.like.get("first lines")
    may_be_so = lacks_id.mean() > (0 if was_so else 0.2) and not lacks_id[0]
    if may_be_so and all(_is_blank(table.columns[at])[lacks_id].all() for at in fields):
        firsts = np.flatnonzero(~lacks_id)
        if was_so or table["basket"].gather(firsts).n_unique() == len(firsts) > 1:
            table.columns[table.found["basket"]] = table["basket"].gather(firsts[np.cumsum(~lacks_id) - 1])
            table.sheet.choices["first lines"] = True
    if (order := _orders(table)) is not None:
        for at in fields:
            table.columns[at] = _spread(table.columns[at], order)


def _spread(column: pl.Series, order: Array) -> pl.Series:
    """Fill a column's blanks in each order whose other lines agree."""
    if not (is_blank := _is_blank(column)).any():
        return column
    stated = np.flatnonzero(~is_blank & (order >= 0))
    source = np.full(order.max() + 2, -1)
    source[order[stated]] = stated
    if not (is_blank & (source[order] >= 0)).any():
        return column
    differs = (column.gather(stated) != column.gather(source[order[stated]])).to_numpy()
    source[order[stated[differs]]] = -1
    return column.gather(np.where(is_blank & (source[order] >= 0), source[order], np.arange(len(column))))


def cancelled_rows(table: Table, status: Columns, among: Array) -> Array:
    """Mark and count the rows `among` some that a status, or a date of cancellation, shows to be no sale."""
    words, undone = headers.plain_row(table.labels), np.zeros(len(table), bool)
    earlier = table.like.get("status") if table.like and status is None else None
    if status is False or earlier is False:
        table.sheet.choices["status"] = False
        return undone
    if status is not None:
        columns = [table.position("status", column) for column in as_list(status)]
        table.sheet.choices["status"] = tuple(table.labels[at] for at in columns)
    elif earlier:
        columns = [at for label in earlier if (at := headers.labelled(table.labels, label)) is not None]
    else:
        columns = [at for at, word in enumerate(words) if headers.STATUS.fullmatch(word) or _FLAG.fullmatch(word)]
    for at in (at for at in columns if at not in table.found.values() and table.is_plain(at)):
        is_flag, column, order = bool(_FLAG.fullmatch(words[at])), table.text(at), _orders(table)
        # A line may be cancelled alone, so a blank flag takes its order's only where no later line ever has one.
        if order is not None and (
            not is_flag or pl.Series(order).is_first_distinct().filter(column.is_not_null()).all()
        ):
            column = _spread(column, order)
        values, codes = factorize(column)
        undone |= np.array([*(_is_undone(str(value), words[at], is_flag) for value in values), False])[codes]
    if len(rows := np.flatnonzero(undone & among)):
        why, remedy = " of cancelled, failed or refunded orders", f"To keep them, pass {option('status', False)}."
        warn(Tally(f"{table.name}: left out", len(rows), "row", why, table.example(rows), remedy=remedy))
    return undone & among


def _is_undone(value: str, label: str, is_flag: bool) -> bool:
    if not is_flag:
        return bool(_UNDONE.fullmatch(re.sub("(?<=[a-z])(?=[A-Z])", " ", value)))
    if label.endswith("reason"):
        return parse_number(value) is None and value not in NULL_WORDS
    is_dated = looks_like_times([value]) and not value.startswith("0000")
    return is_dated or parse_number(value) == 1 or value.lower() in ("y", "t", "x")


def net_of_returns(groups: Array, amounts: Array, *moments: Array) -> Array:
    """Take each negative amount from its group's latest earlier positive ones. What finds none stays negative."""
    if not len(returning := groups[(amounts < 0) & (groups >= 0)]):
        return amounts
    rows = pl.Series(groups).is_in(pl.Series(returning).implode()).arg_true().to_numpy()
    keys = sort_keys(groups[rows], *(column[rows] for column in moments), (amounts[rows] < 0).astype(np.int64))
    rows = rows[np.argsort(keys, kind="stable")]
    left, owners, unreturned = amounts[rows].tolist(), groups[rows].tolist(), list[int]()
    for at in range(len(rows)):
        if at and owners[at] != owners[at - 1]:
            unreturned.clear()
        if left[at] > 0:
            unreturned.append(at)
        while left[at] < 0 and unreturned:
            taken = min(-left[at], left[unreturned[-1]])
            left[at], left[unreturned[-1]] = left[at] + taken, left[unreturned[-1]] - taken
            if not left[unreturned[-1]]:
                unreturned.pop()
    amounts = amounts.copy()
    amounts[rows] = np.round(left, 9)
    return amounts
