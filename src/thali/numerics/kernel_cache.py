"""Compiled kernels on disk.

Numba's own cache notices changes only to a kernel's file, and keeps an index that can come to point at old machine
code. Here there is no index: a file's name is a digest of all that its code depends on, and its content has a checksum.
"""

import hashlib
import pickle
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^(?:from (thali[\w.]*) import (\([^)]*\)|.*)|import (thali[\w.]*))", re.MULTILINE)
_CHECKSUM_SIZE = 32


class KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._cache_file = _Files(Path(self._cache_path), name, source_digest(Path(function.__code__.co_filename)))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load its whole compiler, which takes longer than all the rest of a query from the command.
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full disk costs the cache, not the job
            super().save_overload(signature, result)


class _Files:
    """One kernel's files, one for each signature, processor and compiler. It stands in for Numba's index."""

    def __init__(self, folder: Path, name: str, sources: str) -> None:
        self._folder, self._name, self._sources = folder, name, sources

    def _path(self, key: Any) -> Path:
        build = (key, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK, sys.hexversion)
        return self._folder / f"{self._name}-{self._sources}-{_digest(repr(build).encode())}.kernel"

    def load(self, key: Any) -> Any:
        """Return what was saved, or None, on which Numba compiles again, if it is missing or damaged."""
        with suppress(OSError, ImportError, AttributeError):  # the last two: a class in its signature has moved
            content = self._path(key).read_bytes()
            if hashlib.sha256(content[_CHECKSUM_SIZE:]).digest() == content[:_CHECKSUM_SIZE]:
                saved_key, compiled = pickle.loads(content[_CHECKSUM_SIZE:])
                return compiled if saved_key == key else None
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content, path = dumps((key, compiled)), self._path(key)
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        try:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        self.remove_outdated()

    def remove_outdated(self) -> None:
        for path in self._folder.glob(f"{self._name}-*"):
            if not path.name.startswith(f"{self._name}-{self._sources}-"):
                path.unlink(missing_ok=True)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def imported_modules(source: str) -> Iterator[str]:
    """Yield whatever a file's top-level imports from thali may name as a module."""
    for package, names, module in _IMPORT.findall(re.sub("#.*", "", source)):
        yield package or module
        yield from (f"{package}.{name}" for name in re.findall(r"\w+", names))


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """Return a source file's content, and the thali files that it imports."""
    content = path.read_bytes()
    stems = [_ROOT.joinpath(*module.split(".")) for module in imported_modules(content.decode(errors="replace"))]
    return content, [
        file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()
    ]


@cache
def source_digest(path: Path) -> str:
    """Hash a source file and every thali module that it imports, directly or not."""
    sources: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop()) not in sources:
            sources[file], imported = _read(file)
            waiting += imported
    return _digest(b"".join(sorted(sources.values())))
