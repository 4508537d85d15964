"""People's events, as the kernels read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array, starts_of
from thali.numerics.keys import find, run_starts
from thali.numerics.rows import Rows
from thali.numerics.threads import balanced_blocks

# An event's role. UNSEEN is interest of a kind that the fit never saw, and UNDO takes back an earlier purchase.
GOAL, INTEREST, UNSEEN, NEGATIVE, UNDO, SHOWN = range(6)


class History(NamedTuple):
    """Person p's events are `starts[p]:starts[p + 1]`, oldest first. A person is a user, or one basket of a guest.

    A step is the events that happened together: a basket, or a single click. A column that no event has is empty.
    """

    starts: Array  # int64
    item: Array  # int32
    opens: Array  # bool: the event is the first of its step
    kind: Array  # uint8: a position in `Coding.kinds`
    role: Array  # uint8
    time: Array  # float64, the same within a step; optional
    strength: Array  # float32, from the weight, 1 for a typical one; optional
    basket: Array  # int64: an odd hash of the basket's id, or 0; optional
    event_id: Array  # int64: a hash of the event's id, or 0; optional
    context: Array  # int16, events x `Coding.context`: positions of values, or -1

    @classmethod
    def joined(cls, parts: Sequence["History"]) -> "History":
        """Put the people of several histories one after another."""
        starts = starts_of(np.concatenate([part.items.sizes for part in parts]))
        columns = []
        for pieces in zip(*(part[1:] for part in parts), strict=True):
            if any(map(len, pieces)):
                filled = zip(pieces, parts, strict=True)
                pieces = tuple(one if len(one) else blank(one, len(part.item)) for one, part in filled)
            columns.append(np.concatenate(pieces))
        return cls(starts, *columns)

    @property
    def n_people(self) -> int:
        return len(self.starts) - 1

    @property
    def items(self) -> Rows:
        return Rows(self.starts, self.item)

    @property
    def is_goal(self) -> Array:
        return self.role == GOAL

    def step_starts(self) -> Array:
        """Return where each step starts, and where the last one ends."""
        return np.append(np.flatnonzero(self.opens), len(self.item))

    def gathered(self, starts: Array, events: Array | slice) -> "History":
        """Return other people, made of the `events` that an index or a mask picks. Steps must stay whole."""
        return History(starts, *(column[events] if len(column) else column for column in self[1:]))

    def where(self, keep: Array) -> "History":
        """Keep the marked events, and every person."""
        if keep.all():
            return self
        kept = self.gathered(starts_of(keep)[self.starts], np.flatnonzero(keep))
        return kept._replace(opens=run_starts(self.opens.cumsum(dtype=np.int32)[keep]))

    def between(self, first: Array, stop: Array) -> "History":
        """Make a person of each range of events."""
        return self.gathered(*spans(first, stop))

    def in_parts(self, size: int) -> list[tuple[int, "History"]]:
        """Cut the people into runs of about `size` events, each with its first person. They share these arrays."""
        runs = [(run.start, self.starts[run.start : run.stop + 1]) for run in balanced_blocks(self.starts, size)]
        return [(first, self.gathered(starts - starts[0], slice(starts[0], starts[-1]))) for first, starts in runs]

    def take(self, people: Array) -> "History":
        """Return these people. One that is not here, such as -1, has no events."""
        is_here = (people >= 0) & (people < self.n_people)
        return self.between(self.starts[people * is_here], self.starts[(people + 1) * is_here])

    def regrouped(self, owners: Array, count: int) -> "History":
        """Give each event to one of `count` people. Theirs come in order of time, and otherwise as they stand here."""
        order = np.lexsort([self.time, owners]) if len(self.time) else np.argsort(owners, kind="stable")
        return self.gathered(starts_of(np.bincount(owners, minlength=count)), order)

    def undone(self) -> "History":
        """Leave out each UNDO, and the latest earlier goal event of its item unless that was of a larger amount.

        One with a basket is a cancellation, which takes back only an event of that basket or of its own time.
        """
        if not len(undos := np.flatnonzero(self.role == UNDO)):
            return self
        keep = self.role != UNDO
        for undo, person in zip(undos.tolist(), np.searchsorted(self.starts, undos, "right") - 1, strict=True):
            own = slice(self.starts[person], undo)
            fits = keep[own] & (self.item[own] == self.item[undo]) & (self.role[own] == GOAL)
            if len(self.basket) and self.basket[undo]:
                is_then = len(self.time) > 0 and self.time[own] == self.time[undo]
                fits &= (self.basket[own] == self.basket[undo]) | is_then
            for latest in own.start + np.flatnonzero(fits)[-1:]:
                keep[latest] = len(self.strength) and self.strength[latest] > self.strength[undo] * 1.001
        return self.where(keep)

    def without_disliked(self) -> tuple["History", Rows]:
        """Leave out negative events, and what each person did with the item before.

        Also return each person's items whose last event is negative.
        """
        if not len(negatives := np.flatnonzero(self.role == NEGATIVE)):
            return self, Rows.empty(self.n_people)
        keys, steps = self.items.keys(), self.opens.cumsum()
        disliked, firsts = np.unique(keys[negatives[::-1]], return_index=True)
        places = find(disliked, keys)
        keep = (places < 0) | (steps > steps[negatives[::-1][firsts]][places])
        return self.where(keep), Rows.from_keys(np.setdiff1d(disliked, keys[keep]), self.n_people)

    def check(self, n_items: int, context_sizes: Sequence[int]) -> None:
        self.items.check("histories", None, n_items)
        count = len(self.item)
        expect_array(self.kind, "kinds of event", np.uint8, (count,))
        expect_array(self.role, "kinds of event", np.uint8, (count,), below=SHOWN)
        expect_array(self.opens, "steps", np.bool_, (count,))
        for column, dtype in zip(self[5:9], (np.float64, np.float32, np.int64, np.int64), strict=True):
            expect_array(column, "events", dtype, (count if len(column) else 0,))
        expect(((self.basket == 0) | (self.basket & 1 == 1)).all(), "events' baskets")
        expect_array(self.context, "events' context", np.int16, (count, len(context_sizes)))
        expect(((self.context >= -1) & (self.context < np.array(context_sizes))).all(), "events' context")


def blank(column: Array, count: int) -> Array:
    return np.zeros((count, *column.shape[1:]), column.dtype)


def spans(first: Array, stop: Array) -> tuple[Array, Array]:
    """Lay the ranges `first[r]:stop[r]` end to end. Return where each starts, and their members."""
    starts = starts_of(stop - first)
    return starts, (first - starts[:-1]).repeat(stop - first) + np.arange(starts[-1])
