"""The model being served, and following its file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from thali.errors import InputError
from thali.model.base import Model
from thali.model.loading import load
from thali.serve.options import Say
from thali.serve.source import Source
from thali.serve.warming import warm_up
from thali.tasks import task_of

POLL_SECONDS = 0.25


class Holder(Protocol):
    """One process or several. A model is taken up in two steps, so that either all of them serve it or none does."""

    def prepare(self, path: Path) -> None:
        """Load and warm a model beside the one being served, or raise."""

    def settle(self, generation: int, problem: str | None) -> None:
        """Serve the prepared model if `generation` has risen, and otherwise drop it."""


class Served(Source):
    """A query reads `model` once, so it is answered wholly by the old model or wholly by the new."""

    generation = 0
    problem: str | None = None  # why the file on disk is not the model being served

    def __init__(self, model: Model[Any] | None = None, *, memory_map: bool = False) -> None:
        """Map only files that nobody will write to: copying a new file over a mapped one would crash the process."""
        self._model, self._memory_map = model, memory_map
        self._prepared: Model[Any] | None = None

    @property
    def model(self) -> Model[Any]:
        assert self._model is not None
        return self._model

    def state(self) -> dict[str, Any]:
        fitted_at = self.model._account.fitted_at or None
        return {"generation": self.generation, "problem": self.problem, "fitted_at": fitted_at}

    def prepare(self, path: Path) -> None:
        model = load(path, memory_map=self._memory_map)
        if self.generation and task_of(model) != task_of(self.model):
            raise InputError(f"{path} is now a model of {task_of(model).name}, not of {task_of(self.model).name}.")
        warm_up(model)
        self._prepared = model

    def settle(self, generation: int, problem: str | None) -> None:
        if generation > self.generation and self._prepared is not None:
            self._model = self._prepared
        self._prepared, self.generation, self.problem = None, generation, problem


class Follower:
    """Has a holder serve a file, and each good file that later takes its place."""

    def __init__(self, path: Path, holder: Holder, say: Say) -> None:
        self._path, self._holder, self._say = path, holder, say
        self._seen, self._generation = self._stamp(), 1
        holder.prepare(path)
        holder.settle(self._generation, None)

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            status = self._path.expanduser().stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def refresh(self) -> None:
        """Take up the file if it has changed, unless it is bad."""
        if (stamp := self._stamp()) == self._seen:
            return
        self._seen = stamp
        try:
            self._holder.prepare(self._path)
        except Exception as error:  # whatever is wrong with the new file, the old model must go on
            self._holder.settle(self._generation, str(error).replace(str(self._path), self._path.name))
            self._say(f"warning: keeping the old model. {error}")
        else:
            self._generation += 1
            self._holder.settle(self._generation, None)
            self._say(f"Now serving the new {self._path}")

    @contextmanager
    def in_background(self) -> Iterator[None]:
        stop = threading.Event()

        def follow() -> None:
            while not stop.wait(POLL_SECONDS):
                self.refresh()

        threading.Thread(target=follow, name="thali-follow", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
