"""`thali.evaluate` and `thali.split`."""

import inspect
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from thali.data.containers import as_part_of
from thali.data.ids import as_list
from thali.data.pairs import read_subjects_and_items
from thali.errors import InputError, option, shown
from thali.evaluation.base import evaluation_of, quietly_measured
from thali.evaluation.metrics import Estimate, Scores, mean
from thali.evaluation.splits import Split, SplitPlan
from thali.model.settings import check_value
from thali.numerics.streams import generator
from thali.tasks import task_of, task_of_data


def split(
    log: Any,
    *,
    split: Split | None = None,
    test_size: float = 0.2,
    cutoff: Any = None,
    horizon: Any = None,
    random_state: int = 0,
) -> tuple[Any, Any]:
    """Cut a reader's result into a training and a held-out part, as `evaluate` does with the same arguments."""
    check_value("random_state", random_state, int, least=0)
    plan = SplitPlan(split, 1, test_size, cutoff, horizon)
    train, test = next(evaluation_of(task_of_data(log)).parts(log, plan, generator(random_state)))
    return as_part_of(log, train), as_part_of(log, test)


def evaluate(
    models: Any,
    data: Any,
    *,
    test: Any = None,
    split: Split | None = None,
    folds: int = 1,
    test_size: float = 0.2,
    cutoff: Any = None,
    horizon: Any = None,
    lists: Mapping[str, Any] | None = None,
    n: int = 10,
    random_state: int = 0,
    fit_options: Mapping[str, Any] | None = None,
) -> pl.DataFrame:
    """Fit copies of the models, and simple baselines, and measure them: model, metric, value, standard_error.

    `models` is one model, a list, or a mapping from names to models, all of one task. They are fitted to all of
    `data` if `test` is given. Otherwise part of it is held out: `test_size` of it at random, or the latest with
    `split="time"`, or each user's last basket with `"last"`. Events are split forward by default, and other data at
    random. A `cutoff` ("2026-01-31") holds out what comes from then on, for the length of `horizon` ("28d"). With more
    `folds`, values are means over the folds.

    `lists` maps names to tables of your own lists (user, item, best first), to be measured too. `n` is the length of
    lists, and `fit_options` (side tables) go to every fit. docs/evaluation.md defines the metrics.
    """
    named, plan = _named(models), SplitPlan(split, folds, test_size, cutoff, horizon)
    first = next(iter(named.values()))
    check_value("n", n, int, least=1)
    check_value("random_state", random_state, int, least=0)
    if test is not None and (folds > 1 or plan.split not in (None, "random")):
        raise InputError("A test set takes the place of a split. Give either test, or folds and split.")
    for name in fit_options or {}:
        if name not in inspect.signature(first.fit).parameters:
            raise InputError(f"fit_options has {shown(name)}, which is not an argument of these models' fit.")
    if not isinstance(lists, Mapping | None):
        raise InputError(f"{option('lists')} must map names to tables, as in {{'ours': table}}.", argument="lists")
    given = {str(name): read_subjects_and_items(table, "lists") for name, table in (lists or {}).items()}
    task, rng = task_of(first), generator(random_state)
    data = task.read(data)
    parts = evaluation_of(task).parts(data, plan, rng) if test is None else [(data, read_like(data, test))]
    results: list[dict[str, Scores]] = []
    for train, held_out in parts:
        scores, evaluation = {}, None
        for name, model in named.items():
            start = time.perf_counter()
            fitted = replace(model).fit(train, **(fit_options or {}))
            seconds = Estimate(time.perf_counter() - start)
            evaluation = evaluation or evaluation_of(task).of(fitted, train, held_out, n, rng)
            scores[name] = quietly_measured(evaluation, fitted) | {"fit_seconds": seconds}
        assert evaluation is not None
        scores |= {
            name + " (lists)" * (name in scores): evaluation.measure_lists(pairs) for name, pairs in given.items()
        }
        results.append(
            scores | {name + " (baseline)" * (name in scores): found for name, found in evaluation.baselines()}
        )
    return as_table(results)


def score(model: Any, data: Any) -> float:
    """Measure a fitted model on held-out data in one figure, where higher is better."""
    return evaluation_of(task_of(model)).score(model, model._read(data))


def read_like(data: Any, more: Any, **options: Any) -> Any:
    """Read more data as a reader's result was read, but for any `options`."""
    task = task_of_data(data)
    return task.read(more, **data.reading.again() | options | evaluation_of(task).reading_like(data))


def as_table(folds: list[dict[str, Scores]]) -> pl.DataFrame:
    estimates: dict[tuple[str, str], list[Estimate]] = {}
    for fold in folds:
        for model, scores in fold.items():
            for metric, estimate in scores.items():
                estimates.setdefault((model, metric), []).append(estimate)
    rows = [
        (*key, *(found[0] if len(found) == 1 else mean(np.array([value for value, _ in found]))))
        for key, found in estimates.items()
    ]
    schema = {"model": pl.String, "metric": pl.String, "value": pl.Float64, "standard_error": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def side_by_side(results: pl.DataFrame) -> pl.DataFrame:
    """Turn results into text for a person: a row for each metric, and a column for each model."""
    cells = [
        (f"{value:,.0f}" if metric == "fallbacks" else f"{value:.4f}") + (f" ± {error:.2g}" if error else "")
        for _, metric, value, error in results.iter_rows()
    ]
    return results.with_columns(cell=pl.Series(cells)).pivot("model", index="metric", values="cell").fill_null("")


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        listed = as_list(models)
        kinds = [type(model).__name__ for model in listed]
        numbers = [f" {kinds[: at + 1].count(kind)}" * (kinds.count(kind) > 1) for at, kind in enumerate(kinds)]
        named = {kind + number: model for kind, number, model in zip(kinds, numbers, listed, strict=True)}
    if len(tasks := {task_of(model).name for model in named.values()}) != 1:
        raise InputError(f"Give one or more models of one task, but got {' and '.join(sorted(tasks)) or 'none'}.")
    return named
