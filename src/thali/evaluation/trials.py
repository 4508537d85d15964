"""A trial is a pair of training and held-out data, on which fitted models and baselines are measured."""

import warnings
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from thali.baskets.review.trial import BasketTrial
from thali.catalogue import task_of
from thali.data.baskets import read_baskets
from thali.data.containers import Baskets, Links, Ratings
from thali.data.links import read_links
from thali.data.ratings import read_ratings
from thali.errors import DataWarning
from thali.links.review.trial import LinkTrial
from thali.ratings.review.trial import RatingTrial
from thali.review.metrics import Scores

READERS: dict[str, Any] = {"baskets": read_baskets, "ratings": read_ratings, "links": read_links}


class Trial(Protocol):
    def measure(self, model: Any) -> Scores: ...

    def baselines(self) -> Iterator[tuple[str, Scores]]: ...


def read_like(train: Any, test: Any, **options: Any) -> Any:
    """Read held-out data of the same kind as the training data. A part of a graph cannot show the graph's kind."""
    if isinstance(train, Links):
        options.update(directed=train.directed, bipartite=train.bipartite)
        return read_links(test, **options)
    return (read_baskets if isinstance(train, Baskets) else read_ratings)(test, **options)


def read_held_out(model: Any, test: Any, **options: Any) -> Any:
    """Read held-out data for a fitted model."""
    task = task_of(model)
    return read_like(model._record.cells(), test, **options) if task == "links" else READERS[task](test, **options)


def trial_of(model: Any, train: Any, test: Any, n: int, rng: np.random.Generator) -> Trial:
    """Make the trial for a model that was fitted to `train`. If that is None, the model's own record stands in."""
    record, task = model._record, task_of(model)
    if task == "baskets":
        return BasketTrial(record.items, record.relations.counts.astype(np.float64), train, test, n, rng)
    if task == "ratings":
        return RatingTrial(train or _histories(record), test, record.scale, n, rng)
    return LinkTrial(train or record.cells(), test, n, rng)


def measure(trial: Trial, model: Any) -> Scores:
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # unknown ids are counted as fallbacks
        return trial.measure(model)


def _histories(record: Any) -> Ratings:
    rows = record.histories
    ratings = record.scale.levels[rows.values]
    return Ratings(user=rows.owners(), item=rows.indices, rating=ratings, users=record.users, items=record.items)
