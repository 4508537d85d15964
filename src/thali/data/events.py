"""Reading event logs."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from thali.data.containers import Events, Reading
from thali.data.event_columns import open_log, settle_baskets
from thali.data.ids import Ids, Vocabulary, as_list
from thali.data.names import ignored, item_ids, name_role, named_by_column, with_names
from thali.data.tables import headers
from thali.data.tables.roles import Column, Columns, Role
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.errors import NoDataError, Remark, Tally, collect_notes, counted, examples, option, shown, warn
from thali.numerics.sorting import dense_ranks, sort_keys


def read_events(
    data: Any,
    *,
    user: Column = None,
    item: Column = None,
    time: Column = None,
    position: Column = None,
    basket: Columns = None,
    event: Column = None,
    weight: Column = None,
    ignore: Ids = (),
    names: Any = None,
    name_column: Columns = None,
    merge_case: bool = False,
    query: str | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    day_first: bool | None = None,
) -> Events:
    """Read who did what from a path, a frame, (user, item) rows or a users x items SciPy matrix of weights.

    Only `user` and `item` are needed. `time` is a clock that all users share, `position` orders one user's events,
    `basket` groups those that happened together, `event` is their kind, and `weight` is a count, quantity or duration.
    Each takes a column's name or its position from 0. `ignore` lists items to leave out, by id or name. `names` is a
    column, a mapping or a side file of item names, and `query` reads from a database's URL. docs/input.md has the
    details.
    """
    with collect_notes() as notes:
        if isinstance(data, Events):
            log = data
        else:
            roles = {
                "user": Role(user, headers.ACTOR, required=True),
                "item": Role(item, headers.EVENT_ITEM, required=True),
                "time": Role(time, headers.TIME),
                "basket": Role(False if basket is not None and basket == position else basket, headers.ORDER),
                "position": Role(position, headers.POSITION),
                "event": Role(event, headers.EVENT),
                "weight": Role(weight, headers.WEIGHT),
                "names": name_role(names),
            }
            sheet = open_sheet(data, roles=roles, sep=sep, encoding=encoding, query=query, merge_case=merge_case)
            table = open_log(sheet, roles, header)
            log = _from_table(table, day_first)
            log = replace(log, reading=Reading.of(data, table.facts(), roles, day_first))
            del sheet, table
            log = _in_order(log)
            names = names if log.items.names is None else None
        if names is not None or name_column is not None:
            log = replace(log, items=with_names(log.items, names, encoding, name_column))
        if fees := as_list(() if ignore is None else ignore):
            unwanted = ignored(log.items, fees)
            reading = log.reading.ignoring(fees, log.items.take(unwanted))
            log = replace(log._subset(np.flatnonzero(~np.isin(log.item, unwanted))), reading=reading)
    if log is data and not notes:
        return log
    return replace(log, reading=log.reading.finding(repr(log)[1:-1], log.time).noting(notes, data, names))


def _from_table(table: Table, day_first: bool | None) -> Events:
    """Return the usable rows, in the table's order."""
    (users, user), (items, item) = table.ids("user"), item_ids(table)
    time = table.times(day_first, needed=True)
    settle_baskets(table, user)
    orders, basket = table.ids("basket") if "basket" in table else (None, None)
    kinds, event = table.ids("event") if "event" in table else (None, None)
    remedy = f"Correct it, or pass {option('position', False)}"
    position = table.numbers("position", remedy) if "position" in table else None
    present = {"user": user >= 0 if basket is None else (user >= 0) | (basket >= 0), "item": item >= 0}
    if time is not None:
        present["time"] = time.is_not_null().to_numpy()
    if position is not None:
        present["position"] = ~np.isnan(position)
    if event is not None:
        present["event"] = event >= 0
    keep, weight = table.complete_rows(present), None
    if "weight" in table:
        weight = table.amounts("weight")
        if len(blank := np.flatnonzero(keep & np.isnan(weight))):
            warn(Tally(f"{table.name}: gave a weight of 1 to", len(blank), "row", " with none", table.example(blank)))
            weight[blank] = 1
        table.leave_out(np.flatnonzero(keep & (weight <= 0)), "whose weight is 0 or less, such as returns", ["weight"])
        if kinds is not None and event is not None:
            _note_lost_kinds(table, kinds.take(np.setdiff1d(event[keep & (weight == 0)], event[keep & (weight > 0)])))
        keep &= weight > 0
    table.note_outcomes("weight")
    if not (keep & (user >= 0)).any():
        raise NoDataError(f"{table.name} holds no data: no usable row has a user.")
    log = Events(
        user=user,
        item=item,
        users=users,
        items=named_by_column(items, np.where(keep, item, -1), table),
        time=None if time is None else time.rechunk(),
        position=position,
        basket=basket,
        baskets=None if orders is None else orders.decode(np.arange(len(orders))),
        event=event,
        kinds=kinds,
        weight=weight,
    )
    if table.sheet.is_file and len(users) == len(table) >= 20:
        text = f"{table.name}: every user has one event, which shows nothing of what goes together"
        warn(Remark(text, remedy=f"If the column of users is another, name it with {option('user')}."))
    if time is None and position is None and table.roles["position"].given is None:
        log = _with_basket_numbers(log, table)
    return log if keep.all() else log._subset(np.flatnonzero(keep))


