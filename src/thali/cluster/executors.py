"""Where tasks run. Code that is written against an `Executor` serves threads and Ray alike.

    with executor_for(cluster, run.workers) as executor:
        counts = executor.each(count_pairs, blocks, histories)

A task's function must belong to a module, and must not write to its arguments: on a cluster it gets copies.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.threads import Workers, blocks

if TYPE_CHECKING:
    from thali.cluster.connection import Cluster

Tasks = Iterable[tuple[Any, ...]]
_FAN_IN = 5  # results that one task combines


class OnThreads:
    def __init__(self, workers: Workers) -> None:
        self.count = workers.count  # tasks that run at once
        self.interrupted: Event | None = Event()  # long tasks look at it, so that Ctrl-C need not wait for them
        self._workers = workers

    def each(self, function: Callable[..., Any], parts: Sequence[Any], *shared: Any) -> list[Any]:
        """Return `function(part, *shared)` for each part, in order."""
        return self.map(function, [(part, *shared) for part in parts])

    def map(self, function: Callable[..., Any], tasks: Tasks) -> list[Any]:
        """Return `function(*task)` for each task, in order. A task may hold handles from `keep` and `share`."""
        try:
            return self._workers.map(lambda task: function(*task), tasks)
        except BaseException:
            assert self.interrupted is not None
            self.interrupted.set()
            raise

    def keep(self, function: Callable[..., Any], tasks: Tasks) -> list[Any]:
        """Like `map`, but return handles, which are good only as arguments of later tasks."""
        return self.map(function, tasks)

    def share(self, value: Any) -> Any:
        """Return a handle to a value that many tasks take."""
        return value

    def get(self, handles: Any) -> Any:
        """Return the value of a handle, or of each in a list."""
        return handles

    def folded(self, function: Callable[..., Any], handles: list[Any], *shared: Any) -> Any:
        """Combine some results by `function(*shared, *results)`, and return a handle. One stays as it is."""
        return function(*shared, *handles) if len(handles) > 1 else handles[0]


class OnCluster:
    """The same on Ray, where a handle is a reference into the object store.

    `count` changes as machines come and go, so nothing that a fit learns or a checkpoint holds may depend on it.
    """

    def __init__(self, cluster: "Cluster") -> None:
        self.count = cluster.cores
        self.interrupted = None
        self.cluster = cluster

    def each(self, function: Callable[..., Any], parts: Sequence[Any], *shared: Any) -> list[Any]:
        # Each task copies what is shared, so a core gets all its parts as one task.
        handles = list(map(self.share, shared))
        groups = blocks(len(parts), -(-len(parts) // self.count))
        results = self.map(_each, [(function, parts[group], *handles) for group in groups])
        return [result for group in results for result in group]

    def map(self, function: Callable[..., Any], tasks: Tasks) -> list[Any]:
        return self.cluster.get(self.keep(function, tasks))

    def keep(self, function: Callable[..., Any], tasks: Tasks) -> list[Any]:
        return [self.cluster.submit(function, *task, near=True) for task in tasks]

    def share(self, value: Any) -> Any:
        return self.cluster.ray.put(value)

    def get(self, handles: Any) -> Any:
        return self.cluster.get(handles)

    def folded(self, function: Callable[..., Any], handles: list[Any], *shared: Any) -> Any:
        while len(handles) > 1:
            handles = self.keep(function, [(*shared, *handles[some]) for some in blocks(len(handles), _FAN_IN)])
        return handles[0]


Executor = OnThreads | OnCluster


def _each(function: Callable[..., Any], parts: Sequence[Any], *shared: Any) -> list[Any]:
    return [function(part, *shared) for part in parts]


@contextmanager
def executor_for(cluster: str | None, workers: Workers) -> Iterator[Executor]:
    """Choose `workers`' threads, or else Ray for the length of the block: "local", or a cluster's address."""
    if cluster is None:
        yield OnThreads(workers)
        return
    from thali.cluster.connection import connect

    with connect(cluster) as connection:
        yield OnCluster(connection)


def summed(executor: Executor, function: Callable[..., Any], tasks: list[tuple[Any, ...]]) -> Array:
    """Add up the arrays that tasks return, holding only a few at a time."""
    waves = blocks(len(tasks), executor.count)
    return reduce(np.add, (array for wave in waves for array in executor.map(function, tasks[wave])))
