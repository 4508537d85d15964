"""Deciding how to read a log: whether it has order, baskets, kinds and weights."""

from typing import Any

import numpy as np

from thali.data.containers import Events
from thali.data.ids import Vocabulary, as_list, is_one
from thali.engine.snapshots import as_numbers, has_dates, period
from thali.errors import InputError, examples, option, shown, warn
from thali.events.queries.evidence.outliers import ordinary, without_stray_dates
from thali.events.queries.intake import history_of
from thali.events.record.coding import Coding
from thali.events.record.evidence import Clock
from thali.events.record.history import History
from thali.numerics.arrays import Array

_LEAST_RETURNING = 0.05  # of users
_LEAST_IN_BASKETS = 0.1  # of events


def first_history(log: Events, goal: Any) -> tuple[History, Clock, Coding]:
    """Decide how to read a log, and read it. Guests follow the users."""
    starts = log._steps()
    sizes, has_steps = np.diff(starts), people_return(log.user[starts[:-1]])
    times = None if log.time is None else as_numbers(log.time)
    is_timed = times is not None and np.ptp(times[starts[:-1]]) > 0
    coding = Coding(
        *_kinds(log, goal),
        has_steps=has_steps,
        has_baskets=bool(has_steps and sizes[sizes > 1].sum() >= _LEAST_IN_BASKETS * len(log)),
        is_dated=log.time is not None and has_dates(log.time),
        typical_weight=0.0 if log.weight is None or not np.ptp(log.weight) else float(np.median(log.weight)),
    )
    clock = Clock(bool(has_steps and log.position is not None), 0.0, 0.0)
    history = history_of(log, coding, times if is_timed else None)
    if is_timed:
        length = period(history.time[history.opens & ordinary(history)])
        history = without_stray_dates(history, length)
        clock = Clock(has_steps, length, float(history.time.max()))
    if not has_steps and (is_timed or log.position is not None):
        warn("Hardly any user has a second basket, so lists go by what is taken together, and not by what comes next.")
    n_guests = history.n_people - len(log.users)
    return history.take(np.roll(np.arange(history.n_people), -n_guests)) if n_guests else history, clock, coding


def people_return(owners: Array) -> bool:
    """Tell from each step's user whether enough have a second one to show what comes next."""
    returning = np.bincount(owners[owners >= 0]) > 1
    return bool(returning.mean() >= _LEAST_RETURNING or returning.sum() >= 1000)


def _kinds(log: Events, goal: Any) -> tuple[Vocabulary, int]:
    """Return the kinds, the goal's first and otherwise the most frequent first, and how many are the goal."""
    if not (is_one(goal) or isinstance(goal, list | tuple)):
        raise InputError(f"goal must be a kind of event or a list of them, but got {shown(goal)}.", argument="goal")
    if log.kinds is None or log.event is None:
        if goal is not None:
            raise InputError(
                f"goal is {shown(goal)}, but the log has no kinds of event. Name their column with {option('event')}.",
                argument="goal",
            )
        return Vocabulary(()), 0
    is_goal = np.full(len(log.kinds), goal is None)
    for kind in [] if goal is None else as_list(goal):
        if (at := int(log.kinds.encode([kind])[0])) < 0:
            raise InputError(
                f"goal names {shown(kind)}, but the log's kinds of event are {examples(log.kinds.ids, 10)}.",
                argument="goal",
            )
        is_goal[at] = True
    if not is_goal.any():
        raise InputError("goal must name at least one kind of event, or be None for all.", argument="goal")
    return log.kinds.take(np.lexsort([-np.bincount(log.event), ~is_goal])), int(is_goal.sum())
