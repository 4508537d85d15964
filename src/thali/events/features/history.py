"""A person's own history: their counts and rhythm for the candidate, and what kind of user they are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thali.engine.candidates import Candidates
from thali.engine.family import Family, Reason
from thali.events.features._history import COUNT, GAP, IDLE, OWN_COLUMNS, USER_COLUMNS
from thali.events.features.requests import Requests
from thali.events.log.history import INTEREST
from thali.numerics.arrays import Array
from thali.numerics.lookup import entries_in, values_in
from thali.numerics.rows import Rows

_DISLIKED = 20.0  # the log-odds that a person's own dislike costs: the item goes below all others
_UNITS = {"year": 31_557_600, "month": 2_629_800, "week": 604_800, "day": 86_400, "hour": 3600, "minute": 60}
_LAPSED = 4  # a habit is over after this many of its usual gaps


@dataclass(frozen=True, eq=False)
class OwnHistory(Family[Requests]):
    name: ClassVar[str] = "history"

    @property
    def columns(self) -> tuple[str, ...]:
        return (*OWN_COLUMNS, *(f"user's {column}" for column in USER_COLUMNS))

    def values(self, candidates: Candidates[Requests]) -> Array:
        own = candidates.requests.own
        counts = values_in(Rows(own.starts, own.items, own.columns), candidates.rows)
        return np.hstack([counts, candidates.repeated(own.person)])

    def adjusted(self, candidates: Candidates[Requests], log_odds: Array) -> Array:
        return log_odds - dislike_penalties(candidates)

    def neutral(self, row: Array) -> Array:
        return row * (np.arange(len(row)) >= len(OWN_COLUMNS))

    def reasons(self, candidate: Candidates[Requests], row: Array) -> Iterator[Reason]:
        (item,), history, log = candidate.items, candidate.requests.history, candidate.requests.log
        count, gap, idle, period = row[COUNT], row[GAP], row[IDLE], log.clock.own_period
        times = "once" if count == 1 else "twice" if count == 2 else f"{count:,.0f} times"
        text = f"You have taken it {times}"
        if not count:
            codes = np.unique(history.kind[(history.item == item) & (history.role == INTEREST)]).tolist()
            kinds = ", ".join(log.coding.kinds[code] for code in codes if code < len(log.coding.kinds))
            text = "You have shown interest in it" + f" ({kinds})" * bool(kinds)
        if log.coding.is_dated and period:
            if count > 2 and idle < _LAPSED * gap:
                text += f", about every {_span(gap * period).removeprefix('1 ')}"
            is_today = idle * period < _UNITS["day"] * 0.99 and not (history.time % _UNITS["day"]).any()
            text += f", {'last ' * bool(count != 1)}{'under a day' if is_today else _span(idle * period)} ago"
        yield Reason(text.replace("{}", "{ }"), int(item), 1.0)


def dislike_penalties(candidates: Candidates[Requests]) -> Array:
    return np.float32(_DISLIKED) * (entries_in(candidates.requests.disliked, candidates.rows) >= 0)


def _span(seconds: float) -> str:
    fitting = (unit for unit, length in _UNITS.items() if seconds >= 1.75 * length or 0.9 < seconds / length < 1.15)
    unit = next(fitting, "minute")
    count = max(round(seconds / _UNITS[unit]), 1)
    return f"{count} {unit}{'s' * (count > 1)}"
