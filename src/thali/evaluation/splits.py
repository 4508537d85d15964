"""Splitting rows into training and test parts."""

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from thali.data.tables.times import TimeError, numbered_dates, parse_times, unix_second
from thali.engine.snapshots import as_numbers, has_dates
from thali.errors import InputError, counted, option, shown, warn
from thali.model.settings import check_value
from thali.numerics.arrays import Array

Split: TypeAlias = Literal["random", "time", "last", "replay"]
Folds: TypeAlias = Iterator[tuple[Array, Array]]

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}  # "m" could be minutes or months
_SPAN = re.compile(r"(\d+(?:\.\d+)?) *(?:(s)(?:econds?)?|(min)(?:utes?)?|(h)(?:ours?)?|(d)(?:ays?)?|(w)(?:eeks?)?)")


@dataclass(frozen=True)
class SplitPlan:
    """The caller's choices. With no `split`, a task makes its own."""

    split: Split | None = None
    folds: int = 1
    test_size: float = 0.2
    cutoff: Any = None
    horizon: Any = None

    def __post_init__(self) -> None:
        check_value("split", self.split, Split | None)
        check_value("folds", self.folds, int, least=1)
        check_value("test_size", self.test_size, float, above=0, most=0.99)
        if self.cutoff is not None or self.horizon is not None:
            name = "horizon" if self.cutoff is None else "cutoff"
            if self.split not in (None, "time", "replay"):
                raise InputError(
                    f"{option(name)} splits by time, so leave out {option('split', self.split)}.", argument=name
                )
            object.__setattr__(self, "split", self.split or "time")


def split_rows(plan: SplitPlan, time: pl.Series | None, groups: Array, rng: np.random.Generator) -> Folds:
    """Yield each fold's training rows and test rows. No group, as `groups` numbers the rows from 0, is in both."""
    if plan.split in ("last", "replay"):
        raise InputError(f"{option('split', plan.split)} is for events.", argument="split")
    if plan.split != "time":
        yield from random_splits(groups, plan.folds, plan.test_size, rng)
        return
    for train, test in time_splits(plan, time):
        yield train, test[~np.isin(groups[test], groups[train])]


def random_splits(groups: Array, folds: int, test_size: float, rng: np.random.Generator) -> Folds:
    count = int(groups.max()) + 1
    if count < max(folds, 2):
        raise InputError(f"The data has only {counted(count, 'row')} to split. Give more, or fewer folds.")
    places = rng.permutation(count)[groups]
    for fold in range(folds):
        held = places % folds == fold if folds > 1 else places < min(max(round(count * test_size), 1), count - 1)
        yield np.flatnonzero(~held), np.flatnonzero(held)


def time_splits(plan: SplitPlan, time: pl.Series | None) -> Folds:
    """Cut the latest rows into consecutive periods, each tested on a fit to all that is strictly earlier."""
    if time is None:
        raise InputError(
            f"A split by time needs a column of times. Name it with {option('time')} when reading the data."
        )
    if time.has_nulls():
        warn(f"Left out {counted(time.null_count(), 'row')} with no time from the split.")
    rows, time = np.flatnonzero(time.is_not_null().to_numpy()), time.drop_nulls()
    moments = as_numbers(time)
    for first, last in pairwise(_cuts(plan, np.sort(moments), time)):
        train, test = rows[moments < first], rows[(moments >= first) & (moments < last)]
        if not len(train) or not len(test):
            part, name = ("train on", "cutoff") if len(test) else ("test on", "horizon" if plan.horizon else "cutoff")
            span = f"The data runs from {time.min()!s} to {time.max()!s}."
            raise InputError(f"The split leaves no row to {part}. {span}", argument=name)
        yield train, test


def _cuts(plan: SplitPlan, moments: Array, time: pl.Series) -> Array:
    """Return where each period starts, and where the last one ends, given the rows' times in order."""
    start = None if plan.cutoff is None else _cutoff(plan.cutoff, time)
    if plan.horizon is not None:
        span = span_of("horizon", plan.horizon, time)
        if start is None:  # the periods end with the data
            return np.nextafter(moments[-1] - span * np.arange(plan.folds, -1, -1), np.inf)
        return start + span * np.arange(plan.folds + 1)
    held = plan.test_size * len(moments) if start is None else (moments >= start).sum()
    distinct, earlier = (each[1:] for each in np.unique(moments, return_index=True))
    wanted = len(moments) - held * np.arange(plan.folds, 0, -1) / plan.folds
    cuts = np.unique([distinct[np.abs(earlier - count).argmin()] for count in wanted] if len(distinct) else [])
    if start is not None:
        cuts = np.append(start, cuts[1:])
    if len(cuts) < plan.folds:
        raise InputError(f"The latest rows have too few distinct times for {counted(plan.folds, 'period')}.")
    return np.append(cuts, np.inf)


def _second(time: pl.Series) -> float | None:
    """Return the length of a second among the moments, or None if they are neither dates nor Unix times."""
    return 1.0 if has_dates(time) else unix_second(float(as_numbers(time).max()))


def _cutoff(cutoff: Any, time: pl.Series) -> float:
    try:
        given = parse_times(pl.Series([cutoff if isinstance(cutoff, datetime.date) else str(cutoff)]), None)
    except TimeError as error:
        raise InputError(f"cutoff must be a date such as '2026-01-31', but {error}.", argument="cutoff") from None
    if has_dates(time) and (date := numbered_dates(given, False)) is not None:  # 20260131, as the data may spell it
        given = date
    unit = _second(time) if has_dates(given) else None if has_dates(time) else 1.0
    if unit is None or given.has_nulls():
        wanted = "a date such as '2026-01-31'" if has_dates(time) else f"a number like the times ({time.max()!s})"
        raise InputError(f"cutoff must be {wanted}, but got {shown(cutoff)}.", argument="cutoff")
    return float(as_numbers(given)[0]) * unit


def span_of(name: str, horizon: Any, time: pl.Series) -> float:
    """Return the length of an argument such as "28d", in the unit of the times."""
    span, text = 0.0, str(horizon).strip().lower()
    if isinstance(horizon, datetime.timedelta):
        span = horizon.total_seconds() * (_second(time) or 0)
    elif match := _SPAN.fullmatch(text):
        span = float(match[1]) * _SECONDS[match[match.lastindex or 0]] * (_second(time) or 0)
    elif not has_dates(time) and (isinstance(horizon, Real) or text.replace(".", "", 1).isdecimal()):
        span = float(horizon)
    if not 0 < span < np.inf:
        wanted = "a span such as '28d', '4w' or '12h'" if _second(time) else "a number above 0, like the times"
        raise InputError(f"{name} must be {wanted}, but got {shown(horizon)}.", argument=name)
    return span
