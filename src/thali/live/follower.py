"""Keeping one process's models current with the store, and answering from them when it is down."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from thali.data.files import PathLike
from thali.errors import InputError
from thali.events import EventModel
from thali.live import outcomes
from thali.live.backlog import Backlog
from thali.live.database import Database, Mark
from thali.live.directory import Directory
from thali.live.errors import StoreError
from thali.live.kept import KeptModels, load_events_model
from thali.live.replay import Replica

_RESPITE_SECONDS = 5  # for which requests leave alone a store that was slow to fail
_SLOW_SECONDS = 0.25


@dataclass(frozen=True)
class View:
    """All that one request is answered from."""

    replica: Replica
    challengers: Mapping[str, Replica]
    directory: Directory
    edition: tuple[int, int]  # the generation of the model's file, and how far it was scrubbed
    backlog: Backlog


class Follower:
    def __init__(
        self,
        database: Database,
        kept: KeptModels,
        challengers: Mapping[str, PathLike],
        prepare: Callable[[EventModel], object],
        say: Callable[[str], object],
    ) -> None:
        self._database, self._kept, self._prepare, self._say = database, kept, prepare, say
        self._stepping, self._loading = threading.Lock(), threading.Lock()
        self._retry_at = 0.0
        self._unloadable: tuple[int, int] | None = None
        self.is_down = False
        self._behind: str | None = None
        self._unloaded: str | None = None
        replica, edition = self._loaded()
        mark = database.mark()
        others = {name: self._replica(load_events_model(file)) for name, file in challengers.items()}
        with database.reading() as connection:
            self.view = View(replica, others, Directory.read(connection, mark), edition, self._backlog())
        self._advance(database.mark())

    def state(self) -> dict[str, Any]:
        """Say what this process serves, and why if that is not what the store names."""
        view, problem = self.view, self._unloaded or self._behind
        served = {"generation": view.edition[0], "fitted_at": view.replica.model._account.fitted_at or None}
        return served | ({"problem": problem} if problem else {})

    def current(self) -> View:
        """Return a view that holds every acknowledged write or, if the store is down, the last one."""
        if (began := time.monotonic()) >= self._retry_at:
            try:
                mark = self._database.mark()
                if max(mark.last_event, mark.last_change) > self.view.replica.position:
                    self._advance(mark)
                self.note_health(None)
            except StoreError as error:
                self.note_health(error)
                if time.monotonic() - began > _SLOW_SECONDS:  # else ask again, since another worker may find it back
                    self._retry_at = time.monotonic() + _RESPITE_SECONDS
            except Exception as error:  # such as a lack of memory: `follow` will meet it too, and tell of it
                self._behind = f"The model is behind the store: {error!r:.300}"
                self._retry_at = time.monotonic() + _RESPITE_SECONDS
        return self.view

    def follow(self) -> None:
        """Do what no request should wait for: take up logged lists, and swap in another model."""
        mark = self._database.mark()
        if (mark.generation, mark.scrubbed) not in (self.view.edition, self._unloadable):
            self._swap()
        elif mark.position > self.view.replica.position:
            self._advance(mark)
        self.note_health(None)

    def keep_up(self) -> None:
        try:
            self.follow()
        except StoreError as error:
            self.note_health(error)

    def note_health(self, error: StoreError | None) -> None:
        if self.is_down != (error is not None):
            self._say(f"warning: serving from memory. {error}" if error else "The store is back.")
        self.is_down = error is not None
        if error is None:
            self._retry_at = 0.0

    def _advance(self, mark: Mark) -> None:
        if self.view.replica.position < mark.dropped:  # it has slept through several refits
            self._swap()
        with self._stepping:
            if mark.position > self.view.replica.position:
                self.view = self._advanced(self.view, mark)
                self._behind = None

    def _advanced(self, view: View, mark: Mark) -> View:
        with self._database.reading() as connection:
            replica = view.replica.advanced(self._database, connection, mark)
            others = {name: each.advanced(self._database, connection, mark) for name, each in view.challengers.items()}
            return View(replica, others, view.directory.advanced(connection, mark), view.edition, view.backlog)

    def _swap(self) -> None:
        """Load and catch up beside the old model, which answers until the new one knows as much."""
        with self._loading:
            mark = self._database.mark()
            if (mark.generation, mark.scrubbed) == self.view.edition:
                return
            try:
                replica, edition = self._loaded()
            except InputError as error:
                self._unloaded = str(error).replace(str(self._kept.folder), self._kept.folder.name)
                if self._kept.current(self._database.head()):  # else a shared folder may only be slow to show it
                    self._unloadable = (mark.generation, mark.scrubbed)
                    self._say(f"warning: keeping the old model. {error}")
                return
            with self._stepping:
                is_new = edition[0] != self.view.edition[0]
                view = replace(self.view, replica=replica, edition=edition, backlog=self._backlog())
                self.view = self._advanced(view, self._database.mark())
            self._unloaded = None
            if is_new:
                self._say(f"Now serving generation {edition[0]} of {self._kept.path.name}")

    def _backlog(self) -> Backlog:
        return Backlog(outcomes.last_file_at(self._database))

    def _loaded(self) -> tuple[Replica, tuple[int, int]]:
        head = self._database.head()
        replica = self._replica(load_events_model(self._kept.file(head.kept[-1][0]), memory_map=True), is_kept=True)
        return replica, (head.generation, head.scrubbed)

    def _replica(self, model: EventModel, *, is_kept: bool = False) -> Replica:
        mark = self._database.mark()
        with self._database.reading() as connection:
            replica = Replica.of(model, self._database, connection, mark, is_kept=is_kept)
            replica = replica.advanced(self._database, connection, mark)
        self._prepare(replica.model)
        with self._database.reading() as connection:  # so that little is left to do while requests wait
            return replica.advanced(self._database, connection, self._database.mark())
