"""Threads for `nogil` kernels. A pool lives for one call, so queries stay safe in a forked child."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled

Task = TypeVar("Task")
Result = TypeVar("Result")

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Count the cores that this process may run on, or as many as its container's CPU quota can keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _quota_cores(_CGROUP) or cores)


@cache
def _quota_cores(cgroup: Path) -> int | None:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup versions 2 and 1
        with suppress(OSError, ValueError):  # the other version, or "max"
            quota, period = (int(word) for file in files for word in (cgroup / file).read_text().split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


class _SharedBlasLimit:
    """The first caller to enter limits BLAS, and the last to leave restores it, whichever threads they are on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit: Any = None

    @contextmanager
    def held(self, blas: Any) -> Iterator[None]:
        with self._lock:
            if self._callers == 0:
                self._limit = self._on_a_new_thread(lambda: blas.limit(limits=1))
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if self._callers == 0:
                    self._on_a_new_thread(self._limit.restore_original_limits)

    @staticmethod
    def _on_a_new_thread(change: Callable[[], Result]) -> Result:
        # Once a thread has set OpenBLAS's limit, threadpoolctl ignores all others for as long as that one lives.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(change).result()


_SHARED_BLAS_LIMIT = _SharedBlasLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS on one thread in this block, so that it does not compete with ours. Blocks may nest and overlap."""
    import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS, so that the limit reaches it
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    # OpenBLAS usually has one limit for the whole process. MKL and OpenMP builds have one for each thread.
    with _SHARED_BLAS_LIMIT.held(blas), blas.limit(limits=1):
        yield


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
        results = []
        for result in (map if self.count == 1 or len(tasks) < 2 else self._pool.map)(function, tasks):
            stop_if_cancelled()
            results.append(result)
        return results


def blocks(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into slices of at most `size`."""
    size = max(size, 1)
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def balanced_blocks(starts: Array, work: int) -> list[slice]:
    """Cut ragged rows into slices of about `work` entries each. The cuts never depend on the thread count."""
    inner = np.searchsorted(starts, np.arange(starts[0] + work, starts[-1], max(work, 1)))
    cuts = np.unique(np.concatenate([[0], inner, [len(starts) - 1]])).tolist()
    return [slice(first, last) for first, last in pairwise(cuts)]
