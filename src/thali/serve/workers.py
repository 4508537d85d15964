"""Several processes that answer on one socket, from one copy of the model.

The parent answers nothing. It copies each model file into a private folder, where nothing can overwrite it, and the
workers map that copy, so they share its memory.
"""

import multiprocessing
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from thali.data.files import open_input
from thali.errors import DataWarning, InputError
from thali.serve.options import EXIT_SECONDS, Options, Say
from thali.serve.watched import Served


class _Worker:
    """The parent's end of a worker, which calls the methods of the worker's `Served` for it."""

    def __init__(self, listener: socket.socket, options: Options, folder: Path) -> None:
        context = multiprocessing.get_context("spawn")  # Polars' threads do not survive a fork
        self._pipe, its_end = context.Pipe()
        self.process = context.Process(target=_work, args=(its_end, listener, options, folder))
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


class Pool:
    """A `Holder` of several workers. Use it as a context manager."""

    def __init__(self, count: int, listener: socket.socket, options: Options, say: Say) -> None:
        self._count, self._listener, self._options, self._say = count, listener, options, say
        self._workers: list[_Worker] = []
        self._folder = Path(tempfile.mkdtemp(prefix="thali-serve-"))
        self._serving, self._next = self._folder / "first.thali", self._folder / "second.thali"
        self._state: tuple[int, str | None] = 0, None

    def __enter__(self) -> Self:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(self._folder)  # read by prometheus_client as a worker imports it
        self._workers = [_Worker(self._listener, self._options, self._folder) for _ in range(self._count)]
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()
        deadline = time.monotonic() + EXIT_SECONDS
        try:
            for worker in self._workers:
                worker.process.terminate()
            for worker in self._workers:
                worker.process.join(max(deadline - time.monotonic(), 0))
        finally:
            for worker in self._workers:
                worker.process.kill()
            shutil.rmtree(self._folder, ignore_errors=True)

    def prepare(self, path: Path) -> None:
        with open_input(path) as file, self._next.open("xb") as copy:
            shutil.copyfileobj(file, copy)
        if fault := _call(self._workers, "prepare", self._next):
            raise InputError(fault.replace(str(self._next), str(path)))

    def settle(self, generation: int, problem: str | None) -> None:
        _call(self._workers, "settle", generation, problem)
        self._state = generation, problem
        if problem is None:
            self._serving, self._next = self._next, self._serving
        self._next.unlink(missing_ok=True)  # a request that is still using it keeps its mapping

    def replace_the_dead(self) -> None:
        for at, worker in enumerate(self._workers):
            if not worker.process.is_alive():
                self._say(f"warning: a worker ended with status {worker.process.exitcode}. Starting another.")
                self._workers[at] = new = _Worker(self._listener, self._options, self._folder)
                if fault := _call([new], "prepare", self._serving):
                    raise InputError(f"Cannot start another worker. {fault}")
                _call([new], "settle", *self._state)


def _call(workers: list[_Worker], method: str, *arguments: object) -> str | None:
    """Have all the workers call a method at once, and return the first error, if any."""
    for worker in workers:
        worker.tell(method, *arguments)
    return next(filter(None, [worker.fault() for worker in workers]), None)


def _work(pipe: Any, listener: socket.socket, options: Options, folder: Path) -> None:
    from thali.serve.server import Server

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then stops the workers
    warnings.simplefilter("ignore", DataWarning)
    served, has_model = Served(memory_map=True), threading.Event()

    def obey() -> None:
        with suppress(EOFError, OSError):
            while True:
                pipe.send(_attempt(served, *pipe.recv()))
                if served.generation:
                    has_model.set()
        shutil.rmtree(folder, ignore_errors=True)  # the parent was killed, so nobody else will clear up
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=obey, name="thali-obey", daemon=True).start()
    has_model.wait()
    Server(served, options).answer_on(listener)


def _attempt(served: Served, method: str, arguments: tuple[Any, ...]) -> str | None:
    try:
        getattr(served, method)(*arguments)
    except Exception as error:
        return str(error) or type(error).__name__
    return None
