"""Filling the cache of compiled kernels ahead of use, for `thali warm`: a small, made-up run of each task."""

import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from thali.data import samples
from thali.errors import InputError, collect_notes, examples, shown
from thali.model.loading import load
from thali.model.progress import compiling_for
from thali.numerics.kernel_cache import KernelCache
from thali.selection.search import diversify
from thali.selection.summary import summarize
from thali.tasks import TASKS, model_class


class _Sample(NamedTuple):
    data: Callable[[], pl.DataFrame]
    table: Callable[[], pl.DataFrame] | None
    lists: str  # the query for a batch of lists


_SAMPLES = {
    "baskets": _Sample(samples.made_up_orders, samples.made_up_products, "together"),
    "ratings": _Sample(samples.made_up_ratings, samples.made_up_films, "recommend"),
    "links": _Sample(samples.made_up_friendships, None, "suggest"),
    "events": _Sample(samples.made_up_events, samples.made_up_products, "recommend"),
}


def warm(tasks: Sequence[str] = ()) -> Path:
    """Compile what these tasks' default models need to fit, update and answer. With no tasks, do so for everything.

    Some kernels serve only large or unusual data, and are still compiled on first use. Return the cache's folder.
    """
    if unknown := [task for task in tasks if task not in _SAMPLES]:
        raise InputError(f"{shown(unknown[0])} is not a task. The tasks are {examples(_SAMPLES, len(_SAMPLES))}.")
    if (cache := KernelCache(warm).cache_path) is None:
        raise InputError("There is no folder in which kernels can be kept. Name a writable one in NUMBA_CACHE_DIR.")
    with tempfile.TemporaryDirectory() as folder, collect_notes(quiet=True), compiling_for(tasks or [*_SAMPLES]):
        for task in tasks or _SAMPLES:
            _run(task, Path(folder))
        if not tasks:
            vectors = np.random.default_rng(0).standard_normal((100, 8), np.float32)
            diversify(vectors, vectors[:, 0])
            summarize(vectors)
    return cache.parent


def _run(name: str, folder: Path) -> None:
    task, sample = TASKS[name], _SAMPLES[name]
    data, file, saved = sample.data(), folder / f"{name}.csv", folder / f"{name}.thali"
    data.write_csv(file)
    tables = {} if sample.table is None else {task.fit_options[0]: sample.table()}
    fitted: Any = model_class(task.models[0])(progress=False).fit(file, **tables)
    fitted.save(saved)
    for model in (fitted, load(saved)):
        _ask(model, sample.lists)
        if hasattr(model, "updated"):
            _ask(model.updated(data.tail(5).with_columns(_unseen(data.to_series(0)))), sample.lists)


def _ask(model: Any, query: str) -> None:
    getattr(model, query)(next(iter(model._ids.values())).ids[:3], diversity=0.5)
    if find_spec("fastapi"):
        from thali.serve.warming import warm_up

        warm_up(model)


def _unseen(ids: pl.Series) -> pl.Expr:
    return pl.col(ids.name) + (ids.max() if ids.dtype.is_integer() else " (new)")
