"""Opening the user's files, and replacing them whole or not at all."""

import glob
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from thali.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

_READER_SECONDS = 10 if sys.platform == "win32" else 0  # only there does an open file keep its name


def refuse_url(path: PathLike) -> None:
    """Refuse a URL without quoting it, since it may hold a password. `Path` has made its two slashes one."""
    if re.search(r"\w\w:[/\\].*(@|password=)", os.fspath(path)) and not Path(path).parent.is_dir():
        raise InputError("Expected a file's path here, but got a URL.") from None


def open_input(path: PathLike) -> BinaryIO:
    try:
        return Path(path).expanduser().open("rb")
    except OSError as error:
        refuse_url(path)
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def check_writable(path: PathLike) -> None:
    """Refuse, before any long work, a path that plainly cannot be written."""
    refuse_url(path)
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give a file's name.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")


@contextmanager
def changing(path: PathLike, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Keep other writers from a file while this block reads it and writes it again. Blocks may nest in one thread.

    The lock is a hidden file beside it, which stays. A killed process holds nothing. Readers never wait.
    """
    from filelock import FileLock, Timeout

    check_writable(path)
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        yield
        return
    lock = FileLock(_lock_of(target.resolve()), mode=0o666, is_singleton=True)  # writers may be several accounts
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _lock_of(target: Path) -> Path:
    return target.with_name(f".{target.name[:50]}.lock")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is complete and on disk."""
    check_writable(path)
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():  # a pipe or a device, which must not be replaced
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    try:
        with _draft_of(target) as draft:
            with draft.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            with changing(target) if _lock_of(target).exists() else nullcontext():
                _move_into_place(draft, target)
    except OSError as error:
        if error.errno and error.filename is None:  # a full disk does not say which file it stopped
            error.filename = os.fspath(path)
        raise


def _move_into_place(draft: Path, target: Path) -> None:
    """Wait a little for readers to close the target. If it cannot be replaced, keep the finished file beside it."""
    deadline = time.monotonic() + _READER_SECONDS
    while True:
        try:
            draft.replace(target)
            break
        except OSError as error:
            if time.monotonic() >= deadline:
                kept = draft.replace(target.with_stem(f"{target.stem[:50]}-{secrets.token_hex(4)}"))
                raise InputError(f"Cannot replace {target}: {error.strerror}. The new file is {kept}.") from error
            time.sleep(0.1)
    with suppress(OSError), ExitStack() as stack:  # so that the name survives a power cut; Windows opens no folder
        stack.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
        os.fsync(folder)


@contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    """Make an empty file beside `target`, and remove those that killed writers left. A live writer's is locked."""
    stem = f".{target.name[:50]}."
    for old in target.parent.glob(f"{glob.escape(stem)}{'[0-9a-f]' * 8}.part"):
        with suppress(OSError), _locked(old, wait=False):
            old.unlink()
    while True:
        draft = target.with_name(f"{stem}{secrets.token_hex(4)}.part")
        draft.touch(exist_ok=False)
        try:
            with ExitStack() as stack:
                with suppress(OSError):  # the file system may have no locks
                    stack.enter_context(_locked(draft, wait=True))
                if draft.exists():  # unless another writer took it for stale before it was locked
                    yield draft
                    return
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":  # which does not let an open file be removed anyway
        yield
        return
    import fcntl

    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