def _note_lost_kinds(table: Table, kinds: Vocabulary) -> None:
    """A quantity may be 0 for every view, and a duration for every purchase."""
    if len(kinds):
        text = f"{table.name}: lost every row of {counted(len(kinds), 'kind')} of event to a weight of 0"
        warn(Remark(text, examples(kinds), f"To keep them, pass {option('weight', False)}."))


def _with_basket_numbers(log: Events, table: Table) -> Events:
    """Take baskets' numbers for positions if each user counts their own, from 0 or 1.

    Numbers that a shop gives to all its orders are never shared between users, and need not follow time.
    """
    if log.basket is None or log.baskets is None or log.basket.min() < 0 or log.user.min() < 0:
        return log
    if (numbers := log.baskets.cast(pl.Int64, strict=False)).has_nulls():
        return log
    position = numbers.to_numpy()[log.basket]
    users = pl.DataFrame({"user": log.user, "at": position}).group_by("user")
    counts = users.agg(first=pl.min("at"), last=pl.max("at"), baskets=pl.n_unique("at"))
    first, last, baskets = (counts[name].to_numpy() for name in ("first", "last", "baskets"))
    counted_up = (first >= 0) & (first <= 1) & (last - first < 2 * baskets)
    if counted_up.sum() <= max(len(first) / 2, 2) or baskets.max() < 2:
        return log
    label = shown(table.labels[table.found["basket"]])
    text = f"{table.name}: {label} counts up within each user, so it gives their order"
    warn(Remark(text, remedy=f"If not, pass {option('position', False)}."))
    table.found["position"] = table.found["basket"]
    return replace(log, position=position.astype(np.float64))


def _in_order(log: Events) -> Events:
    """Sort by every column, so that nothing depends on the order of the input, and keep each basket in one piece."""
    clocks = [] if log.time is None else [log.time.to_physical().to_numpy()]
    moments = clocks + ([] if log.position is None else [log.position])
    columns = [log.user, *moments]
    if log.basket is not None and moments:
        moment, visit = sort_keys(*moments), dense_ranks(sort_keys(log.user, log.basket))
        opened = np.full(int(visit.max()) + 1, moment.max())
        np.minimum.at(opened, visit, moment)
        start = np.where(log.basket >= 0, opened[visit], moment)
        columns = [log.user, start, log.basket, moment - start]
        del visit, start, moment
    elif log.basket is not None:
        columns.append(log.basket)
    columns += [column for column in (log.item, log.event, log.weight) if column is not None]
    return replace(log._subset(np.argsort(sort_keys(*columns))), reading=log.reading)
