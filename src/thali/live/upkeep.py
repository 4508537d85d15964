"""What changes a store's models, on request or when it falls due: refits, dropped-in files, scrubbing and retention."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from thali.live import assignment, lease, outcomes
from thali.live.database import Database
from thali.live.errors import ConflictError, StoreError
from thali.live.jobs import Job
from thali.live.kept import KeptModels
from thali.live.limits import DAY, HOUR, MINUTE
from thali.live.schema import changes, counts, events, lists
from thali.live.tally import MINUTES_KEPT

_SMALL_BYTES = 1 << 23  # of kept files, which are scrubbed sooner than a process would start
_DROPPED_AT_ONCE = 5000
_COUNTS_KEPT = 400 * DAY
_RETRY_SECONDS = MINUTE


class Upkeep:
    def __init__(
        self,
        database: Database,
        kept: KeptModels,
        refit_every: float | None,
        retention: float,
        say: Callable[[str], object],
    ) -> None:
        self._database, self._kept, self._say = database, kept, say
        self._refit_every, self._retention = refit_every, retention
        self._seen: str | None = None  # the candidate at the last look: a file is judged once it has stopped growing
        self._retry_at = self._tidy_at = self._swept_at = -float("inf")
        self._running: threading.Thread | None = None
        self.stop = threading.Event()

    def begin(self, *, force: bool = False, refitting: bool = True) -> threading.Thread | None:
        """Start on a dropped-in file if there is one to judge or to insist on, and otherwise on a refit."""
        held = lease.Lease(self._database)
        try:
            job = self._next(held.holder, force, refitting)
        except BaseException:
            held.release()
            raise
        if job is None:
            held.release()
            return None
        self._running = threading.Thread(target=self._see_through, args=(job, held), name="thali-refit", daemon=True)
        self._running.start()
        return self._running

    def _next(self, holder: str, force: bool, refitting: bool) -> Job | None:
        head, last = self._database.head(), outcomes.last(self._database)
        if self._kept.candidate(head):
            return Job("file", holder, force)
        was_declined = (last.source, last.status) == ("file", "declined") and head.refused is None
        if force and was_declined and self._kept.set_aside.exists():
            return Job("set aside", holder, force)
        return Job("refit", holder, force) if refitting else None

    def _see_through(self, job: Job, held: lease.Lease) -> None:
        began, generation = time.monotonic(), None
        try:
            with suppress(StoreError):
                generation = self._database.mark().generation
                failure = job.run(self._kept, self._database, held.renew, self.stop)
                if failure and not self.stop.is_set():
                    self._retry_at = time.monotonic() + _RETRY_SECONDS
                    self._note_failure(job, failure, generation, round(time.monotonic() - began, 1))
                last = outcomes.last(self._database)
                if last.status in ("declined", "failed") and not self.stop.is_set():
                    self._say(f"warning: keeping the old model. {last.reason}")
        finally:
            held.release()

    def _note_failure(self, job: Job, failure: str, generation: int, seconds: float) -> None:
        source, what = ("refit", "The refit") if job.task == "refit" else ("file", f"Taking up {self._kept.path.name}")
        reason = f"{what} failed: {failure.replace(f'{self._kept.path.parent}/', '')}."
        with self._database.writing() as writer:
            if writer.head.generation == generation:  # else it was killed with only the tidying left to do
                outcomes.note(writer, source, "failed", reason, seconds, job.holder)

    def finish(self) -> None:
        self.stop.set()
        if self._running is not None:
            self._running.join()

    def scrub(self) -> None:
        with self._kept.locked():  # which waits for another worker that is at it
            if self._kept.last_forgetting() <= self._database.head().scrubbed:
                return
            if sum(file.stat().st_size for file in self._kept.files()) < _SMALL_BYTES:
                self._kept.scrub()
                return
        if failure := Job("scrub").run(self._kept, self._database, lambda: None, self.stop):
            raise StoreError(
                f"They are forgotten, but are still in a kept model, which will be tried again: {failure}."
            )

    def look(self) -> None:
        """Do whatever has fallen due."""
        head, now = self._database.head(), time.monotonic()
        if now - self._swept_at > min(MINUTE, self._retention):
            self._swept_at = now
            if not self.drop_old():
                self._swept_at -= MINUTE
        if now >= self._tidy_at:  # what a killed process left undone
            self._tidy_at = now + _RETRY_SECONDS  # unless all goes well
            if not self._kept.is_tidy(head):
                self._kept.tidy()
            if head.last_change > head.scrubbed and self._kept.last_forgetting() > head.scrubbed:
                self.scrub()
            self._tidy_at = now
        seen, self._seen = self._seen, self._kept.candidate(head)
        if now < self._retry_at or lease.is_held(head):
            return
        with suppress(ConflictError):  # another worker was quicker
            if self._seen is not None and self._seen == seen:
                self.begin(refitting=False)
            elif self._seen is None and self._is_refit_due():
                self.begin()

    def _is_refit_due(self) -> bool:
        if self._refit_every is None:
            return False
        head, last = self._database.head(), outcomes.last(self._database)
        has_news = head.last_event > (0 if last.source in ("start", "file") else head.kept[-1][1])
        return has_news and time.time() - last.at >= self._refit_every and not lease.is_held(head)

    def drop_old(self) -> bool:
        """Drop some rows that are past retention, in every kept model, tallied, and older than a running experiment.

        Return whether none is left.
        """
        with self._database.writing() as writer:
            for step, span in ((MINUTE, MINUTES_KEPT), (HOUR, _COUNTS_KEPT)):
                writer.execute(counts.delete().where(counts.c.step == step, counts.c.start < writer.now - span))
            head, experiment = writer.head, assignment.running(writer.connection)
            before = min(writer.now - self._retention, experiment.started_at if experiment else writer.now)
            last = min(head.tallied, head.dropped + _DROPPED_AT_ONCE, *(position for _, position in head.kept))
            for table in (events, changes, lists):
                young = sa.select(table.c.seq).where(table.c.seq <= last, table.c.at >= before)
                if (first := writer.execute(young.order_by(table.c.seq).limit(1)).scalar()) is not None:
                    last = first - 1
            if last > head.dropped:
                for table in (events, changes, lists):
                    writer.execute(table.delete().where(table.c.seq <= last))
                writer.changed["dropped"] = last
        return last < head.dropped + _DROPPED_AT_ONCE
