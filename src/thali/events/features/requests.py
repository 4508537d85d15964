"""What is known when a list is asked for."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from thali.events.features import _history
from thali.events.features._history import Own
from thali.events.log.history import History
from thali.events.log.log import EventLog
from thali.features.content import Sources
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.numerics.scratch import scratch
from thali.numerics.simd import LANES

_CONTENT_SOURCES, _CONTENT_FADE = 60, 0.8


@dataclass(frozen=True, eq=False)
class Requests:
    """What does each of these people take next?"""

    log: EventLog
    history: History  # a person for each request, with the events that show interest
    disliked: Rows
    person: Array  # in the log, so that nobody is their own neighbour; -1 for a stranger
    now: Array
    carts: Rows
    context: Array  # int16, requests x the log's context columns; -1 is unknown
    knows_hour: Array  # bool: `now` is when the list is seen, and not only where the log ends
    traits: dict[str, Any] = field(default_factory=dict)  # values of the user table's columns, given with a request
    memo: dict[str, Any] = field(default_factory=dict)  # what a family has worked out for this block, by its name

    @classmethod
    def of(cls, log: EventLog, history: History, people: Array, now: Array | float) -> Self:
        """Ask about people with these events. The context of each is the latest that their events tell."""
        history, disliked = history.undone().without_disliked()
        count = len(people)
        context = np.full((count, history.context.shape[1]), -1, np.int16)
        if context.size and len(history.item):
            places = np.where(history.context >= 0, np.arange(len(history.item))[:, None], -1)
            latest = np.maximum.accumulate(places)[history.starts[1:] - 1]
            is_own = (latest >= history.starts[:-1, None]) & (history.items.sizes[:, None] > 0)
            context = np.where(is_own, np.take_along_axis(history.context, latest, 0), context)
        knows_hour = np.full(count, log.clock.is_live)
        return cls(log, history, disliked, people, np.zeros(count) + now, Rows.empty(count), context, knows_hour)

    def __len__(self) -> int:
        return len(self.person)

    def take(self, chosen: Array) -> Self:
        if len(chosen) == len(self) and (chosen == np.arange(len(self))).all():
            return self
        rows = {name: getattr(self, name).take(chosen) for name in ("history", "disliked", "carts")}
        arrays = {name: getattr(self, name)[chosen] for name in ("person", "now", "context", "knows_hour")}
        return self.changed(**rows, **arrays)

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields, memo={})

    @property
    def is_blank(self) -> Array:
        return (self.history.items.sizes == 0) & (self.carts.sizes == 0)

    @cached_property
    def own(self) -> Own:
        history, log, count = self.history, self.log, len(self)
        most = int(np.minimum(history.items.sizes, log.n_items).sum())
        own = Own(
            np.zeros(count + 1, np.int64),
            np.empty(most, np.int32),
            np.empty((most, len(_history.OWN_COLUMNS)), np.float32),
            np.empty((most, _history.PROFILES), np.float32),
            np.zeros((count, len(_history.USER_COLUMNS)), np.float32),
        )
        events = *history[:3], log.coding.places[history.kind], history.role, history.time, history.strength
        buffers = scratch("slots", log.n_items, np.int32), *np.empty((2, LANES), np.float32)
        clock = log.clock.ordered, log.clock.own_period, log.coding.has_baskets
        _history.read_histories(events, self.now, clock, log.reach, own, buffers)
        own.person[:, _history.CART] = self.carts.sizes
        used = slice(own.starts[-1])
        return own._replace(items=own.items[used], columns=own.columns[used], profiles=own.profiles[used])

    @cached_property
    def items(self) -> Rows:
        """The distinct items of each history, latest first, with their profiles."""
        return Rows(self.own.starts, self.own.items, self.own.profiles)

    @cached_property
    def had(self) -> Rows:
        """The items that each has had as a goal."""
        return Rows(self.own.starts, self.own.items).where(self.own.columns[:, _history.COUNT] > 0)

    @cached_property
    def sources(self) -> Sources:
        """What content is compared with: the cart, and the latest items."""
        items, carts = self.items.head(_CONTENT_SOURCES), self.carts.head(_CONTENT_SOURCES)
        profiles, recent = items.data, items.data[:, _history.RECENT]
        if self.log.clock.ordered:  # the items of one step weigh alike, and each step less than the next
            recent = profiles[:, _history.SHORT] ** (np.log2(_CONTENT_FADE) / -0.75)
        weights = np.column_stack([profiles[:, _history.ALL], recent, profiles[:, _history.LAST], 0 * recent])
        in_cart = Rows(carts.starts, carts.indices, np.tile(single([0, 0, 0, 1]), (len(carts.indices), 1)))
        rows = Rows(items.starts, items.indices, single(weights))
        return Sources(
            in_cart.beside(rows) if len(carts.indices) else rows, self.now if self.log.coding.is_dated else None
        )
