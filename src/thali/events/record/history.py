"""Every person's events, as the kernels read them."""

from typing import NamedTuple

import numpy as np

from thali.events.record.columns import KINDS
from thali.numerics.arrays import Array, expect, expect_array, starts_of
from thali.numerics.rows import Rows


class History(NamedTuple):
    """Person p's events are `starts[p]:starts[p + 1]`, oldest first. A person is a user, or one basket of a guest.

    A step is the events that happened together: a basket, or a single click.
    """

    starts: Array  # int64
    item: Array  # int32
    opens: Array  # bool: the event is the first of its step
    kind: Array  # uint8, below KINDS
    is_goal: Array  # bool: the event is of a kind to predict
    time: Array  # float64, the same within a step; empty if the log has no clock
    strength: Array  # float32, from the weight, 1 for a typical one; empty if the log has no weights

    @property
    def n_people(self) -> int:
        return len(self.starts) - 1

    @property
    def items(self) -> Rows:
        return Rows(self.starts, self.item)

    def step_starts(self) -> Array:
        """Return where each step starts, and where the last one ends."""
        return np.append(np.flatnonzero(self.opens), len(self.item))

    def stops_at(self, people: Array, times: Array) -> Array:
        """Return where each of these people's events stop being at or before a time of their own."""
        low, high = self.starts[people], self.starts[people + 1]
        while (is_open := low < high).any():
            middle = (low + high) // 2
            is_past = is_open & (self.time.take(middle, mode="clip") <= times)
            low, high = np.where(is_past, middle + 1, low), np.where(is_past, high, middle)
        return low

    def gathered(self, starts: Array, events: Array) -> "History":
        """Return other people, made of the `events` that an index or a mask picks. Steps must stay whole."""
        return History(starts, *(column[events] if len(column) else column for column in self[1:]))

    def where(self, keep: Array) -> "History":
        return self.gathered(starts_of(keep)[self.starts], keep)

    def take(self, people: Array) -> "History":
        first = self.starts[people]
        return self.gathered(*spans(first, self.starts[people + 1]))

    def check(self, n_items: int) -> None:
        self.items.check("histories", None, n_items)
        count = len(self.item)
        expect_array(self.kind, "kinds of event", np.uint8, (count,), below=KINDS)
        for flags in (self.opens, self.is_goal):
            expect_array(flags, "steps and goals", np.bool_, (count,))
        expect(self.opens[self.starts[:-1][self.items.sizes > 0]].all(), "steps")
        expect_array(self.time, "times", np.float64, (count if len(self.time) else 0,))
        expect_array(self.strength, "weights", np.float32, (count if len(self.strength) else 0,))


def spans(first: Array, stop: Array) -> tuple[Array, Array]:
    """Lay the ranges `first[r]:stop[r]` end to end. Return where each starts, and their members."""
    starts = starts_of(stop - first)
    return starts, (first - starts[:-1]).repeat(stop - first) + np.arange(starts[-1])
