"""Impressions as a model holds them, their clicks, and how much attention each slot gets."""

from typing import NamedTuple

import numpy as np

from thali.events.log.clock import Clock
from thali.numerics.arrays import Array, expect_array, single
from thali.numerics.keys import pack, run_starts

SLOTS = 64  # lower ones count as the last
OPEN = -1  # a row with no word on its click: an event soon after is one
_CLICK_SECONDS, _CLICK_PERIODS = 1800, 0.01
_PRIOR_CLICKS, _LEAST_ATTENTION = 5.0, 0.02


class Shown(NamedTuple):
    """A row for each item of each list that was on a screen."""

    person: Array  # int32; -1 for a stranger
    item: Array  # int32
    time: Array  # float64
    slot: Array  # int8; -1 if unknown
    clicked: Array  # int8: 1, 0 or OPEN

    @classmethod
    def none(cls) -> "Shown":
        return cls(*(np.zeros(0, dtype) for dtype in _DTYPES))

    def take(self, rows: Array | slice) -> "Shown":
        return Shown(*(column[rows] for column in self))

    def with_clicks(self, person: Array, item: Array, time: Array, window: float) -> "Shown":
        """Count each of these events as a click on the latest showing before it, if that is open and recent."""
        count = len(self.item)
        if not len(item) or not (self.clicked == OPEN).any():
            return self
        keys = pack(np.append(self.person, person) + 1, np.append(self.item, item))
        times = np.append(self.time, time if len(time) else np.full(len(item), np.inf))
        order = np.lexsort([times, keys])  # stable, so a showing stays before an event of its own time
        latest = np.maximum.accumulate(np.where(order < count, np.arange(len(order)), 0))
        events, shown = order[order >= count], order[latest[order >= count]]
        is_soon = times[events] - times[shown] <= window if len(time) else True
        shown = shown[(shown < count) & (keys[shown] == keys[events]) & (keys[events] >> 32 > 0) & is_soon]
        clicked = self.clicked.copy()
        clicked[shown[clicked[shown] == OPEN]] = 1
        return self._replace(clicked=clicked)

    def check(self, n_items: int, n_people: int) -> None:
        for column, dtype in zip(self, _DTYPES, strict=True):
            expect_array(column, "impressions", dtype, (len(self.item),))
        for column, limit in (
            (self.person + 1, n_people + 1),
            (self.item, n_items),
            (self.slot + np.int32(1), SLOTS + 1),
        ):
            expect_array(column, "impressions", np.int32, (None,), below=limit)


_DTYPES = (np.int32, np.int32, np.float64, np.int8, np.int8)


class Slates(NamedTuple):
    """A fit's impressions, list after list in order of time, with what only the slate ranker's training needs."""

    starts: Array
    rows: Shown
    context: Array  # int16, rows x the log's context columns
    numbers: dict[str, Array]  # float64, NaN where blank

    @classmethod
    def none(cls, n_context: int) -> "Slates":
        return cls(np.zeros(1, np.int64), Shown.none(), np.zeros((0, n_context), np.int16), {})

    @classmethod
    def of(cls, rows: Shown, lists: Array, context: Array, numbers: dict[str, Array]) -> "Slates":
        """Rows of one person with the same entry of `lists` were shown together, at the earliest of their times."""
        _, seats = np.unique(pack(rows.person + 1, lists), return_inverse=True)
        times = np.full(len(seats), np.inf)
        np.minimum.at(times, seats, rows.time)
        order = np.lexsort([rows.item, seats, times[seats]])
        starts = np.append(np.flatnonzero(run_starts(seats[order])), len(order))
        rows = rows._replace(time=times[seats]).take(order)
        return cls(starts, rows, context[order], {name: values[order] for name, values in numbers.items()})


def click_window(clock: Clock, is_dated: bool) -> float:
    return _CLICK_SECONDS if is_dated else _CLICK_PERIODS * clock.period


def attention_by_slot(shown: Shown) -> Array:
    """Return the chance that each slot is looked at, over that of the first, and lastly 1 for an unknown slot.

    This is the position-based click model: an item's clicks in a slot follow its own rate times the slot's. What the
    data leaves open falls as one over the root of the slot.
    """
    shown = shown.take(shown.slot >= 0)
    first = int(shown.slot.min(initial=1))
    attention = usual = np.maximum(np.arange(SLOTS) - first + 1, 1) ** -0.5
    if (is_clicked := shown.clicked > 0).any():
        cells, seats, showings = np.unique(
            pack(shown.item, shown.slot.astype(np.int32)), return_inverse=True, return_counts=True
        )
        items, slots = np.unique(cells >> 32, return_inverse=True)[1], cells & 0xFF
        clicks = np.bincount(seats, is_clicked)
        of_item, of_slot = np.bincount(items, clicks), np.bincount(slots, clicks, SLOTS)
        for _ in range(100):
            looks = np.bincount(items, showings * attention[slots])
            rates = (of_item + 0.5) / (looks + 0.5 * looks.sum() / of_item.sum())
            expected = np.bincount(slots, showings * rates[items], SLOTS)
            attention = (of_slot + _PRIOR_CLICKS) / (expected + _PRIOR_CLICKS / usual)
            attention /= attention[slots.min()] / usual[slots.min()]
    return single(np.append(attention.clip(_LEAST_ATTENTION, 1), 1))
