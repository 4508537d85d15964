"""How an item is used: how often it is repeated, by whom and in what company. These change slowly, so only in a fit."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from thali.engine.candidates import Candidates
from thali.engine.family import Family
from thali.events.features import _habits as sums_of
from thali.events.features.requests import Requests
from thali.events.log.clock import Clock
from thali.events.log.history import History
from thali.numerics.arrays import Array, expect, expect_array, single

_COLUMNS = ("users", "repeat rate", "usual gap", "strength", "alone", "users' size", "place", "goal share")
_PRIOR_CASES = 2


@dataclass(frozen=True, eq=False)
class Habits(Family[Requests]):
    name: ClassVar[str] = "habits"

    table: Array  # float32, the fit's items x _COLUMNS, and a last row for any other item

    @staticmethod
    def sums(history: History, clock: Clock, n_items: int) -> Array:
        """Return figures that add up over people."""
        sums, seen = np.zeros((n_items + 1, sums_of.SUMS), np.float32), np.full((n_items, 4), -1, np.int32)
        events = *history[:3], history.role, history.time, history.strength
        sums_of.count_habits(events, 0, history.n_people, 7 / (clock.period or 1), sums, seen)
        return sums.T

    @classmethod
    def of(cls, sums: Array, clock: Clock) -> Self:
        def mean(total: int, count: int) -> Array:
            """Each item's mean, drawn towards everyone's."""
            overall = sums[total].sum() / max(sums[count].sum(), 1)
            return (sums[total] + _PRIOR_CASES * overall) / (sums[count] + _PRIOR_CASES)

        sizes = mean(sums_of.SIZE, sums_of.PEOPLE)
        columns = [
            sums[sums_of.PEOPLE],
            mean(sums_of.REPEATERS, sums_of.GOAL_PEOPLE),
            np.expm1(mean(sums_of.GAP_TIME, sums_of.GAPS)),
            mean(sums_of.STRENGTH, sums_of.EVENTS),
            mean(sums_of.ALONE, sums_of.GOALS),
            np.exp(sizes - sizes[-1]),  # against everyone's, which grows with the log
            mean(sums_of.PLACE, sums_of.PEOPLE) * clock.ordered,
            mean(sums_of.GOAL_PEOPLE, sums_of.PEOPLE),
        ]
        return cls(single(np.column_stack(columns)))

    @property
    def columns(self) -> tuple[str, ...]:
        return _COLUMNS

    @property
    def users(self) -> Array:
        """How many people had each of the fit's items."""
        return self.table[:-1, 0]

    @property
    def has_repeats(self) -> bool:
        return bool(self.table[-1, 1])

    def values(self, candidates: Candidates[Requests]) -> Array:
        return self.table.take(candidates.items, axis=0, mode="clip")

    def neutral(self, row: Array) -> Array:
        return row  # these only qualify what other families say

    def check(self, n_items: int) -> None:
        expect_array(self.table, "items' habits", np.float32, (None, len(_COLUMNS)))
        expect(0 < len(self.table) <= n_items + 1, "items' habits")
