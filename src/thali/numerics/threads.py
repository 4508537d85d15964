"""Threads for `nogil` kernels. A pool lives for one call, so queries stay safe in a forked child."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np

from thali.numerics.arrays import Array

Task = TypeVar("Task")
Result = TypeVar("Result")

_LEAST_SHARE = 1 << 19


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """A pool of threads, used as a context manager. Threads start only when there are two or more tasks.

    Ctrl-C waits for the running tasks and cancels the rest, so keep each task under about half a second.
    """

    def __init__(self, n_jobs: int | None) -> None:
        self.count = usable_cores() if n_jobs in (None, -1) else int(n_jobs or 1)
        self._pool = ThreadPoolExecutor(self.count, thread_name_prefix="thali")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
        """Return `function(task)` for each task, in the tasks' order."""
        tasks = list(tasks)
        if self.count == 1 or len(tasks) < 2:
            return [function(task) for task in tasks]
        return list(self._pool.map(function, tasks))


def in_threads(function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """Map over every usable core, as Polars does, for work whose result cannot depend on their number."""
    with Workers(None) as workers:
        return workers.map(function, tasks)


def shared_out(count: int) -> list[slice]:
    """Cut `range(count)` into a slice for each core, or into one if threads would cost more than they save."""
    return blocks(count, max(-(-count // usable_cores()), _LEAST_SHARE)) or [slice(0, 0)]


def blocks(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into slices of at most `size`."""
    size = max(size, 1)
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def balanced_blocks(starts: Array, work: int) -> list[slice]:
    """Cut ragged rows into slices of about `work` entries each. The cuts never depend on the thread count."""
    inner = np.searchsorted(starts, np.arange(starts[0] + work, starts[-1], max(work, 1)))
    cuts = np.unique(np.concatenate([[0], inner, [len(starts) - 1]])).tolist()
    return [slice(first, last) for first, last in pairwise(cuts)]
