"""Bots and bulk imports, any one of which would otherwise set the trends."""

from typing import NamedTuple, Self

import numpy as np

from thali.events.log.history import History
from thali.numerics.arrays import Array

_TIMES_MEDIAN = 20
_PERSON, _STEP = (500, 0.05), (100, 0.005)  # an outlier has more than this many events, and this share of them all


class Limits(NamedTuple):
    """The most events that an ordinary person, and an ordinary step, may have."""

    person: float
    step: float

    @classmethod
    def of(cls, history: History, sampled: float = 1.0) -> Self:
        """The history may hold only a `sampled` share of the log."""
        limits = []
        for starts, (least, share) in ((history.starts, _PERSON), (history.step_starts(), _STEP)):
            sizes = np.diff(starts)
            usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 0
            limits.append(max(least, share * len(history.item) / sampled, _TIMES_MEDIAN * usual))
        return cls(*map(float, limits))

    def ordinary(self, history: History) -> Array:
        """Mark the events that are neither of an outsize person nor in an outsize step."""
        marked = np.ones(len(history.item), bool)
        if len(marked) > min(self):
            for starts, limit in zip((history.starts, history.step_starts()), self, strict=True):
                if (sizes := np.diff(starts)).max() > limit:
                    marked &= (sizes <= limit).repeat(sizes)
        return marked
