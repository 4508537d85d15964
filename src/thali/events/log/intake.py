"""From the readers' results to arrays: steps, kinds, strengths and times, coded alike in a fit and after it."""

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.impressions import Impressions
from thali.engine.snapshots import as_numbers, has_dates
from thali.errors import InputError, shown
from thali.events.log.clock import Clock
from thali.events.log.coding import Coding
from thali.events.log.history import SHOWN, UNDO, History
from thali.events.log.impressions import OPEN, SLOTS, Shown, Slates
from thali.events.log.log import Arrivals
from thali.numerics.arrays import Array, joined, single
from thali.numerics.hashing import hashed, mixed
from thali.numerics.keys import pack, run_starts

_SAME_TIME = -1  # the basket of a cancellation that names none


def coded(log: Events, coding: Coding, people: Array, items: Array, times: Array | None) -> tuple[Coding, Arrivals]:
    """Code a log's rows in their own order. `people` and `items` are those of its ids, and `times` of its rows."""
    count, steps = len(log), log._steps() if len(log) > 1 else np.arange(len(log) + 1)
    opens = np.full(count, not coding.has_steps)
    opens[steps[:-1]] = True
    kinds = roles = np.zeros(count, np.uint8)
    if log.kinds is not None and log.event is not None:
        coding, codes, their_roles = coding.with_kinds(log.kinds)
        kinds, roles = codes[log.event], their_roles[log.event]
    coding, context = coding.with_context(log.context, count)
    baskets = ids = np.zeros(0, np.int64)
    if log.basket is not None and log.baskets is not None:
        texts = log.baskets.cast(pl.String) if len(log.baskets) > 100 else list(map(str, log.baskets))
        baskets = np.append(hashed(texts).view(np.int64) | 1, 0)[log.basket]
    if log.id is not None:
        ids = log.id.view(np.int64)
    time = np.zeros(0) if times is None else times[steps[:-1]].repeat(np.diff(steps))
    columns = items.astype(np.int32)[log.item], opens, kinds, roles, time, coding.strengths(log.weight, count)
    events = History(np.array([0, count]), *columns, baskets, ids, context)
    return coding, Arrivals(np.append(people, -1).astype(np.int32)[log.user], events, times)


def coded_later(log: Events, coding: Coding, clock: Clock, people: Array, items: Array) -> tuple[Coding, Arrivals]:
    """Code rows that come after the fit. Without times, they happen now."""
    if not clock.period:
        return coded(log, coding, people, items, None)
    if log.time is not None:
        return coded(log, coding, people, items, on_clock(log.time, coding, "The events' times"))
    coding, new = coded(log, coding, people, items, np.full(len(log), clock.now))
    return coding, new._replace(moments=None)


def as_undoing(new: Arrivals, amounts: Array | None, *, cancels: bool) -> Arrivals:
    """Turn rows into returns, or into cancellations of the very same purchase.

    A cancellation of no amount is a return that its own batch settled. It is kept so as to be known if it comes again.
    """
    events, none = new.events, np.zeros(len(new.person), np.int64)
    baskets = events.basket if len(events.basket) else none
    is_whole = none + cancels * (True if amounts is None else amounts > 0)
    names = np.where(events.event_id != 0, events.event_id, baskets) if len(events.event_id) else baskets
    events = events._replace(
        role=np.full_like(events.role, UNDO),
        basket=np.where(baskets != 0, baskets, _SAME_TIME) * cancels,
        strength=events.strength + single(100 * is_whole[: len(events.strength)]),
        event_id=mixed(mixed(names + is_whole) ^ pack(new.person, events.item)) * (names != 0),  # not its purchase's
    )
    return new._replace(events=events)


def in_order(parts: list[Arrivals]) -> Arrivals:
    """Join some rows, and put their steps in order of time."""
    if len(parts) == 1 and (len(parts[0].person) == 1 or not len(parts[0].events.time)):
        return parts[0]
    events, count = History.joined([part.events for part in parts]), sum(len(part.person) for part in parts)
    order = np.argsort(events.time, kind="stable") if len(events.time) else np.arange(count)
    moments = np.concatenate([part.events.time if part.moments is None else part.moments for part in parts])
    person = np.concatenate([part.person for part in parts])[order]
    has_moments = any(part.moments is not None for part in parts)
    return Arrivals(person, events.gathered(np.array([0, count]), order), moments[order] if has_moments else None)


def split_shown(new: Arrivals) -> tuple[Arrivals, Slates]:
    """Take out the rows of a kind that only says that an item was on screen. Those of one moment are one list."""
    events, rows = new.events, np.flatnonzero(new.events.role == SHOWN)
    if not len(rows):
        return new, Slates.none(events.context.shape[1])
    times = new.moments if new.moments is not None else events.time if len(events.time) else np.zeros(len(events.item))
    unknown = np.full(len(rows), OPEN, np.int8)
    shown_rows = Shown(new.person[rows], events.item[rows], times[rows], unknown, unknown)
    lists = (run_starts(times[rows]) | run_starts(new.person[rows])).cumsum()
    return new.where(events.role != SHOWN), Slates.of(shown_rows, lists, events.context[rows], {})


def coded_impressions(
    table: Impressions, coding: Coding, clock: Clock, people: Array, items: Array
) -> tuple[Coding, Slates]:
    count, unknown = len(table), np.full(len(table), OPEN, np.int8)
    times = np.full(count, clock.now)
    if table.time is not None and clock.period:
        times = on_clock(table.time, coding, "The impressions' times")
    elif table.time is not None:
        times = as_numbers(table.time)
    slot = unknown if table.slot is None else np.nan_to_num(table.slot.clip(0, SLOTS - 1), nan=-1).astype(np.int8)
    person, clicked = (
        np.append(people, -1).astype(np.int32)[table.user],
        unknown if table.clicked is None else table.clicked,
    )
    lists = np.unique(times, return_inverse=True)[1]
    if table.impression is not None:
        lists = np.where(table.impression >= 0, table.impression + count, lists)
    coding, context = coding.with_context(table.context, count)
    rows = Shown(person, items.astype(np.int32)[table.item], times, slot, clicked.astype(np.int8))
    return coding, Slates.of(rows, lists, context, table.numbers)


def both_slates(one: Slates, other: Slates) -> Slates:
    if not len(one.rows.item) or not len(other.rows.item):
        return one if len(one.rows.item) else other
    sizes = np.append(np.diff(one.starts), np.diff(other.starts))
    numbers = {
        name: np.concatenate([part.numbers.get(name, np.full(len(part.rows.item), np.nan)) for part in (one, other)])
        for name in one.numbers | other.numbers
    }
    context = np.concatenate([one.context, other.context])
    return Slates.of(joined([one.rows, other.rows]), np.arange(len(sizes)).repeat(sizes), context, numbers)


def on_clock(times: pl.Series, coding: Coding, what: str) -> Array:
    values = as_numbers(times)
    if has_dates(times) != coding.is_dated or not np.isfinite(values).all():
        wanted = "dates, such as '2026-01-31'" if coding.is_dated else "numbers"
        raise InputError(f"{what} must be like the fitted log's times, which are {wanted}, but got {shown(times[0])}.")
    return values
