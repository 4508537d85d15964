"""All the events that a model holds: those of its fit by person, and the latest in a journal."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from thali.events.log._journal import FIRST, ONCE, mark_firsts
from thali.events.log.clock import Clock
from thali.events.log.coding import Coding
from thali.events.log.history import INTEREST, UNSEEN, History, spans
from thali.events.log.impressions import Shown
from thali.events.log.journal import Journal
from thali.events.log.outliers import Limits
from thali.events.log.users import Users
from thali.numerics.arrays import Array, expect, expect_array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.scratch import scratch


class Arrivals(NamedTuple):
    """New events, step after step in order of time."""

    person: Array  # int32; -1 for a guest
    events: History  # as if of one person
    moments: Array | None  # each event's own time, where its step may have begun earlier; None if they came without

    def where(self, keep: Array) -> "Arrivals":
        if keep.all():
            return self
        return Arrivals(
            self.person[keep], self.events.where(keep), None if self.moments is None else self.moments[keep]
        )


class Batch(NamedTuple):
    """What feature families count: the events, in any order, of all but bots and bulk imports."""

    person: Array
    item: Array
    role: Array
    is_first: Array  # the person's first interest in the item
    is_once: Array  # a goal event, and the only one of its item in its step
    tick: Array
    time: Array  # empty without a clock
    context: Array
    clock: Clock  # after them
    shown: Shown | None = None  # the impressions that came with them

    @classmethod
    def none(cls, log: "EventLog") -> Self:
        events, none = log.fitted.take(np.zeros(0, np.int64)), np.zeros(0, bool)
        return cls(
            events.item, events.item, events.role, none, none, np.zeros(0), events.time, events.context, log.clock
        )

    @classmethod
    def of(cls, person: Array, events: History, marks: Array, ticks: Array, keep: Array, clock: Clock) -> Self:
        rows = slice(None) if keep.all() else np.flatnonzero(keep)
        marks, time = marks[rows], np.minimum(events.time[rows], clock.now) if len(events.time) else events.time
        flags = marks & FIRST > 0, marks & ONCE > 0
        return cls(
            person[rows], events.item[rows], events.role[rows], *flags, ticks[rows], time, events.context[rows], clock
        )


@dataclass(frozen=True, eq=False)
class EventLog:
    users: Users
    coding: Coding
    clock: Clock
    limits: Limits
    n_items: int
    fitted: History
    reach: Array  # float32: how many people had each of the fit's items, over the average item's, on a log scale
    journal: Journal

    @cached_property
    def interests(self) -> History:
        """The fit's events without the negative ones, and without what those take back."""
        return self.fitted.without_disliked()[0]

    def changed(self, **fields: Any) -> Self:
        """Return a later state of the same fit, which shares what was derived from that."""
        later = replace(self, **fields)
        vars(later)["interests"] = self.interests
        return later

    @property
    def n_events(self) -> int:
        return len(self.fitted.item) + len(self.journal) - self.journal.n_fitted

    def histories(self, people: Array) -> History:
        """Return all the events of each of these people. Person -1 has none."""
        if (parts := self.users.parts(people)) is not None:
            found = self._histories(parts.indices)
            return found.regrouped(parts.owners()[found.items.owners()], len(people))
        return self._histories(people)

    def _histories(self, people: Array) -> History:
        old = self.fitted.take(people)
        if not self.journal.has_news or not len((rows := self.journal.rows_of(people)).indices):
            return old
        both = History.joined([old, self.journal.events.gathered(rows.starts, rows.indices)])
        return both.regrouped(both.items.owners() % len(people), len(people))

    @cached_property
    def whole(self) -> History:
        """Everyone's events, with merges made and returns undone. Guests who came since the fit are the last people."""
        journal, users = self.journal, self.users
        if not (journal.has_news or users.merges.size or users.gone or users.later):
            return self.fitted
        new = journal.events.gathered(np.array([0, len(journal) - journal.n_fitted]), slice(journal.n_fitted, None))
        owners = np.append(self.fitted.items.owners(), journal.person[journal.n_fitted :]).astype(np.int64)
        both, guests = History.joined([self.fitted, new]), np.flatnonzero(owners < 0)
        baskets, numbers = np.unique(both.basket[guests] if len(both.basket) else guests, return_inverse=True)
        owners[guests] = users.n_people + numbers
        if self.coding.has_steps:  # a guest's basket may have come in pieces
            both.opens[guests] = False
            both.opens[guests[np.unique(numbers, return_index=True)[1]]] = True
        owners = users.resolved(owners)
        return both.where(owners >= 0).regrouped(owners[owners >= 0], users.n_people + len(baskets)).undone()

    def appended(self, new: Arrivals, *, stamped: bool = False) -> tuple[Self, Batch]:
        """Return the log with more events, and those events to count. `users` and `n_items` must know them already."""
        people, seats = np.unique(new.person, return_inverse=True)
        old = self.histories(people)
        events = self._joining(new, old, seats)

        # Each guest's basket is a person of its own, after the users.
        seats = np.where(new.person < 0, len(people) + events.opens.cumsum(), seats)
        owners = np.append(old.items.owners(), seats)
        order = np.argsort(owners, kind="stable")
        columns = {
            name: np.append(getattr(old, name), getattr(events, name))[order] for name in ("item", "opens", "role")
        }
        both = old._replace(starts=starts_of(np.bincount(owners)), **columns)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        places = places[len(old.item) :]

        growth = max(self.n_events / max(len(self.fitted.item), 1), 1)
        is_ordinary = self.limits._replace(person=self.limits.person * growth).ordinary(both)[places]
        counts = is_ordinary & (events.role <= UNSEEN)
        witnesses = np.where(new.person < 0, -1 - events.basket % 2**31 if len(events.basket) else -1, new.person)
        clock, ticks = self.clock.after(new.moments, witnesses, counts & (events.role <= INTEREST), stamped=stamped)
        log = self.changed(clock=clock, journal=self.journal.appended(new.person, counts, events))
        return log, Batch.of(new.person, events, marks_of(both, self.n_items)[places], ticks, is_ordinary, clock)

    def _joining(self, new: Arrivals, old: History, seats: Array) -> History:
        """Let a person's first new step go on with their last one, if it has the same basket or else the same time."""
        events = new.events
        firsts = np.unique(seats, return_index=True)[1]
        firsts = firsts[old.items.sizes[seats[firsts]] > 0]
        if not len(firsts) or not self.coding.has_steps:
            return events
        lasts = old.starts[seats[firsts] + 1] - 1
        basket, theirs = (
            part.basket[rows] if len(part.basket) else 0 * rows for part, rows in ((events, firsts), (old, lasts))
        )
        is_at_once = new.moments is not None and events.time[firsts] == old.time[lasts]
        # An item that comes again at the same time was not found to be a repeat, so it is another step.
        steps = old.opens.cumsum()
        last_steps = Rows(*spans(np.searchsorted(steps, steps[lasts]), lasts + 1))
        is_again = np.bincount(
            last_steps.owners(), old.item[last_steps.indices] == events.item[firsts].repeat(last_steps.sizes)
        )
        joins = (basket == theirs) & ((basket != 0) | (is_at_once & (is_again == 0)))
        if not joins.any():
            return events
        steps, opens, time = events.opens.cumsum(), events.opens.copy(), events.time
        opens[firsts[joins]] = False
        if len(time):
            begun = np.full(steps[-1] + 1, np.nan)
            begun[steps[firsts[joins]]] = old.time[lasts[joins]]
            time = np.where(np.isnan(begun[steps]), time, begun[steps])
        return events._replace(opens=opens, time=time)

    def check(self) -> None:
        for part in (self.users, self.coding, self.clock):
            part.check()
        self.fitted.check(self.n_items, self.coding.context_sizes)
        self.journal.check(self.n_items, self.users.n_people, self.coding.context_sizes)
        expect(self.fitted.n_people == self.users.n_fitted_people, "histories")
        expect_array(self.reach, "items' reach", np.float32, (None,))
        for events in (self.fitted, self.journal.events):
            expect(len(events.time) == len(events.item) * (self.clock.period > 0), "the clock")
            expect(len(events.strength) == len(events.item) * (self.coding.typical_weight > 0), "weights")


def marks_of(history: History, n_items: int) -> Array:
    marks = np.zeros(len(history.item), np.uint8)
    mark_firsts(
        history.starts, history.item, history.opens, history.role, scratch("seen", 2 * n_items, np.int32), marks
    )
    return marks
