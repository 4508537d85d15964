"""All that a request needs to know of its user beside the model, held in memory so that it needs no database."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any, Self

import sqlalchemy as sa

from thali.live.assignment import Experiment, Variant, running
from thali.live.database import Mark, between
from thali.live.logs import EVENT_FIELDS
from thali.live.schema import aliases, changes, events, members

_TRIAL = "thali-trial-"  # the visitors of the server's own page
_MUTED_USERS, _MUTED_EACH = 20_000, 10  # the latest users, and their latest events
_MUTED_REACH = 100_000  # of the sequence, in which they are looked for after a restart
_MUTED = between(events, *EVENT_FIELDS).where(events.c.muted, events.c.user.is_not(None), events.c.role != "shown")
_CHANGES = between(changes, "kind", "body").where(changes.c.kind.not_in(("items", "users")))


@dataclass
class Directory:
    position: int = 0
    accounts: dict[str, str] = field(default_factory=dict)
    experiment: Experiment | None = None
    pins: dict[str, str] = field(default_factory=dict)
    muted: OrderedDict[str, tuple[Any, ...]] = field(default_factory=OrderedDict)  # events that no model has taken

    @classmethod
    def read(cls, connection: sa.Connection, mark: Mark) -> Self:
        pins = sa.select(members.c.user, members.c.variant).where(members.c.pinned)
        accounts: dict[str, str] = dict(iter(connection.execute(sa.select(aliases))))
        directory = cls(mark.position, accounts, running(connection), dict(iter(connection.execute(pins))))
        directory._take_muted(connection, 0, mark)
        return directory

    def advanced(self, connection: sa.Connection, mark: Mark) -> Self:
        """Take up logins and muted events in place. After anything else that bears on users, read it all again."""
        span = {"first": self.position + 1, "last": mark.position}
        rows = connection.execute(_CHANGES, span).all() if mark.last_change > self.position else []
        if any(row.kind != "merge" for row in rows):
            return self.read(connection, mark)
        for _, login in rows:
            if login["variant"] is not None:
                self.pins[login["target"]] = login["variant"]
            self._add_muted(login["target"], self.muted.pop(login["source"], ()))
            self.accounts[login["source"]] = login["target"]
        self._take_muted(connection, self.position, mark)
        self.position = mark.position
        return self

    def account(self, user: str) -> str:
        while user in self.accounts:
            user = self.accounts[user]
        return user

    def variant(self, user: str, viewer: object = None) -> Variant | None:
        if self.experiment is None or user.startswith(_TRIAL) or str(viewer).startswith(_TRIAL):
            return None
        pinned = (each for each in self.experiment.variants if each.name == self.pins.get(user))
        return next(pinned, None) or self.experiment.drawn(user)

    def _take_muted(self, connection: sa.Connection, start: int, mark: Mark) -> None:
        if mark.last_muted > (start := max(start, mark.position - _MUTED_REACH)):
            for row in connection.execute(_MUTED, {"first": start + 1, "last": mark.last_muted}).all():
                self._add_muted(row.user, (row[1:],))

    def _add_muted(self, user: str, rows: tuple[Any, ...]) -> None:
        if rows:
            self.muted[user] = (*self.muted.get(user, ()), *rows)[-_MUTED_EACH:]
            self.muted.move_to_end(user)
            if len(self.muted) > _MUTED_USERS:
                self.muted.popitem(last=False)
