"""Point-in-time snapshots: features come from before an earlier moment, and labels from what happened next.

Times are numbers in any unit. Every span is a multiple of the log's own `period`, so the unit never matters.
"""

import numpy as np
import polars as pl

from thali.numerics.arrays import Array

_PERIOD_SHARE = 0.1


def period(times: Array) -> float:
    """Return how long a tenth of the log lately took. A few stray dates at either end do not move it."""
    early, late = np.quantile(times, [0.95 - 2 * _PERIOD_SHARE, 0.95])
    return float((late - early) / 2 or np.ptp(times) * _PERIOD_SHARE or 1.0)


def moments(times: Array, count: int, share: float) -> Array:
    """Return up to `count` distinct times, ascending, that cut the latest `share` of the log into even parts.

    The past of a moment is `times < moment`. Neither it nor the rest is empty, so equal times give no moment at all.
    """
    later = times[times > times.min()]
    if not len(later):
        return later
    wanted = np.quantile(times, 1 - share * np.arange(count, 0, -1) / count, method="higher")
    return np.unique(np.maximum(wanted, later.min()))


def decay(ages: Array, half_life: float) -> Array:
    """Return what events of these ages still count for, as float32. None falls to a subnormal number, which is slow."""
    return np.exp2(np.maximum(np.asarray(ages / -half_life, np.float32), -60))


def as_numbers(times: pl.Series) -> Array:
    """Return dates as seconds since 1970, and numbers as they are."""
    if not has_dates(times):
        return times.to_physical().cast(pl.Float64).to_numpy()
    return (times.to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def has_dates(times: pl.Series) -> bool:
    return times.dtype in (pl.Date, pl.Datetime)
