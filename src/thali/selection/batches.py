"""Cutting a batch of list queries into blocks, for threads or for a cluster."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from thali.cluster.executors import executor_for
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks
from thali.selection.options import ListOptions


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
    if len(subjects) <= (size if cluster is None else 0):
        return answer(subjects, options, *shared)
    with Workers(n_jobs) as workers, executor_for(cluster, workers) as executor:
        parts = _parts(subjects, options, size)
        return Rows.stacked(executor.each(_answer, parts, answer, replace(options, barred=None), *shared))


def _parts(subjects: Array | Rows, options: ListOptions, size: int) -> list[tuple[Any, Rows | None]]:
    places = [np.arange(block.start, block.stop) for block in blocks(len(subjects), size)]
    return [(subjects.take(some), options.take(some).barred) for some in places]


def _answer(part: tuple[Any, Rows | None], answer: Callable[..., Rows], options: ListOptions, *shared: Any) -> Rows:
    return answer(part[0], replace(options, barred=part[1]), *shared)
