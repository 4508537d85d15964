"""The model being served, which follows its file."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thali.errors import InputError
from thali.model.loading import load
from thali.serve.routes import warm_up
from thali.tasks import task_of

_POLL_SECONDS = 0.25


class WatchedModel:
    """A request reads `model` once, so it is answered wholly by the old model or wholly by the new."""

    def __init__(self, path: Path, say: Callable[[str], None]) -> None:
        self._path, self._say = path, say
        self._seen = self._stamp()
        self.model = self._load(None)
        self.task = task_of(self.model).name
        self.generation = 1
        self.problem: str | None = None  # why the file on disk is not the model being served

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            status = self._path.expanduser().stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _load(self, last: Any) -> Any:
        model = load(self._path, memory_map=False)  # someone may copy a new file over this one
        warm_up(model, samplers=type(model) is not type(last))
        return model

    def refresh(self) -> None:
        """Take up the file if it has changed, unless it is bad."""
        if (stamp := self._stamp()) == self._seen:
            return
        self._seen = stamp
        try:
            model = self._load(self.model)
            if task_of(model).name != self.task:
                raise InputError(f"{self._path} is now a model of {task_of(model).name}, not of {self.task}.")
        except Exception as error:  # whatever is wrong with the new file, the old model must go on
            self.problem = str(error).replace(str(self._path), self._path.name)
            self._say(f"warning: keeping the old model. {error}")
        else:
            self.model, self.problem = model, None
            self.generation += 1
            self._say(f"Now serving the new {self._path}")

    @contextmanager
    def watching(self) -> Iterator[None]:
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_POLL_SECONDS):
                self.refresh()

        threading.Thread(target=watch, name="thali-watch", daemon=True).start()
        try:
            yield
        finally:
            stop.set()
