"""Compiling on spare cores the kernels that a command is about to need.

`kernels.json` lists the kernels of each task's fit, with their signatures, in the order of use. The command compiles
from the front as it goes, other processes compile from the back, and they meet in the cache. An entry that is out of
date wastes a spare core's time and does no other harm.
"""

import importlib
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numba import types
from numba.core import event

from thali.numerics.kernel_cache import COMPILING, KernelCache
from thali.numerics.memory import memory_limit
from thali.numerics.threads import Workers

LISTED = Path(__file__).with_name("kernels.json")
_MOST_PROCESSES = 4
_BYTES_A_PROCESS = 1_500_000_000  # of which it takes a sixth


def described(kind: Any) -> Any:
    """Return a Numba type as JSON: "int64", "float32 2 C" for an array, or a tuple's class and its parts."""
    if isinstance(kind, types.BaseTuple):
        cls = getattr(kind, "instance_class", None)
        return ["" if cls is None else f"{cls.__module__}:{cls.__name__}", *map(described, kind)]
    return f"{kind.dtype} {kind.ndim} {kind.layout}" if isinstance(kind, types.Array) else str(kind)


def parsed(description: Any) -> Any:
    if isinstance(description, list):
        name, *parts = description
        return types.BaseTuple.from_types([parsed(part) for part in parts], named(name) if name else None)
    name, *shape = description.split()
    scalar = types.boolean if name == "bool" else getattr(types, name)
    return types.Array(scalar, int(shape[0]), shape[1]) if shape else scalar


def named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


def listed(tasks: Sequence[str]) -> list[list[Any]]:
    """Return each kernel's name, followed by its arguments' types."""
    by_task = json.loads(LISTED.read_bytes())
    return list({json.dumps(entry): entry for task in tasks for entry in by_task[task]}.values())


class _Starter(event.Listener):  # type: ignore[misc]
    """Starts the processes when the first kernel turns out to be missing."""

    def __init__(self, tasks: Sequence[str], n_jobs: int | None) -> None:
        self._tasks, self._n_jobs, self._has_started = tasks, n_jobs, False
        self.processes: list[subprocess.Popen[bytes]] = []

    def on_start(self, _: Any) -> None:
        if self._has_started or not self._tasks or KernelCache(listed).cache_path is None:
            return
        self._has_started = True
        with Workers(self._n_jobs) as workers:
            count = min(min(workers.count, memory_limit() // _BYTES_A_PROCESS) - 1, _MOST_PROCESSES)
        hushed: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with suppress(OSError):
            for number in range(count):
                command = [sys.executable, "-P", "-m", __name__, str(number), str(count), *self._tasks]
                self.processes.append(subprocess.Popen(command, **hushed))

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def compiling_ahead(tasks: Sequence[str], n_jobs: int | None = None) -> Iterator[None]:
    """Have help with these tasks' kernels, if this block has to compile any. No process outlives it."""
    starter = _Starter(tasks, n_jobs)
    try:
        with event.install_listener(COMPILING, starter):
            yield
    finally:
        for process in starter.processes:
            process.kill()
            process.wait()


def _compile_share(number: str, count: str, *tasks: str) -> None:
    for name, *arguments in listed(tasks)[::-1][int(number) :: int(count)]:
        with suppress(Exception):
            named(name).compile(tuple(map(parsed, arguments)))


if __name__ == "__main__":
    import gc

    gc.disable()  # sweeping is a tenth of the compiler's time
    _compile_share(*sys.argv[1:])
