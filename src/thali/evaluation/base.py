"""An evaluation is a pair of training and held-out data, on which fitted models and baselines are measured."""

import importlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.pairs import Pairs
from thali.errors import DataWarning, InputError, examples, option
from thali.evaluation.metrics import Scores
from thali.evaluation.splits import SplitPlan, split_rows
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import pack
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.tasks import Task


class Evaluation(ABC):
    """Each task has a subclass, which the module of its name calls `EVALUATION`. Data is a reader's result."""

    headlines: ClassVar[tuple[str, ...]]  # the metrics to lead with, for lists of ten
    used = ""  # what is measured, once unusable rows are left out: "1,204 ratings by 310 users"

    @classmethod
    @abstractmethod
    def of(cls, model: Any, train: Any, test: Any, n: int, rng: np.random.Generator) -> Self:
        """Prepare for a model that was fitted to `train`. If that is None, the model's own record stands in."""

    @classmethod
    def parts(cls, data: Any, plan: SplitPlan, rng: np.random.Generator) -> Iterator[tuple[Any, Any]]:
        """Yield each fold's training and held-out data."""
        for train, test in split_rows(plan, data.time, cls.groups(data), rng):
            yield data._subset(train), data._subset(test)

    @classmethod
    def groups(cls, data: Any) -> Array:
        """Number the rows, from 0, so that those that must not be on both sides of a split have one number."""
        return np.arange(len(data))

    @classmethod
    def reading_like(cls, train: Any = None, model: Any = None) -> dict[str, Any]:
        """Return the reader's options that more data must share with the training data, or with a fitted model's."""
        return {}

    @classmethod
    def score(cls, model: Any, test: Any) -> float:
        """Return one figure for a model on some data, where higher is better."""
        return quietly_measured(cls.of(model, None, test, 10, generator(0)), model)[cls.headlines[0]].value

    def check_held_out(self) -> None:  # noqa: B027
        """Refuse the model's own training data, where `of` does not leave it out. The report calls this."""

    @abstractmethod
    def measure(self, model: Any) -> Scores: ...

    @abstractmethod
    def baselines(self) -> Iterator[tuple[str, Scores]]: ...

    def measure_lists(self, lists: Pairs) -> Scores:
        """Measure someone else's lists, each of which comes best first."""
        raise InputError(f"{option('lists')} holds a list for each user, which this task has not.", argument="lists")


def evaluation_of(task: Task) -> type[Evaluation]:
    return importlib.import_module(f"thali.evaluation.{task.name}").EVALUATION


def given_lists(lists: Pairs, subjects: Vocabulary, items: Vocabulary, n: int) -> Rows:
    """Return the first n distinct items of each subject's list, in order. An unknown item is -1, and takes a place."""
    owners = subjects.encode(lists.subjects.ids)[lists.subject]
    rows = np.sort(np.unique(pack(lists.subject, lists.item), return_index=True)[1])
    rows = rows[owners[rows] >= 0]
    if not len(rows):
        problem = (
            f"None of the ids in {option('lists')} ({examples(lists.subjects)}) is in the data ({examples(subjects)})."
        )
        raise InputError(problem, argument="lists")
    rows = rows[np.argsort(owners[rows], kind="stable")]
    starts = starts_of(np.bincount(owners[rows], minlength=len(subjects)))
    return Rows(starts, items.encode(lists.items.ids)[lists.item[rows]]).head(n)


def quietly_measured(evaluation: Evaluation, model: Any) -> Scores:
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # unknown ids are counted as fallbacks
        return evaluation.measure(model)
