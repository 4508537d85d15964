"""The model files of a store.

`shop.thali.kept/` holds the current model and those before it, and the store says which is which. `shop.thali` is a
copy of the current one, so that dropping a file there destroys nothing. Its checksum tells what it is: the current
model; `placed`, one of ours that is out of date; `refused`, a file that could not be read; or a new candidate.
Whatever moment a process is killed at, `tidy` can finish from there. Every change is made under the path's lock.
"""

import os
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from thali.data.files import PathLike, changing, replacing
from thali.errors import InputError
from thali.events import EventModel
from thali.live import outcomes
from thali.live.database import Database
from thali.live.errors import ConflictError
from thali.live.limits import KEPT_MODELS
from thali.live.replay import Replica, position_of, scrubbed
from thali.live.schema import forgotten
from thali.model.loading import load
from thali.tasks import task_of

_CHECKSUM_SIZE = 32  # a model file ends in it


def checksum(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(max(size - _CHECKSUM_SIZE, 0))
            return f"{size}:{file.read().hex()}"
    except FileNotFoundError:
        return None


def load_events_model(path: PathLike, *, memory_map: bool = False) -> EventModel:
    """Map only a file that nobody will write to in place."""
    model = load(path, memory_map=memory_map)
    if not isinstance(model, EventModel):
        raise InputError(f"A store needs a model of events, but {path} is one of {task_of(model).name}.")
    return model


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, replacing(target) as copy:
        shutil.copyfileobj(original, copy)


class KeptModels:
    def __init__(self, path: PathLike, database: Database) -> None:
        self.path, self._database = Path(path).expanduser().absolute(), database
        self.folder = self.path.with_name(f"{self.path.name}.kept")
        self.set_aside = self.folder / "set-aside.thali"  # the last file that was declined or rolled back

    def locked(self) -> AbstractContextManager[None]:
        return changing(self.path)

    def file(self, number: int) -> Path:
        return self.folder / f"{self._database.id[:8]}-{number:04}.thali"

    def current(self, head: Any) -> Path | None:
        return file if head.kept and (file := self.file(head.kept[-1][0])).exists() else None

    def is_mismatched(self) -> bool:
        """Tell whether the store has served only some other path, or this path only some other store."""
        head = self._database.head()
        return self.current(head) is None and bool(head.kept or self.files())

    def candidate(self, head: Any) -> str | None:
        """Return the checksum of a file that has been dropped at the path, and not yet judged."""
        found, current = checksum(self.path), self.current(head)
        return None if found in (head.placed, head.refused, current and checksum(current)) else found

    def start(self) -> None:
        """Make the file at the path the current model, if the store has none."""
        with self.locked():
            if self.current(self._database.head()) is None:
                found, model, mark = checksum(self.path), load_events_model(self.path), self._database.mark()
                with self._database.reading() as connection:
                    replica = Replica.of(model, self._database, connection, mark)
                    replica = replica.advanced(self._database, connection, mark)
                self.publish(replica, "start", judged=found)
            self.tidy(restoring=True)

    def publish(
        self,
        replica: Replica,
        source: str,
        *,
        judged: str | None = None,
        holder: str = "",
        reason: str | None = None,
        seconds: float = 0.0,
    ) -> None:
        """Make a model the current one. `judged` is the checksum of the file that it came from."""
        with self.locked():
            self.tidy()
            head = self._database.head()
            with self._database.reading() as connection:  # someone may have been forgotten while it was fitted
                model = scrubbed(replica.to_save(self._database), self._database, connection, replica.position)
            self.folder.mkdir(mode=0o700 | self.path.parent.stat().st_mode & 0o777, exist_ok=True)
            file = self.file(head.generation + 1)
            model.save(file)
            with suppress(OSError):
                shutil.copymode(self.path, file)
            with self._database.writing() as writer:
                if writer.head.generation != head.generation or holder not in ("", writer.head.lease_holder):
                    raise ConflictError("Another process has taken over the refit.")
                earlier = [each for each in head.kept if self.file(each[0]).exists()]
                kept = [*earlier, [head.generation + 1, replica.position]][-KEPT_MODELS:]
                writer.changed |= {"generation": head.generation + 1, "kept": kept}
                if judged == checksum(self.path) or checksum(self.path) == head.refused:
                    writer.changed["placed"] = checksum(self.path)
                outcomes.note(writer, source, "accepted", reason, seconds, holder)
            self.tidy(restoring=True)

    def decline(self, model: EventModel, judged: str | None, reason: str, seconds: float, holder: str) -> None:
        """Set a dropped-in file aside, and put the current model back at the path."""
        with self.locked():
            with self._database.reading() as connection:
                scrubbed(model, self._database, connection, None).save(self.set_aside)
            with self._database.writing() as writer:
                if judged == checksum(self.path):
                    writer.changed["placed"] = judged
                outcomes.note(writer, "file", "declined", reason, seconds, holder)
            self.tidy()

    def roll_back(self) -> None:
        with self.locked():
            self.tidy()
            head = self._database.head()
            if len(head.kept) < 2 or not self.file(head.kept[-2][0]).exists():
                raise ConflictError("There is no earlier model to roll back to.")
            load_events_model(self.file(head.kept[-2][0]), memory_map=True)  # a damaged file must not become current
            if current := self.current(head):
                _copy(current, self.set_aside)
            with self._database.writing() as writer:
                writer.changed |= {"generation": head.generation + 1, "kept": head.kept[:-1]}
                if checksum(self.path) == head.refused:
                    writer.changed["placed"] = head.refused
                outcomes.note(writer, "rollback", "rolled back")
            self.tidy(restoring=True)

    def last_forgetting(self) -> int:
        with self._database.reading() as connection:
            return connection.execute(sa.select(sa.func.max(forgotten.c.seq))).scalar() or 0

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("[!.]*.thali"))

    def scrub(self) -> None:
        """Take everyone who has been forgotten out of every file."""
        with self.locked():
            self.tidy()
            if (last := self.last_forgetting()) <= self._database.head().scrubbed:
                return
            for file in self.files():
                try:
                    model = load_events_model(file, memory_map=True)
                except InputError:
                    if file == self.current(self._database.head()):
                        raise
                    file.unlink()  # it can be neither scrubbed nor rolled back to
                    continue
                with self._database.reading() as connection:
                    cleaned = scrubbed(model, self._database, connection, position_of(model, self._database))
                if cleaned is not model:
                    cleaned.save(file)
            self.tidy()
            with self._database.writing() as writer:
                writer.changed["scrubbed"] = last

    def is_tidy(self, head: Any) -> bool:
        found, current = checksum(self.path), self.current(head)
        return current is None or (found == head.placed) == (found == checksum(current))

    def tidy(self, *, restoring: bool = False) -> None:
        """Bring the path's copy up to date, and delete the files that are no longer kept."""
        with self.locked():
            head = self._database.head()
            if (current := self.current(head)) is None:
                return
            found, wanted = checksum(self.path), checksum(current)
            if found != wanted and (found == head.placed if found else restoring):
                _copy(current, self.path)
                found = wanted
            if found == wanted != head.placed:
                with self._database.writing() as writer:
                    writer.changed |= {"placed": wanted, "refused": None}
            files = {*self.folder.glob(f"{self._database.id[:8]}-*.thali"), *self.folder.glob(".*.part")}
            for file in files - {self.file(number) for number, _ in head.kept}:
                with suppress(PermissionError):  # Windows, while a worker reads it
                    file.unlink()
