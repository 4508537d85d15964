"""Where a fit's tasks run. One trainer serves threads and a cluster, through these three methods.

`map` returns the results of `function(*task)`. `keep` and `share` return handles, which are good only as arguments of
later tasks: on a cluster they are references into the object store.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.threads import Workers, blocks

if TYPE_CHECKING:
    from thali.cluster.connection import Cluster

Tasks = Iterable[tuple[Any, ...]]


class OnThreads:
    def __init__(self, workers: Workers) -> None:
        self.count = workers.count
        self.interrupted: Event | None = Event()  # long tasks look at it, so that Ctrl-C need not wait for them
        self._workers = workers

    def map(self, function: Callable[..., Any], tasks: Tasks) -> list[Any]:
        try:
            return self._workers.map(lambda task: function(*task), tasks)
        except BaseException:
            assert self.interrupted is not None
            self.interrupted.set()
            raise

    keep = map

    def share(self, value: Any) -> Any:
        return value


class OnCluster:
    def __init__(self, cluster: "Cluster") -> None:
        self.count = cluster.cores
        self.interrupted = None
        self._cluster = cluster

    def map(self, function: Callable[..., Any], tasks: Tasks) -> list[Any]:
        return self._cluster.get(self.keep(function, tasks))

    def keep(self, function: Callable[..., Any], tasks: Tasks) -> list[Any]:
        return [self._cluster.submit(function, *task) for task in tasks]

    def share(self, value: Any) -> Any:
        return self._cluster.ray.put(value)


Executor = OnThreads | OnCluster


def summed(executor: Executor, function: Callable[..., Any], tasks: list[tuple[Any, ...]]) -> Array:
    """Add up the arrays that tasks return, holding only a few at a time."""
    waves = blocks(len(tasks), executor.count)
    return reduce(np.add, (array for wave in waves for array in executor.map(function, tasks[wave])))
