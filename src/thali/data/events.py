"""Reading event logs."""

from dataclasses import replace
from typing import Any

import numpy as np

from thali.data.columns import decline_namesakes, find_kinds, find_time, open_table
from thali.data.containers import Events
from thali.data.event_ids import event_ids, is_repeat
from thali.data.ids import Ids, Vocabulary, as_list
from thali.data.kinds import is_return, usual_role
from thali.data.names import ignored, name_role, named_by_column, with_names
from thali.data.orders import cancelled_rows, fill_orders, net_of_returns
from thali.data.reading import Like, Reading, following
from thali.data.tables import headers
from thali.data.tables.roles import Column, Columns, Role, Roles, context_roles, locate, match_roles, time_roles
from thali.data.tables.sheet import Sheet
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.data.visits import read_context, settle_baskets, users_or_devices, with_basket_numbers
from thali.errors import InputError, NoDataError, Remark, Tally, collect_notes, counted, examples, option, warn
from thali.numerics.arrays import Array
from thali.numerics.sorting import dense_ranks, sort_keys


def event_roles(names: Any = None, **given: Columns) -> dict[str, Role]:
    basket = given.get("basket")
    return {
        "user": Role(given.get("user"), headers.ACTOR, required=True),
        "item": Role(given.get("item"), headers.EVENT_ITEM, required=True),
        **time_roles(given.get("time")),
        "basket": Role(False if basket is not None and basket == given.get("position") else basket, headers.ORDER),
        "position": Role(given.get("position"), headers.POSITION),
        "event": Role(given.get("event"), headers.EVENT),
        "weight": Role(given.get("weight"), headers.WEIGHT),
        "id": Role(given.get("id"), headers.EVENT_ID),
        "device": Role(None, headers.DEVICE),
        "names": name_role(names),
    }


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
    id: Column = None,
    context: Columns = (),
    status: Columns = None,
    ignore: Ids = (),
    placeholders: Ids | None = None,
    names: Any = None,
    name_column: Columns = None,
    merge_case: bool = False,
    query: str | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    day_first: bool | None = None,
    like: Any = None,
) -> Events:
    """Read who did what from a path, a frame, (user, item) rows or a users x items SciPy matrix of weights.

    Only `user` and `item` are needed. `time` is a clock that all users share, `position` orders one user's events,
    `basket` groups those that happened together, `event` is their kind, and `weight` is a count, quantity or duration.
    `id` tells an event that was sent twice, `context` lists columns that describe the visit, and `status` shows
    cancelled orders. Each takes a column's name, a dotted path or a position from 0. `ignore` lists items to leave out,
    by id or name, and `placeholders` the ids that mean none. `names` is a column, a mapping or a side file of item
    names, `query` reads from a database's URL, and `like` is a model or a log whose reading to follow.
    docs/input.md has the details.
    """
    like = Like.of(like)
    with collect_notes() as notes:
        if isinstance(data, Events):
            log = data
        else:
            given = {"user": user, "item": item, "time": time, "position": position, "basket": basket, "event": event}
            roles = following(like, event_roles(names, **given, weight=weight, id=id) | context_roles(context))
            options: dict[str, Any] = {"merge_case": merge_case, "placeholders": placeholders, "like": like}
            sheet = open_sheet(data, roles=roles, sep=sep, encoding=encoding, query=query, **options)
            table = _open_log(sheet, roles, header)
            log = _from_table(table, day_first, status)
            reading = Reading.of(data, table.summary(), sheet.choices)
            del sheet, table
            log = replace(in_order(log), returns=log.returns, cancelled=log.cancelled, reading=reading)
            names = names if log.items.names is None else None
        if names is not None or name_column is not None:
            log = replace(log, items=with_names(log.items, names, encoding, name_column))
        fees, earlier = as_list(() if ignore is None else ignore), like.reading.ignored if like else ()
        if fees or earlier:
            unwanted = ignored(log.items, fees, earlier)
            reading = log.reading.ignoring([*fees, *earlier], log.items.take(unwanted))
            kept = log._subset(np.flatnonzero(~np.isin(log.item, unwanted)))
            log = replace(kept, returns=log.returns, cancelled=log.cancelled, reading=reading)
    if log is data and not notes:
        return log
    return replace(log, reading=log.reading.finding(repr(log)[1:-1], log.time).noting(notes, data, names))


def _open_log(sheet: Sheet, roles: Roles, header: bool | None) -> Table:
    found = match_roles(locate(sheet, roles, header)[0] or [], roles)
    if "basket" in found and "user" not in found and roles["user"].given is None:
        if sheet.like is not None and not sheet.is_file:  # guests' orders
            roles = {name: role for name, role in roles.items() if name != "user"}
        elif sheet.like is None or not sheet.like.get("user at"):
            raise InputError(
                f"{sheet.name} has orders, but no column of users or sessions. Name it with {option('user')}, or read "
                "the orders as baskets."
            )
    table = open_table(sheet, roles, header)
    if roles["time"].given is None and table.has_header and "time" not in table:
        find_time(table)
    if roles["event"].given is None:
        find_kinds(table)
    decline_namesakes(table)
    fill_orders(table)
    return table


