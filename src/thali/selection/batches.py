"""Cutting a batch of list queries into blocks, for threads or for a cluster."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks
from thali.selection.options import ListOptions

_MOST_IN_TASK = 20_000  # subjects in one task on a cluster


def in_batches(
    answer: Callable[..., Rows],
    subjects: Array | Rows,
    options: ListOptions,
    *shared: Any,
    size: int,
    n_jobs: int | None = 1,
    cluster: str | None = None,
) -> Rows:
    """Return the lists of `answer(some subjects, their options, *shared)`, asking for at most `size` at a time.

    On a cluster, each machine is sent `shared` once, and `answer` must be a function of a module.
    """
    if cluster is not None and len(subjects):
        from thali.cluster.connection import connect

        with connect(cluster) as connection:
            parts = _parts(subjects, options, min(-(-len(subjects) // connection.cores), _MOST_IN_TASK))
            tasks = [(some, own.barred) for some, own in parts]
            return Rows.stacked(connection.map(_task, tasks, answer, replace(options, barred=None), size, *shared))
    if len(subjects) <= size:
        return answer(subjects, options, *shared)
    with Workers(n_jobs) as workers:
        return Rows.stacked(workers.map(lambda part: answer(*part, *shared), _parts(subjects, options, size)))


def _parts(subjects: Array | Rows, options: ListOptions, size: int) -> list[tuple[Any, ListOptions]]:
    places = [np.arange(block.start, block.stop) for block in blocks(len(subjects), size)]
    return [(subjects.take(some), options.take(some)) for some in places] or [(subjects, options)]


def _task(part: tuple[Any, Rows | None], answer: Any, options: ListOptions, size: int, *shared: Any) -> Rows:
    return in_batches(answer, part[0], replace(options, barred=part[1]), *shared, size=size)
