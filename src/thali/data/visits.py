"""Whose each row of a log is, which rows happened together, and in what context."""

from dataclasses import replace

import numpy as np
import polars as pl

from thali.data.containers import Context, Events
from thali.data.ids import Vocabulary, compact
from thali.data.tables import headers
from thali.data.tables.table import Table
from thali.data.tables.values import MISSING_WORDS, factorize
from thali.errors import Remark, examples, option, shown, warn
from thali.numerics.arrays import Array

_NO_BASKET = (MISSING_WORDS - {""}) | {"0", "-1"}


def users_or_devices(table: Table) -> tuple[Vocabulary, Array]:
    """Number the users. A row with no account belongs to its device, if the log has those."""
    if "user" not in table:
        return Vocabulary(()), np.full(len(table), -1, np.int32)
    users, user = table.ids("user")
    if "device" not in table or user.min() >= 0:
        table.found.pop("device", None)
        return users, user
    devices, device = table.ids("device")
    strangers = devices.decode(np.arange(len(devices))).cast(pl.String)
    if strangers.str.contains(r"^\d{1,9}$").all():  # which may be an account's number too
        strangers = "device " + strangers
    ids, positions = factorize(users.decode(np.arange(len(users))).cast(pl.String), strangers)
    row = np.where(user >= 0, user, np.where(device >= 0, len(users) + device, -1))
    users, user = compact(ids, np.append(positions, np.int32(-1))[row])
    return table.sheet.as_before(users, "user"), user


def read_context(table: Table) -> Context:
    """Return the columns that describe the visit, as text. One that later data lacks is blank."""
    context: Context = {}
    for role in (role for role in table.roles if role.startswith("context")):
        given = (*table.roles[role].earlier, table.roles[role].given)[0]
        name = given if isinstance(given, str) else table.labels[table.found[role]]
        column = table.text(table.found[role]) if role in table else pl.Series([None] * len(table), dtype=pl.String)
        context[name] = table.sheet.ids(column, role="context", noting=False)
    if context:
        table.sheet.choices["context"] = tuple(context)
    return context


def settle_baskets(table: Table, user: Array) -> None:
    """Take sessions for baskets where nothing else groups the rows: for guests, and in a log with no order."""
    is_ordered = "time" in table or "position" in table
    if "basket" in table and "time" in table:
        _blank_placeholders(table, user)
    at = table.spare_named(headers.SESSION)
    if at is None or table.roles["basket"].given is not None or (user.min() >= 0 and (is_ordered or "basket" in table)):
        return
    if "basket" in table:
        orders = table.text(table.found["basket"]).set(pl.Series(table.ids("basket")[1] < 0), None)
        sessions = ("session " + table.text(at)).set(pl.Series(user >= 0), None)
        if (filled := orders.fill_null(sessions)).null_count() < orders.null_count():
            table.columns[table.found["basket"]] = filled
        return
    if is_ordered:
        table.columns[at] = table.columns[at].set(pl.Series(user >= 0), None)
        table.unkept.add("basket")  # in later data too, these are sessions, and only guests' baskets
    table.found["basket"] = at


def _blank_placeholders(table: Table, user: Array) -> None:
    """Where rows outside any order have 0 for one, each user's would make one basket.

    Such a value is shared by several users, unlike the real orders.
    """
    orders, order = table.ids("basket")
    if not (suspects := [one for one in _NO_BASKET if orders.positions([one])[0] >= 0]):
        return
    is_suspect = np.isin(order, orders.positions(suspects))
    real = pl.DataFrame({"order": order, "user": user}).filter(~is_suspect & (order >= 0))
    is_shared = len(np.unique(user[is_suspect])) > 2 and real.n_unique() <= 1.1 * real["order"].n_unique()
    if is_shared or (table.like and table.like.get("no order")):
        table.columns[table.found["basket"]] = table["basket"].set(pl.Series(is_suspect), None)
        table.sheet.choices["no order"] = True
        text = f"{table.name}: took a basket's id that many users share to mean that there is none"
        warn(Remark(text, examples(sorted(suspects))))


def with_basket_numbers(log: Events, table: Table) -> Events:
    """Take baskets' numbers for positions if each user counts their own, from 0 or 1.

    Numbers that a shop gives to all its orders are never shared between users, and need not follow time.
    """
    if log.basket is None or log.baskets is None or log.basket.min() < 0 or log.user.min() < 0:
        return log
    if (numbers := log.baskets.cast(pl.Int64, strict=False)).has_nulls():
        return log
    position = numbers.to_numpy()[log.basket]
    if not (table.like.get("counted baskets") if table.like else _count_up(log.user, position)):
        return log
    if not table.like:
        label = shown(table.labels[table.found["basket"]])
        text = f"{table.name}: {label} counts up within each user, so it gives their order"
        warn(Remark(text, remedy=f"If not, pass {option('position', False)}."))
    table.found["position"], table.sheet.choices["counted baskets"] = table.found["basket"], True
    table.unkept.add("position")
    return replace(log, position=position.astype(np.float64))


def _count_up(user: Array, position: Array) -> bool:
    users = pl.DataFrame({"user": user, "at": position}).group_by("user")
    counts = users.agg(first=pl.min("at"), last=pl.max("at"), baskets=pl.n_unique("at"))
    first, last, baskets = (counts[name].to_numpy() for name in ("first", "last", "baskets"))
    counted_up = (first >= 0) & (first <= 1) & (last - first < 2 * baskets)
    return counted_up.sum() > max(len(first) / 2, 2) and baskets.max() > 1
