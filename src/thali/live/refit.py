"""Making the next model, by a refit or from a file, and putting it to the gate."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from thali.data.impressions import Impressions
from thali.engine.snapshots import as_numbers
from thali.errors import InputError, collect_notes
from thali.events import EventModel
from thali.events.features.impressions import Impressions as ImpressionCounts
from thali.live import gate, outcomes
from thali.live.database import Database
from thali.live.kept import KeptModels, checksum, load_events_model
from thali.live.limits import MOST_HISTORY, MOST_IMPRESSIONS
from thali.live.logs import impressions_of, rows_of_lists
from thali.live.replay import ALWAYS, Replica
from thali.live.schema import events, lists

_MOST_HELD_OUT = 3000  # goal events
_SHARE_HELD_OUT = 0.2  # of those that are new to a refit, which learns them as updates and not in the fit
_LISTS_AT_ONCE = 10_000
_REMEDY = "`thali refit --force` insists."


class Succession:
    """One attempt to replace the current model, under a lease."""

    def __init__(self, kept: KeptModels, database: Database, holder: str, *, force: bool) -> None:
        self._kept, self._database, self._holder, self._force = kept, database, holder, force
        self._began, self._mark = time.monotonic(), database.mark()
        if (current := kept.current(database.head())) is None:
            raise InputError(f"The current model is missing from {kept.folder.name}.")
        self._old = self._replica(load_events_model(current, memory_map=True).set_params(progress=False), is_kept=True)

    def refit(self) -> None:
        cut, goals = self._held_out(self._old.position, ALWAYS, _SHARE_HELD_OUT)
        old = self._advanced(self._old, cut)
        since = _since(old.model)
        with collect_notes(quiet=True):
            model = old.model._refitted(impressions=self._impressions(old.model, cut), since=since)
        reason = gate.shortfall(old.model, model, goals)
        if not self._force and since is None:  # a shortened history is meant to lose the visitors of long ago
            reason = gate.losses(old.model, model) or reason
        if reason is None:
            self._publish(self._advanced(Replica(model, cut)), "refit")
            return
        told = f"The refitted model was declined: {reason}. {_REMEDY}"
        with self._database.writing() as writer:
            outcomes.note(writer, "refit", "declined", told, self._seconds(), self._holder)

    def take(self, file: Path) -> None:
        """Judge the file at the model's path, or the one that was set aside."""
        judged = checksum(file)
        try:
            model = load_events_model(file)
        except InputError as error:  # it stays where it is, since it may be a copy that has only stalled
            told = str(error).replace(str(file), file.name)
            with self._database.writing() as writer:
                writer.changed["refused"] = judged
                outcomes.note(writer, "file", "declined", told, self._seconds(), self._holder)
            return
        new = self._replica(model)
        cut, goals = self._held_out(max(self._old.position, new.position), new.after, 1.0)
        old, new = self._advanced(self._old, cut), self._advanced(new, cut)
        reason = gate.shortfall(old.model, new.model, goals)
        new = self._advanced(new)
        reason = None if self._force else gate.losses(self._advanced(old).model, new.model) or reason
        if reason is None:
            self._publish(new, "file", judged)
        else:
            told = f"The new {self._kept.path.name} was declined: {reason}. {_REMEDY}"
            self._kept.decline(model, judged, told, self._seconds(), self._holder)

    def _publish(self, replica: Replica, source: str, judged: str | None = None) -> None:
        reason = "forced" if self._force else None
        self._kept.publish(replica, source, judged=judged, holder=self._holder, reason=reason, seconds=self._seconds())

    def _seconds(self) -> float:
        return round(time.monotonic() - self._began, 1)

    def _replica(self, model: EventModel, *, is_kept: bool = False) -> Replica:
        with self._database.reading() as connection:
            return Replica.of(model, self._database, connection, self._mark, is_kept=is_kept)

    def _advanced(self, replica: Replica, until: int | None = None) -> Replica:
        with self._database.reading() as connection:
            return replica.advanced(self._database, connection, self._mark, until)

    def _held_out(self, start: int, after: float, share: float) -> tuple[int, dict[str, set[str]]]:
        """Choose the latest goal events that neither model holds. Return the position before them, and them by user.

        There are none if they would be too few to judge by, or if the gate is forced.
        """
        is_new = events.c.seq.between(start + 1, self._mark.position) & (events.c.time > after)
        query = sa.select(events.c.seq, events.c.user, events.c.item).order_by(events.c.seq.desc())
        query = query.where(is_new, events.c.role == "goal", ~events.c.muted, events.c.user.is_not(None))
        with self._database.reading() as connection:
            rows = connection.execute(query.limit(round(_MOST_HELD_OUT / share))).all()
        rows = rows[: int(share * len(rows))]
        goals: dict[str, set[str]] = {}
        for row in rows:
            goals.setdefault(row.user, set()).add(row.item)
        if self._force or len(goals) < gate.LEAST_USERS:
            return self._mark.position, {}
        return rows[-1].seq - 1, goals

    def _impressions(self, model: EventModel, until: int) -> Impressions | None:
        """Gather the latest that the site reported and, up to the limit, the latest logged lists.

        Return None if most of those that the model holds are not in the store, as after a fit with a table of them.
        """
        reported = sa.select(*events.c["user", "item", "time", "list", "slot", "context"]).order_by(events.c.seq.desc())
        reported = reported.where(events.c.seq <= until, events.c.role == "shown", ~events.c.muted)
        logged = sa.select(*lists.c["seq", "user", "time", "id", "rows", "context"]).order_by(lists.c.seq.desc())
        rows: list[Any] = []
        with self._database.reading() as connection:
            if self._database.head().own_impressions_at:
                rows += connection.execute(reported.limit(MOST_IMPRESSIONS))
            while len(rows) < MOST_IMPRESSIONS:
                query = logged.where(lists.c.seq <= until, lists.c.is_impression).limit(_LISTS_AT_ONCE)
                if not (some := connection.execute(query).all()):
                    break
                rows += rows_of_lists(row[1:] for row in some)
                until = some[-1].seq - 1
        held = sum(len(shown.item) for shown in model._record.family(ImpressionCounts).kept)
        return impressions_of(rows, model) if len(rows) > min(held, MOST_IMPRESSIONS) / 2 else None


def _since(model: EventModel) -> float | None:
    """Return the time from which the history is as long as a refit may learn from, if it is longer."""
    log = model._events()
    if len(log) <= MOST_HISTORY or model._now is None or log.time is None:
        return None
    return float(np.partition(as_numbers(log.time), -MOST_HISTORY)[-MOST_HISTORY])
