"""A log's time: its order, its own unit, where it stands, and a count of events that stops when nothing happens."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from thali.engine.clock import WITNESSES, believed
from thali.engine.snapshots import period
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.keyed import distinct
from thali.numerics.keys import run_starts

_PERIODS_IN_LOG = 10


@dataclass(frozen=True, eq=False)
class Clock:
    """Trends fade by *ticks*: an event's tick is the number of events before it. So a quiet gap wipes none."""

    ordered: bool  # where hardly anyone comes back, times give trends but put no history in order
    period: float = 0.0  # the time that a tenth of the log lately took; 0 without times
    ticks_in_period: float = 0.0
    gap: float = 0.0  # a longer silence must be borne out by several users
    now: float = 0.0
    tick: float = 0.0  # of the events at `now`
    ties: int = 0  # how many events have come since that tick was reached
    is_live: bool = False  # a server has stamped `now`, so it is the time of day
    claims: Array = field(default_factory=lambda: np.zeros((0, 2)))  # the time and person of rows beyond the clock

    @classmethod
    def of(cls, times: Array, people: Array, n_events: int, *, ordered: bool) -> Self:
        """Set a clock by the times and people of a log's steps."""
        length, silences = period(times), np.diff(distinct(times))
        gap = max(length / 10, 10 * float(np.quantile(silences, 0.9, method="lower")) if len(silences) else 0)
        return cls(ordered, length, max(n_events / _PERIODS_IN_LOG, 1), gap, believed(times, people, -np.inf, gap))

    @property
    def own_period(self) -> float:
        """The unit of ages within a history, or 0 if they are not used."""
        return float(self.period * self.ordered)

    def after(self, times: Array | None, people: Array, counts: Array, *, stamped: bool = False) -> tuple[Self, Array]:
        """Return the clock after some events, of which the mask `counts` marks those that tick, and their ticks.

        Events without `times` follow all others at once. Times that a server has `stamped` are always believed.
        """
        following, total = self.tick + self.ties, int(counts.sum())
        if not self.period or not len(people):
            return self, np.full(len(people), self.tick)
        if times is None:
            return replace(self, tick=following, ties=total), np.full(len(people), following)
        now, claims = self._moved(times, people, stamped)
        times = np.minimum(times, now)
        counted = np.sort(times[counts])
        earlier = self.tick - (self.now - times) * (self.ticks_in_period / self.period)
        ticks = np.where(times > self.now, following + np.searchsorted(counted, times), earlier)
        tick, ties = self.tick, self.ties + total
        if now > self.now:
            before = int(np.searchsorted(counted, now))
            tick, ties = following + before, total - before
        return replace(self, now=now, tick=tick, ties=ties, claims=claims, is_live=stamped or self.is_live), ticks

    def bounded(self, times: Array, people: Array) -> Array:
        """Bring back the times that lie far beyond the clock, unless several people bear them out."""
        return np.minimum(times, self._moved(times, people, stamped=False)[0]) if len(times) else times

    def _moved(self, times: Array, people: Array, stamped: bool) -> tuple[float, Array]:
        if stamped or (times.max() <= self.now + self.gap and not len(self.claims)):
            return max(self.now, float(times.max())), self.claims[:0]
        rows = np.concatenate([self.claims, np.column_stack([times, people])])
        now = believed(rows[:, 0], rows[:, 1], self.now, self.gap)
        ahead = rows[rows[:, 0] > now]
        ahead = ahead[np.lexsort([ahead[:, 0], ahead[:, 1]])]
        ahead = ahead[run_starts(ahead[:, 1])]
        return now, ahead[np.argsort(ahead[:, 0])[: 4 * WITNESSES]]

    def check(self) -> None:
        figures = [self.period, self.ticks_in_period, self.gap, self.ties]
        expect(min(figures) >= 0 and np.isfinite([*figures, self.now, self.tick]).all(), "the clock")
        expect_array(self.claims, "the clock", np.float64, (None, 2))
