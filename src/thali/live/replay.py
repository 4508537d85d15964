"""Bringing a model up to a position of the store.

A merge rewrites the stored rows and forgetting deletes them, so the rows that remain need no order among kinds. A
stretch is therefore taken up in a few large steps, however many logins it holds.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

import numpy as np
import sqlalchemy as sa

from thali.engine.snapshots import as_numbers
from thali.errors import InputError, collect_notes
from thali.events import EventModel
from thali.live import people
from thali.live.database import Database, Mark, between
from thali.live.known import knows_user
from thali.live.logs import EVENT_FIELDS, impressions_of, log_of, rows_of_lists
from thali.live.schema import aliases, changes, events, forgotten, lists

_STRETCH = 50_000
_CHANGES = between(changes, "kind", "user", "body", "at")
EVENTS = between(events, *EVENT_FIELDS).where(~events.c.muted, events.c.time > sa.bindparam("after"))
LISTS = between(lists, "user", "time", "id", "rows", "context").where(
    lists.c.is_impression, lists.c.time > sa.bindparam("after")
)
ALWAYS = -1e18


@dataclass(frozen=True)
class Replica:
    """A model, and how much of the store it holds."""

    model: EventModel
    position: int
    after: float = ALWAYS  # a model from elsewhere holds everything up to this time already

    @classmethod
    def of(
        cls, model: EventModel, database: Database, connection: sa.Connection, mark: Mark, *, is_kept: bool = False
    ) -> Self:
        """Take a model at the position that it records. One from elsewhere starts at the store's beginning.

        Any but a kept file may have been updated with old rows, so it takes up all deletions and merges again.
        """
        position = position_of(model, database)
        if position is not None and not mark.dropped <= position <= mark.position:
            position = None
        if position is not None and is_kept:
            return cls(model, position)
        model = scrubbed(model, database, connection, None)
        for source, target in connection.execute(sa.select(aliases)).all():
            model = _merged(model, source, target)
        return cls(model, mark.dropped, last_moment(model)) if position is None else cls(model, position)

    def advanced(self, database: Database, connection: sa.Connection, mark: Mark, until: int | None = None) -> Self:
        model, end = self.model, mark.position if until is None else until
        with collect_notes(quiet=True):
            for first in range(self.position + 1, end + 1, _STRETCH):
                span = {"first": first, "last": min(first + _STRETCH - 1, end), "after": self.after}
                if mark.last_change >= first:
                    model = self._changed(model, database, connection.execute(_CHANGES, span).all())
                if mark.last_list >= first and (rows := connection.execute(LISTS, span).all()):
                    model = model._updated(impressions=impressions_of(rows_of_lists(rows), model), distinct=True)
                if mark.last_event >= first:
                    model = _with_events(model, connection.execute(EVENTS, span).all())
        return replace(self, model=model, position=max(end, self.position))

    def _changed(self, model: EventModel, database: Database, rows: Sequence[Any]) -> EventModel:
        hashes = [digest for row in rows if row.kind == "forget" and row.at > self.after for digest in row.body]
        if hashes and (gone := people.bearers(database, hashes, model.users_)):
            model = model._unlinked(list(gone))
        for login in (row.body for row in rows if row.kind == "merge"):
            model = _merged(model, login["source"], login["target"])
        recent = [row for row in rows if row.at > self.after]
        items = [cells for row in recent if row.kind == "items" for cells in row.body]
        users = [{"user": row.user, **row.body} for row in recent if row.kind == "users"]
        model = _tolerantly(model, _latest(items, "item"), lambda old, part: old._updated(item_features=part))
        return _tolerantly(model, _latest(users, "user"), lambda old, part: old._updated(user_features=part))

    def to_save(self, database: Database) -> EventModel:
        """Return the model with its position among its facts."""
        return self.model._with_record(self.model._record, store=f"{database.id} up to {self.position}")


def position_of(model: EventModel, database: Database) -> int | None:
    store, _, position = model._account.facts.get("store", "").partition(" up to ")
    return int(position) if store == database.id and position.isdecimal() else None


def last_moment(model: EventModel) -> float:
    """Return the time of a model's last event or, if its log had no dates, of its fit."""
    if model._now is not None:
        return model._now
    return datetime.fromisoformat(model._account.fitted_at).timestamp() if model._account.fitted_at else ALWAYS


def scrubbed(model: EventModel, database: Database, connection: sa.Connection, position: int | None) -> EventModel:
    """Remove whoever was forgotten after a model's position. One from elsewhere keeps what they have done since."""
    times = dict(
        iter(connection.execute(sa.select(forgotten.c.hash, forgotten.c.at).where(forgotten.c.seq > (position or 0))))
    )
    table = model._table("users")
    gone = people.bearers(database, times, {*model.users_, *(table.ids if table else ())} if times else ())
    if not gone:
        return model
    with collect_notes(quiet=True):
        cleaned = model._unlinked(list(gone))._purged()
        if position is not None or model._now is None or model._now <= min(times[each] for each in gone.values()):
            return cleaned
        log = model._events()
        limits = np.array([*(times[gone[user]] if user in gone else np.inf for user in log.users), np.inf])
        assert log.time is not None
        later = np.flatnonzero(as_numbers(log.time) > limits[log.user])
        return cleaned._updated(log._subset(later), distinct=True) if len(later) else cleaned


def _merged(model: EventModel, source: str, target: str) -> EventModel:
    return model._merged(source, target) if knows_user(model, source) else model


def _latest(rows: list[dict[str, Any]], side: str) -> list[dict[str, Any]]:
    """Give each id one row, with the last value of each of its fields."""
    latest: dict[str, dict[str, Any]] = {}
    for row in rows:
        latest.setdefault(row[side], {}).update(row)
    return list(latest.values())


def _tolerantly(model: EventModel, rows: Sequence[Any], step: Callable[[EventModel, Any], EventModel]) -> EventModel:
    """Skip a row that this model refuses, though the one that checked it did not. It must not hold up the rest."""
    if not rows:
        return model
    try:
        return step(model, rows)
    except InputError as error:
        if len(rows) == 1:
            logging.getLogger("thali").warning("warning: the model left out a row of the store. %s", error)
            return model
    half = len(rows) // 2
    return _tolerantly(_tolerantly(model, rows[:half], step), rows[half:], step)


def _with_events(model: EventModel, rows: Sequence[Any]) -> EventModel:
    def step(old: EventModel, part: Sequence[Any]) -> EventModel:
        return old._updated(log_of(part, old), stamped=part[0].stamped, distinct=True)

    for stamped in (False, True):
        model = _tolerantly(model, [row for row in rows if row[-1] == stamped], step)
    return model
