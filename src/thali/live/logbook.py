"""The log of the lists that were given. A request only adds to a queue, which a thread writes out."""

import json
import re
import secrets
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from thali.data.ids import spelling
from thali.live import people, schema
from thali.live.database import Database, among, rows_among
from thali.live.limits import DAY, LONGEST_TEXT

_MOST_WAITING = 50_000  # lists, while the store is down. Then the oldest go.
_MOST_AT_ONCE = 2000
_STORED = sa.select(schema.lists.c.id).where(among(schema.lists.c.id))  # a commit may succeed and still seem to fail
_BECAUSE = "Because you had "  # the usual page's row about an item
_MOST_LOGGED = 100  # items of one row
_OWN_IMPRESSIONS_SECONDS = DAY  # for which a site that has reported an impression is taken to report them all


class Shown(NamedTuple):
    id: str
    user: str | None
    at: float
    time: float  # by the model's clock
    known: int
    experiment: str | None
    variant: str | None
    context: Mapping[str, Any] | None
    placement: str
    is_seen: bool  # by a user, in this order: so it is an impression
    subjects: list[str]  # the ids and names of the items that its rows are about
    results: pl.DataFrame


def new_id() -> str:
    """Ids ascend with time, which keeps their index compact, and cannot be guessed."""
    return f"{time.time_ns() // 1_000_000:011x}{secrets.token_hex(8)}"


def _storable(label: object) -> str:
    return str(label)[:LONGEST_TEXT].replace("\0", "")


def _general(title: str, subjects: list[str]) -> str:
    """Take an item's name out of a row's title, or the dashboard would have a line for each item."""
    for subject in filter(None, subjects):
        if subject in title:
            title = re.sub(rf"(?<!\w){re.escape(subject)}(?!\w)", "…", title)
    return f"{_BECAUSE}…" if title.startswith(_BECAUSE) else title


def _rows(shown: Shown) -> str:
    items = [_storable(item) for item in shown.results["partner" if "partner" in shown.results.columns else "item"]]
    rows: dict[str, list[str]] = {}
    if "row" in shown.results.columns:
        for title, item in zip(shown.results["row"].to_list(), items, strict=True):
            rows.setdefault(title, []).append(item)
        labelled = [(_storable(f"{shown.placement}: {_general(title, shown.subjects)}"), rows[title]) for title in rows]
    else:
        labelled = [(shown.placement, items)]
    return json.dumps([[placement, listed[:_MOST_LOGGED]] for placement, listed in labelled])


class Logbook:
    def __init__(self, database: Database) -> None:
        self._database, self._flushing = database, threading.Lock()
        self._waiting: deque[Shown] = deque(maxlen=_MOST_WAITING)
        self.add = self._waiting.append

    def flush(self) -> None:
        """Write out the lists that are waiting now. If the store fails, they go on waiting."""
        with self._flushing:
            for left in range(len(self._waiting), 0, -_MOST_AT_ONCE):
                taken = [self._waiting.popleft() for _ in range(min(left, _MOST_AT_ONCE))]
                try:
                    self._write(taken)
                except OSError:
                    self._waiting.extendleft(reversed(taken[max(len(taken) + len(self._waiting) - _MOST_WAITING, 0) :]))
                    raise

    def _write(self, taken: list[Shown]) -> None:
        users = {shown.user for shown in taken if shown.user is not None}
        with self._database.writing() as writer:
            accounts = people.accounts(writer.connection, users)
            erased = people.forgotten_at(self._database, writer.connection, users)
            site_reports = writer.now - writer.head.own_impressions_at < _OWN_IMPRESSIONS_SECONDS
            rows = [
                {
                    **{name: getattr(shown, name) for name in ("id", "at", "time", "known", "experiment", "variant")},
                    "user": accounts.get(shown.user or "", shown.user),
                    "rows": _rows(shown),
                    "context": shown.context
                    and {name: spelling(value) or None for name, value in shown.context.items()},
                    "is_impression": shown.is_seen and not site_reports,
                }
                for shown in taken
                if shown.at > erased.get(shown.user or "", 0)
            ]
            stored = {list_id for (list_id,) in rows_among(writer.connection, _STORED, [row["id"] for row in rows])}
            writer.append(schema.lists, [row for row in rows if row["id"] not in stored])
