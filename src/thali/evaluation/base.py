"""An evaluation is a pair of training and held-out data, on which fitted models and baselines are measured."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.pairs import Pairs
from thali.errors import InputError, collect_notes, counted, examples, option, shown, warn
from thali.evaluation.metrics import Scores
from thali.evaluation.splits import SplitPlan, split_rows
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import pack
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.selection.rules import column_named
from thali.tasks import Task


class Evaluation(ABC):
    """Each task has a subclass, which the module of its name calls `EVALUATION`. Data is a reader's result.

    Every model and baseline is measured on the same cases in the same order, so that their errors can be paired.
    """

    headlines: ClassVar[tuple[str, ...]]  # the metrics that decide the verdict; "ndcg@" stands for "ndcg@10"
    used = ""  # what is measured, once unusable rows are left out: "1,204 ratings by 310 users"
    _n: int  # the length of lists
    _items: Vocabulary  # of what is listed
    _values: Array | None = None  # what each of those is worth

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
    def unseen(cls, model: Any, test: Any) -> Any:
        """Leave the model's own rows out of a caller's test data, with a warning, where `of` does not do so."""
        return test

    @classmethod
    def score(cls, model: Any, test: Any) -> float:
        """Return one figure for a model on some data, where higher is better."""
        evaluation = cls.of(model, None, test, 10, generator(0))
        with collect_notes(quiet=True):  # unknown ids are counted as fallbacks
            return evaluation.measure(model)[evaluation.compared[0]].value

    @property
    def compared(self) -> list[str]:
        """The metrics for which differences are given."""
        return [name + str(self._n) * name.endswith("@") for name in (*self.headlines, "value@")]

    def count_value(self, model: Any, column: str | None) -> None:
        """Also measure what the lists' hits are worth, by any column of a model's item table."""
        if column is None:
            return
        found = column_named(self._items, model._table(), "value", column)
        if found.kind != "number":
            raise InputError(f"{option('value')} needs numbers, but {shown(found.label)} holds none.", argument="value")
        if blank := int((found.cells.sizes == 0).sum()):
            warn(f"The item table has no {shown(found.label)} for {counted(blank, 'item')}: valued at 0.")
        self._values = np.append(found.numbers, 0)[found.codes]

    @abstractmethod
    def measure(self, model: Any, **options: Any) -> Scores:
        """Measure a model, whose lists follow the list `options`."""

    def variants(self, model: Any) -> dict[str, Scores]:
        """Measure a model as it would be if it were used in other ways."""
        return {}

    @abstractmethod
    def baselines(self) -> Iterator[tuple[str, Scores]]: ...

    def measure_lists(self, lists: Pairs) -> Scores:
        """Measure someone else's lists, each of which comes best first."""
        problem = f"{option('lists')} holds one list for each user, which neither baskets nor a replay can use."
        raise InputError(problem, argument="lists")


def evaluation_of(task: Task) -> type[Evaluation]:
    return importlib.import_module(f"thali.evaluation.{task.name}").EVALUATION


def require_rows(test: Any) -> Any:
    if not len(test):
        raise InputError("The held-out data has no usable row.", argument="test")
    return test


def require_known(model: Any, items: Vocabulary) -> None:
    """Refuse test data on which every model and baseline would score 0."""
    known, table = model._ids["items"], model._table()
    if (items.positions_in(known) < 0).all() and (table is None or (items.positions_in(table.ids) < 0).all()):
        raise InputError(
            f"None of the held-out items ({examples(items)}) is one that the model knows ({examples(known)}). "
            "Check that both come from the same column of ids.",
            argument="test",
        )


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
