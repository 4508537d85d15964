"""From a reader's `Events` to a `History`: steps, kinds, strengths and times, coded alike in a fit and after it."""

import datetime
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.ids import Unknown, Vocabulary, as_list
from thali.data.tables import headers
from thali.data.tables.roles import Role, match_roles
from thali.data.tables.sources import is_path, open_sheet
from thali.data.tables.times import TimeError, parse_times
from thali.engine.snapshots import as_numbers, has_dates
from thali.errors import InputError, blaming, examples, option, shown, warn
from thali.events.queries.evidence.candidates import Questions
from thali.events.queries.evidence.outliers import without_stray_dates
from thali.events.queries.histories import listed_history, merged, with_people
from thali.events.queries.unsold import Assortment
from thali.events.record.coding import Coding
from thali.events.record.columns import KINDS
from thali.events.record.fitted import EventRecord
from thali.events.record.history import History
from thali.numerics.arrays import Array, single
from thali.numerics.keys import run_starts


def history_of(log: Events, coding: Coding, times: Array | None) -> History:
    """Code a log's rows in their own order: each guest's basket, then each user. Items keep the log's positions."""
    steps = log._steps()
    guests = steps[:-1][log.user[steps[:-1]] < 0]
    starts = np.concatenate([guests, np.searchsorted(log.user, np.arange(len(log.users) + 1))])
    opens = np.full(len(log), not coding.has_steps)
    opens[steps[:-1]] = True
    kinds = np.zeros(len(log), np.uint8)
    is_goal = np.ones(len(log), bool)
    if log.kinds is not None and len(coding.kinds):
        known = log.kinds.positions_in(coding.kinds)
        if len(unknown := np.flatnonzero(known < 0)):
            warn(
                f"The fit saw no event of the kind {examples(log.kinds.take(unknown).ids)}: counted as its rarest kind."
            )
        known[unknown] = len(coding.kinds) - 1
        kinds, is_goal = np.minimum(known, KINDS - 1).astype(np.uint8)[log.event], (known < coding.n_goals)[log.event]
    strength = np.zeros(0, np.float32)
    if coding.typical_weight:
        weights = np.ones(len(log)) if log.weight is None else log.weight / coding.typical_weight
        strength = single(np.log2(1 + weights).clip(1e-3, 40))
    time = np.zeros(0) if times is None else times[steps[:-1]].repeat(np.diff(steps))
    return History(starts.astype(np.int64), np.array(log.item), opens, kinds, is_goal, time, strength)


def joined_history(log: Events, record: EventRecord, assortment: Assortment) -> tuple[Vocabulary, Vocabulary, History]:
    """Return the users, the items and the history of a model that has taken in another log."""
    # A name stands for its item here, as in a query.
    known = assortment.items.encode(log.items.ids)
    items = record.items.extended(assortment.items.take(np.unique(known[known >= assortment.n_sold])))
    items = items.extended(log.items.take(np.flatnonzero(known < 0)))
    users, old = record.users.extended(log.users), record.evidence.history
    new = _later_history(replace(log, item=items.encode(log.items.ids)[log.item]), record)
    n_guests = new.n_people - len(log.users)
    old = with_people(old, len(record.users), len(users) - len(record.users), n_guests)
    people = np.append(np.arange(old.n_people - n_guests, old.n_people), log.users.positions_in(users))
    by_time = len(new.time) > 0 and log.time is not None
    history = merged(old, new, people, by_time=by_time, joining=log.basket is None and log.position is None)
    return users, items, without_stray_dates(history, record.evidence.clock.period)


def newcomer(
    history: Any, read: Callable[[Any], Events], record: EventRecord, assortment: Assortment, unknown: Unknown
) -> tuple[Questions, Array]:
    """Ask about someone who is not in the model, from a list of items or a table. Return those items too."""
    now, remedy = record.evidence.clock.now, "left out of the history"
    if not _is_table(history):
        given = assortment.items.resolve_set(as_list(history), "item", unknown, remedy)
        positions = assortment.stand_ins(given)
        events = listed_history(positions[positions >= 0], record, now)
    else:
        log = read(history if isinstance(history, Events) else _as_one_user(history))
        given = assortment.items.resolve_set(log.items.ids, "item", unknown, remedy)
        positions = assortment.stand_ins(given)[log.item]
        if len(log.users) > 1:
            raise InputError(f"A history is one person's events, but this has several users' ({examples(log.users)}).")
        events = _later_history(replace(log, item=positions), record)
        steps, known = events.opens.cumsum()[positions >= 0], positions >= 0
        events = events.gathered(np.array([0, known.sum()]), known)._replace(opens=run_starts(steps))
        now = float(events.time.max(initial=now))
    return Questions.about(events, np.zeros(1, np.int64), now)._replace(person=np.array([-1])), given


def _is_table(history: Any) -> bool:
    if isinstance(history, list | tuple):
        return bool(history) and isinstance(history[0], Mapping)
    if is_path(history):
        return not isinstance(history, str)  # text is an item's id
    return isinstance(history, Events | Mapping | pl.LazyFrame) or len(getattr(history, "shape", ())) > 1


def _as_one_user(table: Any) -> Any:
    """Give a table of events a user, if it has none."""
    sheet = open_sheet(table, name="history")
    labels = sheet.header or next(iter(sheet.head), [])
    if "user" in match_roles(labels, {"user": Role(None, headers.USER)}):
        return sheet
    columns = sheet.columns(0 if sheet.header else 1)
    return pl.DataFrame({**dict(zip(labels, columns, strict=False)), "user": np.zeros(len(columns[0]), np.int64)})


def _later_history(log: Events, record: EventRecord) -> History:
    clock, times = record.evidence.clock, None
    if clock.period:
        times = np.full(len(log), clock.now) if log.time is None else _on_clock(log.time, record, "The events' times")
    return history_of(log, record.coding, times)


def moment(at: Any, record: EventRecord) -> float:
    """Return the time that a list is for."""
    if at is None:
        return record.evidence.clock.now
    if not record.evidence.clock.period:
        raise InputError(f"{option('at')} needs a model that was fitted on a log with times.", argument="at")
    with suppress(ValueError):  # plain values must not need Polars' threads, which a forked child lacks
        if record.coding.is_dated:
            date = datetime.datetime.fromisoformat(str(at).strip())
            return date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp()
        if math.isfinite(number := float(str(at))):
            return number
    with blaming("at"):
        with suppress(TimeError):
            if not (time := parse_times(pl.Series([str(at)]), None)).has_nulls():
                return float(_on_clock(time, record, option("at"))[0])
        example = "'2026-01-31'" if record.coding.is_dated else "a number"
        raise InputError(f"{option('at')} must be a time, such as {example}, but got {shown(at)}.")


def _on_clock(times: pl.Series, record: EventRecord, what: str) -> Array:
    values = as_numbers(times)
    if has_dates(times) != record.coding.is_dated or not np.isfinite(values).all():
        wanted = "dates, such as '2026-01-31'" if record.coding.is_dated else "numbers"
        raise InputError(f"{what} must be like the fitted log's times, which are {wanted}, but got {shown(times[0])}.")
    return values
