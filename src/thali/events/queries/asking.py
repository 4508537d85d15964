"""From a query's arguments to requests: who is asked about, when, from where, and with what in their cart."""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.ids import Unknown, as_list, spelling
from thali.data.items import SideTable
from thali.data.tables import headers
from thali.data.tables.roles import Role, match_roles
from thali.data.tables.sources import is_path, open_sheet
from thali.data.tables.times import TimeError, as_moment, parse_times
from thali.errors import InputError, blaming, examples, option, shown
from thali.events.features.requests import Requests
from thali.events.log.history import History
from thali.events.log.intake import coded_later, on_clock, split_shown
from thali.events.log.log import EventLog
from thali.events.record import EventRecord
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows

_SPAN = re.compile(r"\s*(\d+\.?\d*)\s*([a-z]+)\s*")
_SECONDS = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86_400),
    **dict.fromkeys(("w", "week"), 604_800),
    **dict.fromkeys(("mo", "month"), 2_629_800),
    **dict.fromkeys(("y", "year"), 31_557_600),
}


class Visit(NamedTuple):
    """What a query says beside its users. It holds for each of them."""

    at: float | None = None
    context: Mapping[int, int] = {}  # the code of each of the log's context columns that is given, by its place
    traits: Mapping[str, Any] = {}  # values of the user table's columns
    history: History | None = None  # one person's events that the model lacks
    cart: Array = np.zeros(0, np.int32)
    is_anonymous: bool = False  # only the person's groups count, and what they dislike or have passed over

    def requests(self, log: EventLog, people: Array) -> Requests:
        history, now = log.histories(people), log.clock.now if self.at is None else self.at
        if now < log.clock.now:
            history = history.where(history.time <= now)
        in_order = self.cart[:0] if log.coding.has_baskets else self.cart
        if self.history is not None and self.at is None:
            now = float(self.history.time.max(initial=now))
        # Without baskets to learn carts from, a cart's items are the latest events.
        if self.history is not None or len(in_order):
            given = [] if self.history is None else [self.history]
            history = History.joined([history, *given, listed_history(in_order, log, now)])
            history = history.regrouped(np.zeros(len(history.item), np.int64), 1)
        requests = Requests.of(log, history, people, now)
        for column, code in self.context.items():
            requests.context[:, column] = code
        requests.knows_hour[:] |= self.at is not None
        carts = Rows.one(np.unique(self.cart).astype(np.int32)) if len(self.cart) > len(in_order) else requests.carts
        history = requests.history.take(np.full(len(people), -1)) if self.is_anonymous else requests.history
        return requests.changed(history=history, carts=carts, traits=dict(self.traits))


def context_of(context: Any, log: EventLog, users: SideTable | None) -> tuple[dict[int, int], dict[str, Any]]:
    """Split a query's `context` into the codes of the visit's columns, and the values of the user table's."""
    if context is None:
        return {}, {}
    if not isinstance(context, Mapping):
        problem = (
            f"{option('context')} must map columns to values, as in {{'country': 'Germany'}}, but got {shown(context)}."
        )
        raise InputError(problem, argument="context")
    visit, table = list(log.coding.context), [column.label for column in users.columns] if users else []
    codes, traits = {}, {}
    for label, value in context.items():
        in_visit, in_table = (headers.labelled(labels, str(label)) for labels in (visit, table))
        if in_visit is None and in_table is None:
            known = f"It has {examples(visit + table, 10)}." if visit + table else "It was fitted with none."
            raise InputError(f"The model has no context column {shown(label)}. {known}", argument="context")
        with blaming("context"):
            if in_visit is not None:
                codes[in_visit] = log.coding.context_code(visit[in_visit], value)
            if in_table is not None and spelling(value):
                traits[table[in_table]] = value
    return codes, traits


def moment(at: Any, log: EventLog) -> float | None:
    """Return the time that a list is for."""
    if at is None:
        return None
    if not log.clock.period:
        raise InputError(f"{option('at')} needs a model that was fitted on a log with times.", argument="at")
    with suppress(ValueError):  # plain values must not need Polars' threads, which a forked child lacks
        if log.coding.is_dated and (date := as_moment(at)) is not None:
            return date.replace(tzinfo=datetime.UTC).timestamp()
        if not log.coding.is_dated and math.isfinite(number := float(str(at))):
            return number
    with blaming("at"):
        with suppress(TimeError):
            if not (time := parse_times(pl.Series([str(at)]), None)).has_nulls():
                return float(on_clock(time, log.coding, option("at"))[0])
        example = "'2026-01-31'" if log.coding.is_dated else "a number"
        raise InputError(f"{option('at')} must be a time, such as {example}, but got {shown(at)}.")