def _from_table(table: Table, day_first: bool | None, status: Columns) -> Events:
    """Return the usable rows, in the table's order."""
    (users, user), (items, item) = users_or_devices(table), table.ids("item")
    time = table.times(day_first, needed=True)
    if table.like and time is not None and not table.sheet.is_piece:
        time = time.fill_null(strategy="max")  # as if the whole batch had none
    is_cancelled = cancelled_rows(table, status, item >= 0)
    settle_baskets(table, user)
    orders, basket = table.ids("basket") if "basket" in table else (None, None)
    kinds, event = table.ids("event") if "event" in table else (None, None)
    if table.like and kinds is not None and event is not None and event.min() < 0:
        kinds, event = Vocabulary(("", *map(str, kinds))), event + 1
    remedy = f"Correct it, or pass {option('position', False)}"
    position = table.numbers("position", remedy) if "position" in table else None
    present = {"user": user >= 0 if basket is None else (user >= 0) | (basket >= 0), "item": item >= 0}
    if time is not None:
        present["time"] = time.is_not_null().to_numpy()
    if position is not None:
        present["position"] = ~np.isnan(position)
    if event is not None:
        present["event"] = event >= 0
    keep = table.complete_rows(present)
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
        weight=_weights(table, keep, kinds, event),
        context=read_context(table),
    )
    table.note_outcomes("weight")
    log = replace(log, id=event_ids(table, log))
    table.leave_out(np.flatnonzero(keep & (repeats := is_repeat(log))), "whose event's id came before", [])
    if table.sheet.is_file and len(users) in (1, len(table)) and len(table) >= 20 and not table.like:
        cause = "it has one user" if len(users) == 1 else "every user has one event"
        text = f"{table.name}: {cause}, which shows nothing of what goes together"
        warn(Remark(text, remedy=f"If the column of users is another, name it with {option('user')}."))
    if time is None and position is None and table.roles["position"].given is None:
        log = with_basket_numbers(log, table)
    log = _without_undone(log, table, keep & ~repeats, is_cancelled)
    if not len(log.users) and not table.like:
        raise NoDataError(f"{table.name} holds no data: no usable row has a user.")
    return log


def _weights(table: Table, keep: Array, kinds: Vocabulary | None, event: Array | None) -> Array | None:
    if "weight" not in table:
        return None
    weight = table.amounts("weight")
    if len(blank := np.flatnonzero(keep & np.isnan(weight))) and not table.like:
        warn(Tally(f"{table.name}: gave a weight of 1 to", len(blank), "row", " with none", table.example(blank)))
    weight[np.isnan(weight)] = 1
    if kinds is None or event is None or not (keep & (weight == 0)).any():
        return weight
    # A quantity may be 0 for every view, and a duration for every purchase.
    if len(unweighed := np.setdiff1d(event[keep & (weight == 0)], event[keep & (weight != 0)])):
        text = f"{table.name}: gave a weight of 1 to {counted(len(unweighed), 'kind')} of event that always had 0"
        warn(Remark(text, examples(kinds.take(unweighed))))
    return np.where(np.isin(event, unweighed), 1, weight)


def _without_undone(log: Events, table: Table, keep: Array, is_cancelled: Array) -> Events:
    """Keep the marked rows, but for cancelled orders, returns and what those undo."""
    is_sold, is_undone, returns = keep & ~is_cancelled, keep & is_cancelled, None
    is_undone = is_undone if log.weight is None else is_undone & (log.weight > 0)
    if log.weight is not None and (is_sold & (log.weight <= 0)).any():
        rows = np.flatnonzero(is_sold & (log.weight <= 0))
        table.leave_out(rows, "whose weight is 0 or less, such as returns", ["weight"])
        kind = _undoable_kinds(log)
        buyer = np.where(log.user >= 0, log.user, -1 if log.basket is None else -2 - log.basket)
        groups = np.where(is_sold, sort_keys(buyer, log.item, kind), -1)
        left = net_of_returns(groups, log.weight, *_moments(log))
        is_returned = is_sold & (log.weight > 0) & (left == 0)
        table.leave_out(np.flatnonzero(is_returned), "that a return undid", [])
        returns = _some(replace(log, weight=-left), is_sold & (left < 0) & (kind < 0))
        is_settled = is_sold & (log.weight < 0) & (left == 0)
        log = replace(log, weight=np.where((left > 0) | is_settled, left, log.weight))
        is_sold, is_undone = is_sold & (left > 0), is_undone | is_returned | is_settled
    sold = log if is_sold.all() else log._subset(np.flatnonzero(is_sold))
    return replace(sold, returns=returns, cancelled=_some(log, is_undone))


def _undoable_kinds(log: Events) -> Array:
    """A negative weight undoes rows of its own kind. Purchases and their refunds are one kind, -1."""
    if log.kinds is None or log.event is None:
        return np.full(len(log), -1)
    is_sale = [kind == "" or usual_role(kind) == "purchase" or is_return(kind) for kind in log.kinds]
    return np.where(np.array(is_sale)[log.event], -1, log.event)


def _some(log: Events, chosen: Array) -> Events | None:
    return in_order(log._subset(np.flatnonzero(chosen))) if chosen.any() else None


def _moments(log: Events) -> list[Array]:
    clocks = [] if log.time is None else [log.time.to_physical().to_numpy()]
    return clocks + ([] if log.position is None else [log.position])


def in_order(log: Events) -> Events:
    """Sort by every column, so that nothing depends on the order of the input, and keep each basket in one piece."""
    if len(log) < 2:
        return log
    moments = _moments(log)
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
    columns += [positions for _, positions in log.context.values()]
    return log._subset(np.argsort(sort_keys(*columns)))
