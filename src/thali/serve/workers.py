"""Several processes that answer on one socket. The parent answers nothing.

Uvicorn's supervisor would not do: it cannot have all workers change models together, or say why one did not start,
and its workers outlive a parent that is killed.
"""

import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from thali.data.files import open_input
from thali.errors import DataWarning, InputError
from thali.serve.metrics import Counts
from thali.serve.options import EXIT_SECONDS, Options, Say
from thali.serve.source import Source

_RETRY_SECONDS = 5


class Worker:
    """The parent's end of a worker, which calls the methods of the worker's `Source` for it."""

    def __init__(self, *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")  # Polars' threads do not survive a fork
        self._pipe, its_end = context.Pipe()
        self.process = context.Process(target=_work, args=(its_end, *arguments))
        self.process.start()
        its_end.close()

    def tell(self, method: str, *arguments: object) -> None:
        with suppress(OSError):  # it has died, which `fault` reports
            self._pipe.send((method, arguments))

    def fault(self) -> str | None:
        """Wait for the last call to end, and return its error, if any."""
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            return "A worker process died, perhaps for lack of memory."


def call(workers: list[Worker], method: str, *arguments: object) -> None:
    """Have workers call a method, all at once, and raise the first error."""
    for worker in workers:
        worker.tell(method, *arguments)
    if fault := next(filter(None, [worker.fault() for worker in workers]), None):
        raise InputError(fault)


class Pool:
    """Workers that each answer from their own `make_source()`, once told to `start`. Use it as a context manager."""

    def __init__(self, make_source: Callable[[], Source], listener: socket.socket, options: Options, say: Say) -> None:
        self._listener, self._count, self._say = listener, options.workers, say
        self._arguments = make_source, listener, options, Counts(options.workers)
        self.workers: list[Worker] = []
        self._next_try = 0.0

    def __enter__(self) -> Self:
        self.workers = [Worker(*self._arguments, number) for number in range(self._count)]
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()
        deadline = time.monotonic() + EXIT_SECONDS
        try:
            for worker in self.workers:
                worker.process.terminate()
            for worker in self.workers:
                worker.process.join(max(deadline - time.monotonic(), 0))
        finally:
            for worker in self.workers:
                worker.process.kill()

    @property
    def living(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.process.is_alive()]

    def replace_the_dead(self, prepare: Callable[[list[Worker]], None]) -> None:
        """A worker that cannot be replaced yet is tried again later, while the others go on."""
        for number, worker in enumerate(self.workers):
            if not worker.process.is_alive() and time.monotonic() >= self._next_try:
                self._say(f"warning: a worker ended with status {worker.process.exitcode}. Starting another.")
                self.workers[number] = new = Worker(*self._arguments, number)
                try:
                    prepare([new])
                    call([new], "start")
                except (InputError, OSError) as error:
                    self._say(f"warning: cannot start another worker yet. {error}")
                    new.process.kill()
                    self._next_try = time.monotonic() + _RETRY_SECONDS


class _Copy:
    """A private copy of a model file. It is held open, so that it outlasts a cleaner of the temporary folder."""

    def __init__(self, original: Any) -> None:
        self._write(original)

    def _write(self, original: Any) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="thali-serve-", ignore_cleanup_errors=True)
        self._path = Path(self._folder.name, "model.thali")
        file = self._path.open("x+b")
        shutil.copyfileobj(original, file)
        file.flush()
        self._file = file

    @property
    def path(self) -> Path:
        if not self._path.exists():
            unnamed = self._file
            unnamed.seek(0)
            try:
                self._write(unnamed)
            except OSError:
                self._folder.cleanup()
                raise
            unnamed.close()
        return self._path

    def close(self) -> None:
        self._file.close()
        self._folder.cleanup()  # a request that is still using it keeps its mapping


class SharedFile:
    """A `Holder` for a pool. Its workers map one copy of each model file, which nothing can overwrite."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._serving: _Copy | None = None
        self._next: _Copy | None = None
        self._state: tuple[int, str | None] = 0, None

    def prepare(self, path: Path) -> None:
        with open_input(path) as file:
            self._next = _Copy(file)
        copy = self._next.path
        try:
            call(self._pool.living, "prepare", copy)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(path))) from None

    def settle(self, generation: int, problem: str | None) -> None:
        self._state = generation, problem
        with suppress(InputError):  # a worker that died meanwhile is replaced
            call(self._pool.living, "settle", *self._state)
        if problem is None:
            self._serving, self._next = self._next, self._serving
        if self._next is not None:
            self._next.close()
        self._next = None

    def catch_up(self, workers: list[Worker]) -> None:
        assert self._serving is not None
        call(workers, "prepare", self._serving.path)
        call(workers, "settle", *self._state)

    def close(self) -> None:
        for copy in filter(None, (self._serving, self._next)):
            copy.close()


def _work(
    pipe: Any, make_source: Callable[[], Source], listener: socket.socket, options: Options, counts: Counts, number: int
) -> None:
    from thali.serve.server import Server

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then stops the workers
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the source is closed
    warnings.simplefilter("ignore", DataWarning)
    counts.worker, started = number, threading.Event()
    with closing(make_source()) as source:
        threading.Thread(target=_obey, args=(pipe, source, started), name="thali-obey", daemon=True).start()
        started.wait()
        Server(source, options, counts).answer_on(listener)


def _obey(pipe: Any, source: Source, started: threading.Event) -> None:
    copies: list[Path] = []
    with suppress(EOFError, OSError):
        while True:
            method, arguments = pipe.recv()
            copies += arguments if method == "prepare" else ()
            pipe.send(_attempt(started.set if method == "start" else getattr(source, method), arguments))
    for copy in copies:  # the parent was killed, so nobody else will clear up
        shutil.rmtree(copy.parent, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)


def _attempt(method: Callable[..., object], arguments: tuple[Any, ...]) -> str | None:
    try:
        method(*arguments)
    except Exception as error:
        return str(error) or type(error).__name__
    return None
