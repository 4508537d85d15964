"""The table of tasks: all that the command, the server, evaluation and the report know of each.

A task is a package of the same name, and a row here. Importing this module imports none of them, nor NumPy.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thali.errors import InputError, shown


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    models: tuple[str, ...]  # class names; the first is the default
    main_query: str
    queries: tuple[str, ...]  # the methods that are routes
    explains: tuple[str, str]  # what `explain` is given, with "..." after a list
    pair: tuple[str, ...] = ()  # the columns of a file for `predict`
    prediction: str = "score"  # what `predict` returns
    reader_options: tuple[str, ...]  # beside those that all readers take
    fit_options: tuple[str, ...]
    settings: tuple[str, ...] = ()  # of any of its models, beside those that all have
    reads_shards: bool = False  # whether a fit on a cluster can read Parquet there

    def model_class(self, name: str) -> Any:
        return getattr(importlib.import_module(f"thali.{self.name}"), name)

    @property
    def read(self) -> Callable[..., Any]:
        return getattr(importlib.import_module("thali"), f"read_{self.name}")


_ROWS = (
    Task(
        name="baskets",
        models=("BasketModel", "FLID", "DPP", "Modular"),
        main_query="complete",
        queries=(
            *("complete", "complete_many", "substitutes", "complements", "similar", "together", "explain"),
            *("best_set", "sample", "marginals", "log_prob", "item_vectors"),
        ),
        explains=("BASKET_ITEM...", "ITEM"),
        reader_options=("basket", "item", "quantity", "layout", "status"),
        fit_options=("item_features", "new_items"),
        settings=("n_dimensions", "noise_ratio", "epochs", "optimizer", "step_size", "method"),
        reads_shards=True,
    ),
    Task(
        name="ratings",
        models=("RatingModel", "IPM3F", "M3F", "BPMF", "PMF"),
        main_query="recommend",
        queries=(
            *("recommend", "recommend_for", "predict", "predict_level", "predict_proba", "similar", "explain"),
            *("audience", "item_vectors"),
        ),
        explains=("USER", "ITEM"),
        pair=("user", "item"),
        prediction="rating",
        reader_options=("user", "item", "rating"),
        fit_options=("item_features", "user_features"),
        settings=(
            *("effort", "liked", "likelihood", "method", "n_factors", "penalty", "iterations"),
            *("max_features", "concentration", "cost"),
        ),
        reads_shards=True,
    ),
    Task(
        name="links",
        models=("LinkModel", "MedLFRM", "LFRM"),
        main_query="suggest",
        queries=("suggest", "suggest_for", "predict", "explain", "features"),
        explains=("SOURCE", "TARGET"),
        pair=("source", "target", "relation"),
        reader_options=("source", "target", "relation", "value", "directed", "bipartite"),
        fit_options=("node_features", "target_features", "pair_features"),
        settings=("max_features", "concentration", "cost", "margin", "symmetric", "rounds", "sweeps"),
    ),
    Task(
        name="events",
        models=("EventModel",),
        main_query="recommend",
        queries=(
            *("recommend", "recommend_for", "trending", "rank", "page", "similar", "together", "substitutes"),
            *("explain", "audience", "item_vectors"),
        ),
        explains=("USER", "ITEM"),
        reader_options=("user", "item", "position", "basket", "event", "weight", "id", "context", "status", "ignore"),
        fit_options=("item_features", "user_features", "impressions", "new_items"),
        settings=("goal", "negative", "shown"),
        reads_shards=True,
    ),
)
TASKS = {task.name: task for task in _ROWS}
TASK_OF_MODEL = {name: task for task in _ROWS for name in task.models}


def model_class(name: str) -> Any:
    return TASK_OF_MODEL[name].model_class(name)


def task_of(model: object) -> Task:
    for kind in type(model).__mro__:
        if kind.__name__ in TASK_OF_MODEL:
            return TASK_OF_MODEL[kind.__name__]
    raise InputError(f"Expected a thali model, such as thali.BasketModel(), but got {shown(model)}.")


def task_of_data(data: object) -> Task:
    """Return the task of a reader's result, whose class is named after it."""
    kind = type(data)
    if not kind.__module__.startswith("thali.") or kind.__name__.lower() not in TASKS:
        readers = ", ".join(f"thali.read_{name}" for name in TASKS)
        raise InputError(f"Expected the result of a reader ({readers}), but got a {kind.__name__}.")
    return TASKS[kind.__name__.lower()]
