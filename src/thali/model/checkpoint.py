"""The state of an unfinished fit, kept in a file so that the fit can resume."""

import copy
import time
from pathlib import Path
from typing import Any

from thali.data.files import PathLike, check_writable
from thali.errors import InputError
from thali.model.archive import read_archive, write_archive

_SHARE_OF_TIME = 0.05  # the most of a fit's time that goes to writing unfinished stages


class Checkpoint:
    """Trees saved by name, all in one file, which belongs to one model's settings and data."""

    def __init__(self, path: PathLike, settings: dict[str, Any], data_digest: str) -> None:
        check_writable(path)
        self._path = Path(path).expanduser()
        self._owner: dict[str, Any] = {"settings": settings, "data": data_digest}
        self.trees: dict[str, Any] = self._read() if self._path.exists() else {}
        self.write({})  # claims the file, and finds out now whether it can be written
        self._next_write = 0.0

    def _read(self) -> dict[str, Any]:
        remedy = "Remove it, or give another checkpoint path."
        try:
            saved = read_archive(self._path, may_map=False)
        except InputError as error:
            raise InputError(f"{self._path} is damaged, or is not a checkpoint. {remedy}") from error
        if "checkpoint" not in saved:
            raise InputError(f"{self._path} is a model file, not a checkpoint. Give another checkpoint path.")
        if changed := [name for name, value in self._owner["settings"].items() if saved["settings"].get(name) != value]:
            raise InputError(
                f"The checkpoint {self._path} was made with other settings ({', '.join(changed)}). {remedy}"
            )
        if saved["data"] != self._owner["data"]:
            raise InputError(f"The checkpoint {self._path} was made from other data. {remedy}")
        return saved["checkpoint"]

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_write

    def write(self, trees: dict[str, Any]) -> None:
        start = time.monotonic()
        self.trees |= copy.deepcopy(trees)  # the trainer goes on to change its arrays
        write_archive(self._path, self._owner | {"checkpoint": self.trees})
        self._next_write = start + (time.monotonic() - start) / _SHARE_OF_TIME
