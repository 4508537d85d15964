"""`thali.evaluate`."""

import inspect
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from thali.catalogue import task_of
from thali.data.containers import Links
from thali.data.ids import as_list
from thali.errors import InputError, shown
from thali.evaluation.trials import READERS, measure, read_like, trial_of
from thali.links.review.trial import pair_keys
from thali.model.settings import check_value
from thali.numerics.streams import generator
from thali.review.metrics import Estimate, Scores, mean
from thali.review.splits import random_splits, time_splits

Split: TypeAlias = Literal["random", "time"]


def evaluate(
    models: Any,
    data: Any,
    *,
    test: Any = None,
    split: Split = "random",
    folds: int = 1,
    test_size: float = 0.2,
    n: int = 10,
    random_state: int = 0,
    fit_options: Mapping[str, Any] | None = None,
) -> pl.DataFrame:
    """Fit copies of the models, and simple baselines, and measure them: model, metric, value, standard_error.

    `models` is one model, a list, or a mapping from names to models, all of one task. They are fitted to all of
    `data` if `test` is given. Otherwise `test_size` of it is held out, at random or by `split="time"`; with more
    `folds`, values are means over the folds. `n` is the length of lists, and `fit_options` (side tables) go to every
    fit. docs/evaluation.md defines the metrics.
    """
    named = _named(models)
    check_value("split", split, Split)
    check_value("folds", folds, int, least=1)
    check_value("test_size", test_size, float, above=0, most=0.99)
    check_value("n", n, int, least=1)
    check_value("random_state", random_state, int, least=0)
    if test is not None and (folds > 1 or split != "random"):
        raise InputError("A test set takes the place of a split. Give either test, or folds and split.")
    for name in fit_options or {}:
        if name not in inspect.signature(next(iter(named.values())).fit).parameters:
            raise InputError(f"fit_options has {shown(name)}, which is not an argument of these models' fit.")
    data = READERS[task_of(next(iter(named.values())))](data)
    rng = generator(random_state)
    parts = _parts(data, split, folds, test_size, rng) if test is None else [(data, read_like(data, test))]
    results: list[dict[str, Scores]] = []
    for train, held_out in parts:
        scores, trial = {}, None
        for name, model in named.items():
            start = time.perf_counter()
            fitted = replace(model).fit(train, **(fit_options or {}))
            seconds = Estimate(time.perf_counter() - start)
            trial = trial or trial_of(fitted, train, held_out, n, rng)
            scores[name] = measure(trial, fitted) | {"fit_seconds": seconds}
        assert trial is not None
        results.append(scores | {name + " (baseline)" * (name in named): found for name, found in trial.baselines()})
    return as_table(results)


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
    if len(tasks := {task_of(model) for model in named.values()}) != 1:
        raise InputError(f"Give one or more models of one task, but got {' and '.join(sorted(tasks)) or 'none'}.")
    return named


def _parts(
    data: Any, split: Split, folds: int, test_size: float, rng: np.random.Generator
) -> Iterator[tuple[Any, Any]]:
    groups = np.arange(len(data))
    if isinstance(data, Links):
        groups = np.unique(pair_keys(data, data.source, data.target, data.relation), return_inverse=True)[1]
    by_time = split == "time"
    splits = (
        time_splits(data.time, groups, folds, test_size) if by_time else random_splits(groups, folds, test_size, rng)
    )
    for train, test in splits:
        yield data._subset(train), data._subset(test)
