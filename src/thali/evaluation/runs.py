"""`thali.evaluate` and `thali.split`."""

import inspect
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from thali.data.containers import as_part_of
from thali.data.ids import as_list, is_one
from thali.data.pairs import read_subjects_and_items
from thali.errors import InputError, option, shown, warn
from thali.evaluation.base import Evaluation, evaluation_of, require_rows
from thali.evaluation.metrics import Estimate, Scores
from thali.evaluation.replay import Replay
from thali.evaluation.results import as_table, model_scores, with_baselines
from thali.evaluation.slates import cut_impressions
from thali.evaluation.splits import Split, SplitPlan
from thali.evaluation.verdict import TOO_LITTLE, against_baselines, fitted_models, verdict
from thali.model.settings import check_value
from thali.numerics.streams import generator
from thali.selection.options import BatchArguments
from thali.tasks import task_of, task_of_data

_LIST_OPTIONS = {*BatchArguments.__annotations__, "cooldown", "explore"} - {"n"}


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
    step: Any = None,
    impressions: Any = None,
    lists: Mapping[str, Any] | None = None,
    value: str | None = None,
    n: int = 10,
    random_state: int = 0,
    fit_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Fit copies of the models, and simple baselines, and measure them: model, metric, value, standard_error.

    `models` is one model, a list, or a mapping from names to models, all of one task. They are fitted to all of
    `data` if `test` is given. Otherwise part of it is held out: `test_size` of it at random, or the latest with
    `split="time"`, or each user's last basket with `"last"`. Events are split forward by default, and other data at
    random. A `cutoff` ("2026-01-31") holds out what comes from then on, for the length of `horizon` ("28d"). With more
    `folds`, values are means over the folds. `split="replay"` updates an event model through the held-out part, a
    `step` of so many events or so long ("10min") at a time.

    A metric such as "ndcg@10 vs trending" is a difference, with its paired error. `lists` maps names to tables of your
    own lists (user, item, best first), to be measured too. `impressions` are cut in time like the log: the earlier
    train, and the later are ranked. `fit_options` (side tables) go to every fit. `n` is the length of lists, and other
    keywords are list options, such as `boost`; each model is then measured without them too. `value` names a column of
    the item table, and adds what a list's hits are worth, which is no causal lift. docs/evaluation.md has the metrics.
    """
    named, plan = _named(models), SplitPlan(split, folds, test_size, cutoff, horizon)
    first, fit_options = next(iter(named.values())), dict(fit_options or {})
    if impressions is not None:
        fit_options["impressions"] = impressions
    check_value("n", n, int, least=1)
    check_value("random_state", random_state, int, least=0)
    _check_arguments(first, plan, test, step, fit_options)
    options = list_options(first, options)
    if not isinstance(lists, Mapping | None):
        raise InputError(f"{option('lists')} must map names to tables, as in {{'ours': table}}.", argument="lists")
    given = {str(name): read_subjects_and_items(table, "lists") for name, table in (lists or {}).items()}
    task, impressions = task_of(first), fit_options.pop("impressions", None)
    if impressions is not None and plan.split is None:
        plan = replace(plan, split="time")
    data = task.read(data)
    kind: type[Evaluation] = Replay if split == "replay" else evaluation_of(task)

    def fold(train: Any, held_out: Any) -> dict[str, Scores]:
        extras = {} if step is None else {"step": step}
        if impressions is not None:
            fit_options["impressions"], extras["impressions"] = cut_impressions(impressions, train, held_out)
        scores, evaluation = {}, None
        for name, model in named.items():
            start = time.perf_counter()
            fitted = replace(model).fit(train, **fit_options)
            seconds = Estimate(time.perf_counter() - start)
            if evaluation is None:
                held_out = held_out if test is None else evaluation_of(task).unseen(fitted, held_out)
                evaluation = kind.of(fitted, train, held_out, n, generator(random_state), **extras)
                evaluation.count_value(fitted, value)
            scores[name] = model_scores(evaluation, name, fitted, options)
            scores[name][name]["fit_seconds"] = seconds
        assert evaluation is not None
        return with_baselines(evaluation, scores, given)

    if test is None:
        results = as_table(fold(*part) for part in evaluation_of(task).parts(data, plan, generator(random_state)))
    else:
        results = as_table([fold(data, require_rows(read_like(data, test)))])
    if any(verdict(against_baselines(results, name)) == TOO_LITTLE for name in fitted_models(results)):
        warn(TOO_LITTLE)
    return results


def list_options(model: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse a keyword that is no option of this model's lists, and drop those that are left at their defaults."""
    task = task_of(model)
    parameters = inspect.signature(getattr(task.model_class(task.models[0]), task.main_query)).parameters
    if unknown := options.keys() - (_LIST_OPTIONS & parameters.keys()):
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    usual = [name for name, given in options.items() if is_one(given) and given == parameters[name].default]
    return {name: given for name, given in options.items() if given is not None and name not in usual}


def _check_arguments(model: Any, plan: SplitPlan, test: Any, step: Any, fit_options: Mapping[str, Any]) -> None:
    if test is not None and (plan.folds > 1 or plan.split in ("time", "last") or plan.cutoff or plan.horizon):
        raise InputError("A test set takes the place of a split. Give either test, or folds and split.")
    if step is not None and plan.split != "replay":
        raise InputError(f"{option('step')} is for {option('split', 'replay')}.", argument="step")
    if plan.split == "replay" and not has_stream(model):
        raise InputError(f"{option('split', 'replay')} is for events.", argument="split")
    for name in fit_options:
        if name not in inspect.signature(model.fit).parameters:
            raise InputError(f"{shown(name)} is not an argument of these models' fit, so fit_options cannot have it.")


def has_stream(model: Any) -> bool:
    """Tell whether a model keeps a log of events, which a replay can carry on."""
    return hasattr(model, "_events")


def score(model: Any, data: Any) -> float:
    """Measure a fitted model on held-out data in one figure, where higher is better."""
    return evaluation_of(task_of(model)).score(model, require_rows(model._read(data)))


def read_like(data: Any, more: Any, **options: Any) -> Any:
    """Read more data as a reader's result was read, but for any `options`."""
    return task_of_data(data).read(more, like=data, **options)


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
