"""What a fit learns from: a reader's log, or all that an earlier model holds."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from thali.data.containers import Events
from thali.data.impressions import Impressions
from thali.data.items import SideTable
from thali.engine.snapshots import as_numbers
from thali.errors import counted, warn
from thali.events.features.impressions import Impressions as ImpressionCounts
from thali.events.fit.corpus import SHARD_EVENTS, Corpus
from thali.events.fit.outline import Outline
from thali.events.fit.tables import LogShape
from thali.events.log.clock import Clock
from thali.events.log.coding import Coding
from thali.events.log.history import INTEREST, UNSEEN, History
from thali.events.log.impressions import OPEN, Slates, click_window
from thali.events.log.intake import both_slates, coded, coded_impressions, split_shown
from thali.events.log.journal import Journal
from thali.events.log.log import Arrivals, EventLog
from thali.events.log.outliers import Limits
from thali.events.log.users import Users
from thali.events.record import COLD, OFFERED, SOLD, EventRecord, Inventory
from thali.numerics.arrays import Array, starts_of
from thali.numerics.mapped import release

_LEAST_RETURNING, _ENOUGH_RETURNING = 0.05, 50  # a share of the users, or a number however many visitors never return
_LEAST_IN_BASKETS = 0.1  # of events


@dataclass(frozen=True, eq=False)
class Source:
    users: Users
    inventory: Inventory  # the items with events come first
    coding: Coding
    clock: Clock
    history: History
    slates: Slates

    @classmethod
    def read(cls, log: Events, settings: dict[str, Any], *, lists_cold: bool) -> Self:
        """Decide how to code a log, and code it. `settings` name the kinds that are the goal, negative and shown."""
        coding, history, slates, rows = people_of(log, Outline.of(log).coding(settings), np.arange(len(log.items)))
        inventory = Inventory(log.items, np.zeros(len(log.items), np.uint8), np.full(len(log.items), -1.0), lists_cold)
        source = cls(
            Users(log.users, history.n_people), inventory, coding, Clock(log.position is not None), history, slates
        )
        return source.settled()._clicked(rows.person, rows.events, rows.moments)

    @classmethod
    def held(cls, record: EventRecord, table: SideTable | None, keep: Array | None = None) -> Self:
        """Gather what a model holds, or the events of `log.whole` that `keep` marks.

        Users who are gone leave no event, no impression, and no item or value of context that was theirs alone.
        """
        log, inventory = record.log, record.inventory
        history, (ids, people) = log.whole if keep is None else log.whole.where(keep), log.users.present
        is_guest = history.items.sizes > 0
        is_guest[people] = False
        history = history.take(np.append(people, np.flatnonzero(is_guest)))
        shown, new_people = record.family(ImpressionCounts).rows, np.full(log.users.n_people + 1, -1, np.int32)
        new_people[people] = np.arange(len(people))
        shown = shown.take((shown.person < 0) | (log.users.resolved(shown.person) >= 0))

        is_sold, is_shown = (np.bincount(items, minlength=log.n_items) > 0 for items in (history.item, shown.item))
        in_table = inventory.items.positions_in(table.ids) >= 0 if table else np.zeros(log.n_items, bool)
        order = np.append(np.flatnonzero(is_sold), np.flatnonzero(~is_sold & (in_table | is_shown)))
        new_items = np.full(log.n_items, -1, np.int32)
        new_items[order] = np.arange(len(order))
        status = np.where(is_sold, SOLD, np.where(inventory.status == OFFERED, OFFERED, COLD)).astype(np.uint8)
        inventory = Inventory(
            inventory.items.take(order), status[order], np.full(len(order), -1.0), inventory.lists_cold
        )

        context, codes = {}, history.context.copy()
        for column, (label, values) in zip(codes.T, log.coding.context.items(), strict=True):
            used = np.unique(column[column >= 0])
            context[label], column[:] = values.take(used), np.where(column >= 0, np.searchsorted(used, column), -1)
        history = history._replace(item=new_items[history.item], context=codes)
        shown = shown._replace(person=new_people[log.users.resolved(shown.person)], item=new_items[shown.item])
        slates = Slates.of(
            shown,
            np.unique(shown.time, return_inverse=True)[1],
            np.full((len(shown.item), len(context)), -1, np.int16),
            {},
        )
        if len(history.time):
            history = history._replace(time=np.minimum(history.time, log.clock.now))
        source = cls(
            Users(ids, history.n_people), inventory, replace(log.coding, context=context), log.clock, history, slates
        )
        return source.with_clicks()

    def settled(self, *, keeps_steps: bool = False) -> Self:
        coding, clock = self.decided(keeps_steps=keeps_steps)
        note_strays(self.history.time, clock)
        return replace(self, history=conformed(self.history, coding, clock), coding=coding, clock=clock)

    def decided(self, *, keeps_steps: bool = False, sampled: float = 1.0) -> tuple[Coding, Clock]:
        """Decide afresh whether the log has order, baskets and times, from a history that holds a `sampled` share.

        Kinds that no fit saw become plain interest.
        """
        history, coding = self.history, self.coding
        roles = tuple(INTEREST if role == UNSEEN else role for role in coding.roles)
        starts = history.step_starts()
        sizes, owners = np.diff(starts), np.searchsorted(history.starts, starts[:-1], "right") - 1
        has_steps = coding.has_steps and (
            keeps_steps or people_return(owners[owners < len(self.users.fitted)], sampled)
        )
        has_baskets = bool(has_steps and sizes[sizes > 1].sum() >= _LEAST_IN_BASKETS * len(history.item))
        clock = Clock(has_steps and self.clock.ordered)
        if len(history.time) and np.ptp(history.time) > 0:
            is_ordinary = Limits.of(history, sampled).ordinary(history)
            chosen, count = is_ordinary[starts[:-1]] | ~is_ordinary.any(), int(is_ordinary.sum() / sampled)
            clock = Clock.of(history.time[starts[:-1]][chosen], owners[chosen], count, ordered=has_steps)
        if not has_steps and (clock.period or self.clock.ordered):
            warn("Hardly any user has a second basket, so lists go by what is taken together, not by what comes next.")
        coding = replace(coding, roles=roles, has_steps=has_steps, has_baskets=has_baskets)
        return coding, replace(clock, is_live=self.clock.is_live)

    def with_tables(self, items: SideTable | None, users: SideTable | None) -> Self:
        """Add the items and users that only a table lists."""
        inventory = self.inventory if items is None else self.inventory.with_table(items, COLD, -1)
        return replace(
            self, inventory=inventory, users=self.users if users is None else self.users.with_ids(users.ids)[0]
        )

    def with_impressions(self, table: Impressions, *, adds_users: bool = True) -> Self:
        users, people = (
            self.users.with_ids(table.users) if adds_users else (self.users, self.users.people(list(table.users)))
        )
        inventory, items = self.inventory.with_items(table.items, OFFERED, -1)
        coding, slates = coded_impressions(table, self.coding, self.clock, people, items)
        rows = slates.rows
        if self.clock.period:
            slates = slates._replace(rows=rows._replace(time=self.clock.bounded(rows.time, rows.person)))
        source = replace(self, users=users, inventory=inventory, coding=coding, slates=both_slates(self.slates, slates))
        return source.with_clicks()

    @property
    def shape(self) -> LogShape:
        has_kinds = sum(role <= UNSEEN for role in self.coding.roles) > 1
        return LogShape(
            max(self.inventory.n_sold, 1),
            len(self.history.item),
            self.clock.ordered,
            self.coding.has_baskets,
            has_kinds,
        )

    def log(self, corpus: Corpus) -> EventLog:
        """Return a log of the corpus's sample, with nothing counted yet."""
        none, count = corpus.sample.take(np.array([-1])), len(self.inventory.items)
        journal, reach = Journal(none.item, none.opens, none, 0), np.zeros(0, np.float32)
        return EventLog(self.users, self.coding, self.clock, corpus.limits, count, corpus.sample, reach, journal)

    def facts(self) -> dict[str, str]:
        clock, coding = self.clock, self.coding
        facts = {"order": "none" if not clock.ordered else "by time" if clock.period else "by position"}
        if clock.own_period:
            facts["period"] = f"{clock.period / 86_400:.3g} days" if coding.is_dated else f"{clock.period:.4g}"
        if coding.kinds != ("",):
            facts["kinds"] = coding.described()
        if count := len(self.slates.rows.item):
            facts["impressions"] = f"{count:,}, with {counted(int((self.slates.rows.clicked > 0).sum()), 'click')}"
        return facts

    def with_clicks(self) -> Self:
        """Look for the impressions' clicks in the history, a part at a time."""
        source, people = self, np.unique(self.slates.rows.person[self.slates.rows.clicked == OPEN])
        for first, part in self.history.in_parts(4 * SHARD_EVENTS) if len(people) else ():
            some = people[(people >= first) & (people < first + part.n_people)]
            events = part.take(some - first)
            source = source._clicked(some[events.items.owners()], events, None)
            release(*part)
        return source

    def _clicked(self, person: Array, events: History, moments: Array | None) -> Self:
        if not len(self.slates.rows.item):
            return self
        is_click, times = events.role <= UNSEEN, events.time if moments is None else moments
        clicks = person[is_click], events.item[is_click], times[is_click] if self.clock.period else times[:0]
        rows = self.slates.rows.with_clicks(*clicks, click_window(self.clock, self.coding.is_dated))
        return replace(self, slates=self.slates._replace(rows=rows))


