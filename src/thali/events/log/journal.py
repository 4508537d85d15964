"""The latest events in order of arrival, linked by person and by item, so that adding one costs the same in any log.

Successive journals share one buffer, and each sees only as many rows as it has. A row is written once, so an older
journal stays valid while another thread appends. One that is not the latest copies the buffer before it appends.
"""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from thali.events.log._journal import follow_chains
from thali.events.log.history import History, blank
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.keys import run_starts
from thali.numerics.rows import Rows

_GUEST_SEATS = 4096  # guests' baskets are chained by their hash, in the first seats
_SPARE_ROWS = 2048


class Links(NamedTuple):
    """Rows of the journal, or -1. They may lie beyond the end of an older journal."""

    previous: Array  # of the same seat
    following: Array
    earlier: Array  # the counted event of the same item
    last_of_seat: Array
    last_of_item: Array


@dataclass(frozen=True, eq=False)
class Journal:
    person: Array  # int32; -1 for a guest
    counts: Array  # bool: the event shows interest, and is of no bot or bulk import
    events: History  # as if of one person
    n_fitted: int  # the first rows are the fitted history's latest events, again

    def __len__(self) -> int:
        return len(self.person)

    @property
    def has_news(self) -> bool:
        return len(self) > self.n_fitted

    @property
    def links(self) -> Links:
        return self._buffer.links

    def appended(self, person: Array, counts: Array, events: History) -> Self:
        buffer, new = self._buffer, [person, counts, *events[1:]]
        with buffer.lock:
            if not buffer.takes(len(self), new):
                buffer = _Buffer(self._columns, new)
            columns = buffer.append(new)
        longer = type(self)(
            columns[0], columns[1], History(np.array([0, len(columns[0])]), *columns[2:]), self.n_fitted
        )
        vars(longer)["_buffer"] = buffer
        return longer

    def rows_of(self, people: Array) -> Rows:
        """Return each person's rows since the fit, in order of arrival."""
        links, starts = self.links, np.zeros(len(people) + 1, np.int64)
        chains = links.last_of_seat, links.previous, np.where(people < 0, -1, people + np.int64(_GUEST_SEATS))
        follow_chains(*chains, self.n_fitted, len(self), starts, np.zeros(0, np.int32))
        rows = np.empty(starts[-1], np.int32)
        follow_chains(*chains, self.n_fitted, len(self), starts, rows)
        return Rows(starts, rows)

    def check(self, n_items: int, n_people: int, context_sizes: list[int]) -> None:
        self.events.check(n_items, context_sizes)
        expect_array(self.person + 1, "the journal", np.int32, self.events.item.shape, below=n_people + 1)
        expect_array(self.counts, "the journal", np.bool_, self.person.shape)
        expect(0 <= self.n_fitted <= len(self), "the journal")

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), (self.person, self.counts, self.events, self.n_fitted)  # without the buffer and its lock

    @property
    def _columns(self) -> list[Array]:
        return [self.person, self.counts, *self.events[1:]]

    @cached_property
    def _buffer(self) -> "_Buffer":
        return _Buffer(self._columns, [column[:0] for column in self._columns])


class _Buffer:
    """Columns in the order of `Journal._columns`, and their links, with room to grow."""

    def __init__(self, old: list[Array], new: list[Array]) -> None:
        size = len(old[0]) + len(new[0])
        size += size // 2 + _SPARE_ROWS
        self.lock, self.used = threading.Lock(), 0
        self.columns = [blank(one, size if len(one) or len(other) else 0) for one, other in zip(old, new, strict=True)]
        seats, items = (max(one[at].max(initial=0) for one in (old, new)) * 3 // 2 + _SPARE_ROWS for at in (0, 2))
        self.links = Links(*(np.full(count, -1, np.int32) for count in (size, size, size, seats + _GUEST_SEATS, items)))
        self.append(old)

    def takes(self, length: int, new: list[Array]) -> bool:
        """Tell whether a journal of this length can append these rows here."""
        return bool(
            length == self.used <= len(self.links.previous) - len(new[0])
            and new[0].max(initial=0) + _GUEST_SEATS < len(self.links.last_of_seat)
            and new[2].max(initial=0) < len(self.links.last_of_item)
            and all(len(own) or not len(column) for own, column in zip(self.columns, new, strict=True))
        )

    def append(self, new: list[Array]) -> list[Array]:
        first, stop = self.used, self.used + len(new[0])
        for own, column in zip(self.columns, new, strict=True):
            own[first : first + len(column)] = column
        person, counts, events = new[0], new[1], History(np.zeros(0), *new[2:])
        rows, links = np.arange(first, stop, dtype=np.int32), self.links
        seats = np.where(person >= 0, person + _GUEST_SEATS, events.basket % _GUEST_SEATS if len(events.basket) else 0)
        _chain(seats, rows, links.last_of_seat, links.previous)
        before = links.previous[first:stop]
        links.following[before[before >= 0]] = rows[before >= 0]
        _chain(events.item[counts], rows[counts], links.last_of_item, links.earlier)
        self.used = stop
        return [own[:stop] for own in self.columns]


def _chain(keys: Array, rows: Array, heads: Array, previous: Array) -> None:
    """Link each row to the one before it with its key. Heads move last, so that a reader finds whole chains."""
    order = np.argsort(keys, kind="stable")
    keys, rows = keys[order], rows[order]
    firsts = np.flatnonzero(run_starts(keys))
    previous[rows[1:]] = rows[:-1]
    previous[rows[firsts]] = heads[keys[firsts]]
    heads[keys[firsts - 1]] = rows[firsts - 1]