def span_of(cooldown: Any, log: EventLog) -> float | None:
    """Return a length of time in the log's own unit."""
    if cooldown is None:
        return None
    if not log.clock.period:
        raise InputError(
            f"{option('cooldown')} needs a model that was fitted on a log with times.", argument="cooldown"
        )
    span = math.nan
    if not log.coding.is_dated:
        with suppress(ValueError):
            span = float(str(cooldown))
    elif isinstance(cooldown, datetime.timedelta):
        span = cooldown.total_seconds()
    elif found := _SPAN.fullmatch(str(cooldown).lower()):
        span = float(found[1]) * _SECONDS.get(
            found[2], _SECONDS.get(found[2].removesuffix("s") * (found[2] != "ms"), math.nan)
        )
    if not 0 <= span < math.inf:
        example = "'7d', '12h' or '30min'" if log.coding.is_dated else "a number in the unit of the log's times"
        raise InputError(
            f"{option('cooldown')} must be a length of time, such as {example}, but got {shown(cooldown)}.",
            argument="cooldown",
        )
    return span


def history_of(
    history: Any, read: Callable[[Any], Events], record: EventRecord, unknown: Unknown, at: float | None
) -> History:
    """Code one person's events, from a list of items, oldest first, or from a table."""
    log, items, remedy = record.log, record.inventory.items, "left out of the history"
    with blaming("history"):
        if not is_table(history):
            positions = items.resolve_set(as_list(history), "item", unknown, remedy)
            return listed_history(positions[positions >= 0], log, log.clock.now if at is None else at)
        events = read(history if isinstance(history, Events) else _as_one_user(history))
        if len(events.users) > 1:
            raise InputError(
                f"A history is one person's events, but this has several users' ({examples(events.users)})."
            )
        if not len(events):
            return listed_history(np.zeros(0, np.int32), log, 0)
        positions = items.resolve_set(events.items.ids, "item", unknown, remedy)
        clock = log.clock if at is None else replace(log.clock, now=at)
        _, rows = coded_later(events, log.coding, clock, np.zeros(1), positions)
        own = split_shown(rows.where(rows.events.item >= 0))[0].events
        return own._replace(context=np.where(own.context < log.coding.context_sizes, own.context, -1).astype(np.int16))


def listed_history(items: Array, log: EventLog, now: float) -> History:
    """Make one person's history from items, oldest first, each a step of its own that has only just happened."""
    count, none = len(items), np.zeros(0, np.int64)
    columns = items.astype(np.int32), np.ones(count, bool), np.zeros(count, np.uint8), np.zeros(count, np.uint8)
    time, context = (
        np.full(count * bool(log.clock.period), now),
        np.full((count, len(log.coding.context)), -1, np.int16),
    )
    return History(np.array([0, count]), *columns, time, log.coding.strengths(None, count), none, none, context)


def is_table(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and isinstance(given[0], Mapping)
    if is_path(given):
        return not isinstance(given, str)  # text is an item's id
    return isinstance(given, Events | Mapping | pl.LazyFrame) or len(getattr(given, "shape", ())) > 1


def _as_one_user(table: Any) -> Any:
    """Give a table of events a user, if it has none."""
    if isinstance(table, list) and not any(_has_user(list(row)) for row in table if isinstance(row, Mapping)):
        return [{**row, "user": "someone"} if isinstance(row, Mapping) else row for row in table]
    sheet = open_sheet(table, name="history")
    if _has_user(labels := sheet.header or next(iter(sheet.head), [])):
        return sheet
    columns = sheet.columns(0 if sheet.header else 1)
    return pl.DataFrame({**dict(zip(labels, columns, strict=False)), "user": ["someone"] * len(columns[0])})


def _has_user(labels: list[str]) -> bool:
    return "user" in match_roles(labels, {"user": Role(None, headers.USER)})