def people_of(log: Events, coding: Coding, items: Array) -> tuple[Coding, History, Slates, Arrivals]:
    """Code a log as its users, then its guests' baskets. Also return its impressions, and its other rows."""
    times = None if log.time is None else as_numbers(log.time)
    coding, rows = coded(log, coding, np.arange(len(log.users)), items, times)
    rows, slates = split_shown(rows)
    events, n_guests = rows.events, int(np.count_nonzero(rows.person < 0))
    opens = np.append(np.flatnonzero(events.opens[:n_guests]), n_guests)
    sizes = np.append(np.bincount(rows.person[n_guests:], minlength=len(log.users)), np.diff(opens))
    columns = (np.roll(column, -n_guests, axis=0) if n_guests else column for column in events[1:])
    return coding, History(starts_of(sizes), *columns), slates, rows


def conformed(history: History, coding: Coding, clock: Clock) -> History:
    """Apply what `Source.decided` found."""
    times = history.time if clock.period else np.zeros(0)
    return history._replace(
        opens=history.opens if coding.has_steps else np.ones(len(history.item), bool),
        role=np.where(history.role == UNSEEN, np.uint8(INTEREST), history.role),
        time=np.minimum(times, clock.now) if times.max(initial=-np.inf) > clock.now else times,
    )


def note_strays(times: Array, clock: Clock) -> None:
    if clock.period and (strays := int((times > clock.now + clock.gap).sum())):
        dated = f"{counted(strays, 'event')} dated far beyond all the others"
        warn(f"Counted {dated} as happening at the end of the log. Check the dates.")


def people_return(owners: Array, sampled: float = 1.0) -> bool:
    """Tell from each step's user whether enough have a second one to show what comes next."""
    returning = np.bincount(owners[owners >= 0]) > 1
    return bool(returning.sum() >= min(_LEAST_RETURNING * max(sampled * len(returning), 1), _ENOUGH_RETURNING))
