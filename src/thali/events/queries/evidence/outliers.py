"""Bots, bulk imports and stray dates, any one of which would otherwise set the clock and the trends."""

import numpy as np

from thali.errors import counted, warn
from thali.events.record.history import History
from thali.numerics.arrays import Array

_TIMES_MEDIAN = 20
_PERSON, _STEP = (500, 0.05), (100, 0.005)  # an outlier has more than this many events, and this share of them all
_STRAY_GAP, _STRAY_SHARE = 10, 0.01  # in periods; of the events


def ordinary(history: History) -> Array:
    """Mark the events that are neither of an outsize person nor in an outsize step."""
    marked = np.ones(len(history.item), bool)
    for starts, (least, share) in ((history.starts, _PERSON), (history.step_starts(), _STEP)):
        sizes, limit = np.diff(starts), max(least, share * len(marked))
        if sizes.max(initial=0) > limit:
            marked &= (sizes <= max(limit, _TIMES_MEDIAN * np.median(sizes[sizes > 0]))).repeat(sizes)
    return marked if marked.any() else ~marked


def without_stray_dates(history: History, period: float) -> History:
    """Move a few events that lie far beyond all the others back to the end of those."""
    times = history.time
    if len(times) < 1 / _STRAY_SHARE:
        return history
    first = len(times) - int(_STRAY_SHARE * len(times)) - 1
    latest = np.sort(np.partition(times, first)[first:])
    if not len(gaps := np.flatnonzero(np.diff(latest) > _STRAY_GAP * period)):
        return history
    strays = counted(len(latest) - gaps[0] - 1, "event")
    warn(f"Counted {strays} dated far beyond all the others as happening at the end of the log. Check the dates.")
    return history._replace(time=np.minimum(times, latest[gaps[0]]))
