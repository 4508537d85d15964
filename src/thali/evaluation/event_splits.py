"""Splitting a log of events, and telling which rows of a test file a model already holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.engine.snapshots import as_numbers
from thali.errors import InputError, counted, option, warn
from thali.evaluation.splits import Folds, SplitPlan, random_splits, time_splits
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, run_starts

_LEAST_KNOWN = 0.1  # of the test period's users
_LEAST_RETURNING = 0.05  # of users
_NEARLY_ALL, _FEWEST_OVERLAPPING = 0.9, 10  # users


def step_numbers(log: Events) -> Array:
    """Number each row's step: a basket, or a single event."""
    starts = log._steps()
    return np.arange(len(starts) - 1).repeat(np.diff(starts))


def is_ordered(log: Events) -> bool:
    return log.time is not None or log.position is not None


def users_return(log: Events) -> bool:
    """Tell whether enough users have a second step to show what comes next."""
    owners = log.user[log._steps()[:-1]]
    returning = np.bincount(owners[owners >= 0]) > 1
    return bool(returning.mean() >= _LEAST_RETURNING or returning.sum() >= 1000)


def has_role(model: Any, log: Events, role: str) -> Array:
    """Mark the rows whose kind is "shown", say, to a model."""
    if log.kinds is None or log.event is None:
        return np.zeros(len(log), bool)
    return np.array([*(model._role_of(kind) == role for kind in log.kinds), False])[log.event]


def closing_times(log: Events) -> pl.Series | None:
    """Give each row its basket's latest time, so that a cut keeps baskets whole and trains on nothing later."""
    if log.time is None:
        return None
    return pl.DataFrame({"step": step_numbers(log), "time": log.time}).select(pl.max("time").over("step"))["time"]


def event_folds(log: Events, plan: SplitPlan, rng: np.random.Generator) -> Folds:
    has_steps = users_return(log)
    forward = "time" if log.time is not None else "last"
    split = plan.split or (forward if is_ordered(log) and has_steps else "random")
    if split == "random":
        by_basket = log.basket is not None and has_steps
        groups = step_numbers(log) if by_basket else np.unique(pack(log.user, log.item), return_inverse=True)[1]
        return random_splits(groups, plan.folds, plan.test_size, rng)
    if split != "last":
        folds = list(time_splits(replace(plan, split="time"), closing_times(log)))
        train, test = (np.setdiff1d(log.user[rows], -1) for rows in folds[-1])
        if plan.split is not None or np.isin(test, train).mean() >= _LEAST_KNOWN:
            return iter(folds)
        warn("Few of the latest users were seen earlier, so each user's last basket is held out instead.")
    if not is_ordered(log):
        raise InputError(f"{option('split', 'last')} needs a column of times or positions.", argument="split")
    return _last_steps(log.user, step_numbers(log), plan.folds)


def _last_steps(user: Array, step: Array, folds: int) -> Iterator[tuple[Array, Array]]:
    """Hold out each user's last step, and in earlier folds the ones before it. A user's first step always trains."""
    firsts = run_starts(user)
    person = firsts.cumsum() - 1
    back = step[np.append(firsts[1:], True)][person] - step
    may_go = (user >= 0) & (step > step[firsts][person])
    for fold in range(folds - 1, -1, -1):
        if not (held := may_go & (back == fold)).any():
            raise InputError(f"No user has more than {fold + 1} baskets or events, so none can be held out.")
        yield np.flatnonzero(~may_go | (back > fold)), np.flatnonzero(held)


def unseen_events(model: Any, test: Events) -> Events:
    """Leave out the rows of `test` that a model holds, with a warning."""
    past = model._events()
    can_match = (test.user >= 0) & ~has_role(model, test, "shown")
    user = np.append(test.users.positions_in(past.users), -1)[test.user]
    item = test.items.positions_in(past.items)[test.item]
    if past.time is not None and test.time is not None:
        seen = _seen_at_times(past, test, user, item, can_match)
    else:
        seen = _seen_in_order(past, test, user, item)
    if seen.any() and seen[can_match].all():
        raise InputError(
            "The held-out events are ones that the model was trained on. Give later events.", argument="test"
        )
    if not seen.any():
        return test
    warn(f"Left out {counted(int(seen.sum()), 'held-out event')} that the model has already seen.")
    return test._subset(np.flatnonzero(~seen))


def _seen_at_times(past: Events, test: Events, user: Array, item: Array, can_match: Array) -> Array:
    """A basket is old if its user had one of its items at one of its times."""
    assert past.time is not None and test.time is not None
    times, step = as_numbers(test.time), step_numbers(test)
    rows = pl.DataFrame({"user": user, "item": item, "time": times.round(3), "step": step})
    known = pl.DataFrame({"user": past.user, "item": past.item, "time": as_numbers(past.time).round(3)})
    old = rows.filter(can_match).join(
        known.filter(past.user >= 0).cast(rows.drop("step").schema), known.columns, how="semi"
    )
    seen = np.isin(step, old["step"].to_numpy())
    # A model need not hold all that it was given: returned orders, bots and forgotten users go. So where the file
    # repeats a period, all of that period is old.
    overlap = times <= times[seen].max(initial=-np.inf)
    return seen | overlap if 2 * seen[can_match].sum() > overlap[can_match].sum() else seen


def _seen_in_order(past: Events, test: Events, user: Array, item: Array) -> Array:
    """Without times, a repeat is old only if nobody repeats, or if the file starts as the user's history ends."""
    pairs = pack(past.user, past.item)[past.user >= 0]
    is_repeat = (user >= 0) & (item >= 0) & np.isin(pack(user, item), pairs)
    if len(np.unique(pairs)) == len(pairs) or is_repeat.all():
        return is_repeat
    seen, n_users, n_overlapping = np.zeros(len(test), bool), 0, 0
    starts = np.searchsorted(past.user, np.arange(len(past.users) + 1))
    firsts = np.flatnonzero(run_starts(test.user))
    for first, last in zip(firsts, np.append(firsts[1:], len(test)), strict=True):
        if (own := user[first]) >= 0:
            length = _overlap(past.item[starts[own] : starts[own + 1]], item[first:last])
            seen[first : first + length] = True
            n_users, n_overlapping = n_users + 1, n_overlapping + (length > 0)
    # Some users really do start where they left off, but not nearly all.
    return seen if n_overlapping >= max(_NEARLY_ALL * n_users, _FEWEST_OVERLAPPING) else np.zeros(len(test), bool)


def _overlap(earlier: Array, later: Array) -> int:
    """Return the greatest length at which one sequence ends with the items that the other starts with, in any order."""
    length = min(len(earlier), len(later))
    ending, starting = (np.cumsum(np.sin(items[:length] + 1.0)) for items in (earlier[::-1], later))  # fingerprints
    return int(np.flatnonzero(np.abs(ending - starting) < 1e-10).max(initial=-1)) + 1
