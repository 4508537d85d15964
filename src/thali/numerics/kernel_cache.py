"""Compiled kernels on disk.

Numba's own cache notices changes only to a kernel's file, and keeps an index that can come to point at old machine
code. Here there is no index: a file's name is a digest of all that its code depends on, and its content has a checksum.
"""

import hashlib
import os
import pickle
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, NullCache, UserProvidedCacheLocator
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

COMPILING = "thali:compile"  # a Numba event, which lasts while a kernel is compiled, here or by another process

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^(?:from (thali[\w.]*) import (\([^)]*\)|.*)|import (thali[\w.]*))", re.MULTILINE)
_CHECKSUM_SIZE = 32
_PATIENCE_SECONDS = 30  # with a process that has been suspended in the middle of a kernel


class KernelCache(NullCache):  # type: ignore[misc]
    """One kernel's files, one for each signature, processor and compiler."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._source = function, Path(function.__code__.co_filename)
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._stem = f"{self._name}-{source_digest(self._source)}-"
        self._turns: list[ExitStack] = []

    @cached_property
    def cache_path(self) -> Path | None:
        """The first writable one of NUMBA_CACHE_DIR, the source's `__pycache__` and the user's cache folder."""
        with suppress(RuntimeError):
            return Path(CompileResultCacheImpl(self._function).locator.get_cache_path())
        return None

    def _folders(self) -> Iterator[Path]:
        """Yield where to look, which includes what was filled before it became read-only."""
        beside = self._source.with_name("__pycache__")
        if numba.config.CACHE_DIR:
            yield Path(UserProvidedCacheLocator(self._function, str(self._source)).get_cache_path())
        if not (numba.config.CACHE_DIR and os.access(beside, os.W_OK)):
            yield beside
        if self.cache_path:
            yield self.cache_path

    @contextmanager
    def taking_turns(self) -> Iterator[None]:
        """After a miss in this block, make other processes wait for its result instead of compiling the same."""
        with ExitStack() as turn:
            self._turns.append(turn)
            turn.callback(self._turns.pop)
            yield

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return what was saved, or None, on which Numba compiles."""
        name = self._file_name(signature, context.codegen())
        if (saved := self._read(name, signature)) is None:
            self._turns[-1].enter_context(event.trigger_event(COMPILING, data=self._name))
            if self.cache_path:
                self._turns[-1].enter_context(_locked(self.cache_path / f".{name}.lock"))
            if (saved := self._read(name, signature)) is None:
                return None
        # Numba would first load its whole compiler, which takes longer than all the rest of a query from the command.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *saved)

    def save_overload(self, signature: Any, result: Any) -> None:
        if self.cache_path is None or result.library.has_dynamic_globals:
            return
        content, path = (
            dumps((signature, result._reduce())),
            self.cache_path / self._file_name(signature, result.codegen),
        )
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        with suppress(OSError):  # a full disk costs the cache, not the job
            try:
                draft.write_bytes(hashlib.sha256(content).digest() + content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            for other in self.cache_path.glob(f"{self._name}-*"):
                if not other.name.startswith(self._stem):
                    other.unlink(missing_ok=True)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        versions = (numba.__version__, llvmlite.__version__, sys.hexversion)
        build = (signature, codegen.magic_tuple(), versions, numba.config.BOUNDSCHECK, int(numba.config.OPT))
        return f"{self._stem}{_digest(repr(build).encode())}.kernel"

    def _read(self, name: str, signature: Any) -> Any:
        for folder in self._folders():
            with suppress(OSError, ImportError, AttributeError):  # the last two: a class in its signature has moved
                content = (folder / name).read_bytes()
                if hashlib.sha256(content[_CHECKSUM_SIZE:]).digest() == content[:_CHECKSUM_SIZE]:
                    saved_signature, saved = pickle.loads(content[_CHECKSUM_SIZE:])
                    if saved_signature == signature:
                        return saved
        return None


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock if one can be had. Without it, the worst that happens is that a kernel is compiled twice."""
    from filelock import FileLock

    lock = FileLock(path)
    with suppress(OSError, NotImplementedError):  # out of patience, or a file system without locks
        lock.acquire(timeout=_PATIENCE_SECONDS)
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            path.unlink()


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
