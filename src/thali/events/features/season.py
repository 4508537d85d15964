"""The season: what sold around the same date in earlier years. It is read off the fit's history when first needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from thali.engine.candidates import Candidates
from thali.engine.family import Family, Reason
from thali.events.features.popularity import GOALS, SLOW, WHOLE, Popularity
from thali.events.features.requests import Requests
from thali.events.log.log import EventLog
from thali.features.fading import FadingCounts
from thali.numerics.arrays import Array, single

_WEEK, _YEAR = 604_800, 31_557_600
_SPAN = 4 * _WEEK
_LEAST_EVENTS = 200


@dataclass(frozen=True, eq=False)
class Season(Family[Requests]):
    name: ClassVar[str] = "season"

    @staticmethod
    def shows_in(log: EventLog) -> bool:
        """Tell whether the snapshots that the ranker learns from have a year before them."""
        return bool(log.coding.is_dated and log.clock.period and np.ptp(log.fitted.time) > 1.5 * _YEAR)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("coming weeks", "past weeks", "rise")

    def values(self, candidates: Candidates[Requests]) -> Array:
        log, weeks = candidates.requests.log, candidates.repeated(candidates.requests.now // _WEEK)
        out = np.zeros((len(weeks), 3), np.float32)
        for week in np.unique(candidates.requests.now // _WEEK).tolist():
            if week not in self._weeks:
                counts = np.column_stack([counts_in_season(log, (week + 0.5) * _WEEK - back) for back in (0, _SPAN)])
                average = np.maximum(counts.sum(axis=0) / max(np.count_nonzero(counts.any(axis=1)), 1), 1e-9)
                rise = np.log((counts[:, 0] + 3) / (counts[:, 1] * average[0] / average[1] + 3)) * (
                    counts.any(axis=0).all()
                )
                self._weeks[week] = single(np.pad(np.column_stack([counts / average, rise]), ((0, 1), (0, 0))))
            out[weeks == week] = self._weeks[week].take(candidates.items[weeks == week], axis=0, mode="clip")
        return out

    def reasons(self, candidate: Candidates[Requests], row: Array) -> list[Reason]:
        return [Reason("Popular at this time of year", -1, float(row[2]))]

    @cached_property
    def _weeks(self) -> dict[float, Array]:
        return {}


def counts_in_season(log: EventLog, start: float) -> Array:
    """Count each item's goal events in the weeks from `start`, in all earlier years."""
    history = log.fitted
    is_then = (history.time < start - _YEAR / 2) & ((history.time - start) % _YEAR < _SPAN) & history.is_goal
    return np.bincount(history.item[is_then], minlength=len(log.reach)).astype(np.float64)


def in_season(popularity: Popularity, log: EventLog, at: float) -> Popularity:
    """Return the trends for a time well past the log's end: today's give way to those of that date in earlier years.

    An item that is no longer sold stays down, and one that is newer than that date keeps a part of its slow trend.
    """
    ahead = (at - log.clock.now) / _SPAN
    if not log.coding.is_dated or ahead < 0.5 or (then := counts_in_season(log, at - _SPAN / 2)).sum() < _LEAST_EVENTS:
        return popularity
    items = np.arange(log.n_items)
    shares, counts, totals = popularity.shares(items), popularity.counts.at(items), single(popularity.counts.totals)
    slow, whole = shares[:, GOALS, SLOW], shares[:, GOALS, WHOLE]
    then = np.pad(then / then.sum(), (0, len(items) - len(then)))
    seasonal = then * np.minimum(4 * slow / np.maximum(whole, 1e-20), 1) + 0.1 * np.minimum(slow, whole)
    weight = 1 - 0.1 ** (ahead - 0.5)
    mixed = (1 - weight) * counts + weight * (seasonal / seasonal.sum())[:, None, None] * totals
    mixed[:, :, WHOLE] = counts[:, :, WHOLE]
    table = popularity.counts.table.put(items, np.full(len(items), popularity.counts.now), single(mixed))
    later: FadingCounts = replace(popularity.counts, table=table)
    return replace(popularity, counts=later)
