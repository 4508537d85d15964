"""`thali.Live`."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import compress
from pathlib import Path
from typing import Any, Self

from thali.data.files import PathLike
from thali.data.ids import Id, Ids, as_list
from thali.errors import InputError
from thali.events import EventModel
from thali.live import dashboard, experiments, intake, lease, outcomes, people, recording
from thali.live.answering import POPULAR, Answer, Answerer
from thali.live.chores import Chores
from thali.live.database import Database, Writer
from thali.live.errors import ConflictError, StoreError
from thali.live.follower import Follower
from thali.live.intake import Batch
from thali.live.kept import KeptModels, load_events_model
from thali.live.known import catalogue
from thali.live.limits import MOST_IN_REQUEST, seconds_of
from thali.live.logbook import Logbook
from thali.live.puts import checked_put
from thali.live.recording import Receipt
from thali.live.senders import Senders
from thali.live.tally import tally
from thali.live.upkeep import Upkeep

_POLL_SECONDS = 0.25
_TALLY_SECONDS = 1.0


class Live:
    """A model of events that learns from all that is recorded in a store, in every process that opens the two.

    `path` names the current model, and earlier ones are kept beside it. `store` is a URL: sqlite:///shop.db or
    postgresql://user@host/shop. Events leave the store after `retention`, once every kept model holds them.
    `challengers` maps names to other models' files, for experiments. `force` takes up a file that was dropped at
    `path`, whatever the gate says. `prepare` is called with each model before it goes live, and `say` with a line
    when something changes. Without `background`, nothing happens between calls. Every method is safe in threads.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        store: str,
        refit_every: Any = None,
        retention: Any = "90d",
        challengers: Mapping[str, PathLike] | None = None,
        force: bool = False,
        prepare: Callable[[EventModel], object] | None = None,
        say: Callable[[str], object] | None = None,
        background: bool = True,
    ) -> None:
        every = None if refit_every is None else seconds_of(refit_every, "refit_every")
        self._retention, self._challengers = seconds_of(retention, "retention"), dict(challengers or {})
        if POPULAR in self._challengers:
            raise InputError(f"The name {POPULAR!r} is the best sellers'. Give another.", argument="challengers")
        if not Path(f"{path}.kept").expanduser().is_dir():
            load_events_model(path)  # before a store is made for nothing
        self._prepare, self._say = prepare or (lambda _: None), say or (lambda _: None)
        self._database = Database(store)
        self._kept, self._logbook = KeptModels(path, self._database), Logbook(self._database)
        self._upkeep = Upkeep(self._database, self._kept, every, self._retention, self._say)
        self._answerer, self._senders = Answerer(self._logbook), Senders()
        self._opening = threading.Lock()
        self._opened: Follower | None = None
        self._chores = Chores(self._upkeep.stop, self._complain)
        self._state: dict[str, Any] = {}
        try:
            self._start(force, background)
        except BaseException:
            self.close()
            raise

    def _start(self, force: bool, background: bool) -> None:
        if self._kept.is_mismatched():
            self._say(f"warning: {self._kept.folder.name} has no model of this store, so it starts from the file.")
        if self._kept.current(self._database.head()) is None or not self._kept.path.exists():
            self._kept.start()
        if force or (background and self._kept.candidate(self._database.head())):
            with suppress(ConflictError):  # another worker is at it
                if running := self._upkeep.begin(force=force, refitting=False):
                    running.join()
        if not background:
            return
        self._follower.current()
        self.state()
        if self._challengers:  # so that a command, which has none, can name them in an experiment
            with self._writing() as writer:
                writer.changed["challengers"] = sorted({*self._challengers, *(writer.head.challengers or ())})
        self._chores.start(self._follower.keep_up, _POLL_SECONDS)
        self._chores.start(self._logbook.flush, _POLL_SECONDS / 2)
        self._chores.start(self._keep_sums, _TALLY_SECONDS)
        self._chores.start(self._upkeep.look, _POLL_SECONDS)

    def close(self) -> None:
        """Write out the logged lists, and stop any refit that this process began."""
        self._upkeep.finish()
        self._chores.join(3)
        if not self._is_down:
            with suppress(StoreError):
                self._logbook.flush()
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def model(self) -> EventModel:
        """The model, with all that any process has recorded by now. While the store is down, it is the last one."""
        return self._follower.current().replica.model

    @property
    def last_model(self) -> EventModel:
        """Like `model`, without asking the store."""
        return self._follower.view.replica.model

    def ask(
        self,
        query: str,
        *subjects: Any,
        log: bool = True,
        viewer: Id | None = None,
        placement: str | None = None,
        **arguments: Any,
    ) -> Answer:
        """Answer a query such as "page" as the server does: for the user's account and variant, with a logged id.

        `viewer` is who sees a list whose query names no user. `placement` labels the list on the dashboard.
        """
        return self._answerer.ask(self._follower.current(), query, subjects, arguments, log, viewer, placement)

    def record(self, events: Any, *, sender: str | None = None) -> Receipt:
        """Store events for good: dicts in our shape, Segment's or GA4's, or any table that the model's `updated` takes.

        `sender` names a source that is not trusted, such as a browser's address, and bounds what it can do.
        """
        return self.record_all([self.checked(events, sender=sender)])[0]

    def checked(self, events: Any, *, sender: str | None = None) -> Batch:
        """The first half of `record`, which needs no store."""
        batch = intake.checked_events(events, self.last_model if sender is None else self.model, trusted=sender is None)
        if sender is not None:
            self._senders.admit(sender, batch)
        return batch

    def record_all(self, batches: Sequence[Batch]) -> list[Receipt]:
        """The second half of `record`, for several batches in one commit."""
        view = self._follower.view
        for batch in batches:
            view.backlog.drop_repeats(batch, view.replica.model, self._retention)
        has_login = any(login.source not in view.directory.accounts for batch in batches for login in batch.logins)
        with self._writing(after_lists=has_login) as writer:  # a login keeps the variant of the first list
            receipts = recording.record(self._database, writer, list(batches))
        if sum(receipt.accepted for receipt in receipts) > MOST_IN_REQUEST:  # an import: the dashboard would lag
            with suppress(StoreError):
                tally(self._database)
        return receipts

    def put_items(self, table: Any) -> dict[str, int]:
        """Set the fields given, in the item table's rows or in new ones. Return the counts `rows` and `new`."""
        rows, new = checked_put(table, "item", self.model)
        with self._writing() as writer:
            recording.put_items(writer, rows, new)
        return {"rows": len(rows), "new": len(new)}

    def put_users(self, table: Any) -> dict[str, int]:
        """Like `put_items`, for the user table."""
        rows, new = checked_put(table, "user", self.model)
        with self._writing() as writer:
            recording.put_users(writer, rows)
        return {"rows": len(rows), "new": len(new)}

    def merge_users(self, source: Id, target: Id) -> dict[str, int]:
        """Join a visitor to their account: `source` stands for `target` from now on. Return `merged` and `events`."""
        ids = intake.named_user(source, "source", self.last_model), intake.named_user(target, "target", self.last_model)
        with self._writing(after_lists=True) as writer:
            moved = people.merge(writer, *ids)
        return {"merged": int(moved is not None), "events": moved or 0}

    def forget(self, users: Ids) -> dict[str, int]:
        """Remove people, under all their ids, from the store and every kept model. Count users, events and lists."""
        if not (ids := [intake.named_user(user, "users", self.last_model) for user in as_list(users)]):
            return {"users": 0, "events": 0, "lists": 0}
        before = catalogue(self.model)
        with self._writing(after_lists=True) as writer:
            counts = people.forget(self._database, writer, ids)
        with _as_store_errors():
            self._upkeep.scrub()
        self._catch_up()
        if own := list(compress(map(str, before.ids), before.positions_in(catalogue(self.last_model)) < 0)):
            with self._writing() as writer:
                people.forget_items(writer, own)
        self._database.purge()
        return counts

    def refit(self, *, force: bool = False, wait: bool = True) -> dict[str, Any]:
        """Fit afresh in another process, and swap the result in if it passes the gate. Return `state()`.

        `force` skips the gate. If the last thing declined was a dropped-in file, it takes that file instead.
        """
        self._logbook.flush()
        running = self._upkeep.begin(force=force)
        if wait and running is not None:
            running.join()
            self._database.mark()  # with the store down, the last known state would mislead
            self._catch_up()
        return self.state()

    def rollback(self) -> dict[str, Any]:
        """Return to the model before, with all that has been recorded since. Return `state()`."""
        held = lease.Lease(self._database)
        try:
            with _as_store_errors():
                self._kept.roll_back()
        finally:
            held.release()
        self._catch_up()
        return self.state()

    def state(self) -> dict[str, Any]:
        """Say which model is live, what came of the last attempt to change it, and whether the store is up."""
        store = "down"
        if not self._is_down:
            with suppress(StoreError):
                self._state, store = outcomes.state(self._database), "ok"
        return self._state | {"store": store} | (self._opened.state() if self._opened else {"fitted_at": None})

    def start_experiment(self, name: str, variants: Mapping[str, Any], *, shares: Any = None) -> dict[str, Any]:
        """Split users among `variants`: names, each with list options and perhaps a `model`. The control is first."""
        checked, view = experiments.checked_variants(name, variants, shares), self._follower.current()
        for variant in checked:
            self._answerer.try_out(view, variant, {*self._challengers, *(self._database.head().challengers or ())})
        experiments.start(self._database, name, checked, view.replica)
        return self.experiment(name)

    def stop_experiment(self, name: str) -> dict[str, Any]:
        self._logbook.flush()
        experiments.stop(self._database, name)
        return self.experiment(name)

    def experiment(self, name: str) -> dict[str, Any]:
        """Return an experiment's settings, its `results` by variant, and a `summary` in words."""
        with self._reading_sums() as connection:
            return experiments.read(connection, name)

    def experiments(self) -> list[dict[str, Any]]:
        """Like `experiment`, for all of them, the latest first."""
        with self._reading_sums() as connection:
            return experiments.read_all(connection)

    def dashboard(self, span: Any = "24h") -> dict[str, Any]:
        """Return the figures of the latest `span`: events, lists, slots, coverage, the model and the experiments."""
        seconds, model = seconds_of(span, "span"), self.model
        with self._reading_sums(patience=0.4) as connection:
            figures = dashboard.figures(connection, model, seconds, time.time())
            figures["experiments"] = experiments.read_all(connection)
        state = self.state()
        age = time.time() - datetime.fromisoformat(state["fitted_at"]).timestamp() if state["fitted_at"] else None
        return figures | {"model": state | {"age": age}}

    @property
    def _follower(self) -> Follower:
        if self._opened is None:  # a command that only rolls back or reads results needs no model
            with self._opening:
                if self._opened is None:
                    self._opened = Follower(self._database, self._kept, self._challengers, self._prepare, self._say)
        return self._opened

    @property
    def _is_down(self) -> bool:
        return self._opened is not None and self._opened.is_down

    def _catch_up(self) -> None:
        if self._opened is not None:
            self._opened.follow()

    def _complain(self, text: str) -> None:
        if not self._is_down:  # which has been said
            self._say(text)

    @contextmanager
    def _writing(self, *, after_lists: bool = False) -> Iterator[Writer]:
        if self._upkeep.stop.is_set():
            raise StoreError("This live model has been closed.")
        if self._is_down:
            self._database.mark()  # which gives up on a store that hangs
        if after_lists:
            self._logbook.flush()
        with self._database.writing() as writer:
            yield writer
        if self._opened is not None:
            self._opened.note_health(None)  # so the next request asks the store again

    @contextmanager
    def _reading_sums(self, patience: float = float("inf")) -> Iterator[Any]:
        self._database.mark()
        with suppress(StoreError):  # a full disk can still be read
            self._logbook.flush()
            tally(self._database, patience)
        with self._database.reading() as connection:
            yield connection

    def _keep_sums(self) -> None:
        tally(self._database, _TALLY_SECONDS * 2)
        view = self._follower.view
        if (test := view.directory.experiment) and any(each.options.get("model") == POPULAR for each in test.variants):
            self._answerer.bestsellers(view, refreshing=True)


@contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(f"A model file cannot be written: {error.strerror}.") from error
