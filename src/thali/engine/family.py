"""A feature family: some named features, the state behind them, and their part in retrieval and explanations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Self

import numpy as np

from thali.engine.candidates import Candidates, Requests, Wanted
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows


class Reason(NamedTuple):
    text: str  # "{}" stands for the name of `item`. Without a text, the score goes to another reason on that item
    item: int  # what it rests on, such as an item of the user's history; -1 if nothing
    score: float


@dataclass(frozen=True, eq=False)
class Family(Generic[Requests]):
    """A subclass is a frozen dataclass whose fields are its state, which is saved with the model.

    It needs `name`, `columns` and `values`. The other methods do nothing unless it overrides them.
    """

    name: ClassVar[str]

    @property
    def columns(self) -> tuple[str, ...]:
        """The features' names. The ranker knows each as "family: column"."""
        raise NotImplementedError

    def values(self, candidates: Candidates[Requests]) -> Array:
        """Return a row of `columns` for each candidate. A row must not depend on which others were retrieved."""
        raise NotImplementedError

    def retrieve(self, candidates: Candidates[Requests], wanted: Wanted) -> Candidates[Requests]:
        """Act as a candidate source: add eligible items to those that earlier families found."""
        return candidates

    def adjusted(self, candidates: Candidates[Requests], log_odds: Array) -> Array:
        """Correct the ranker's log-odds for what must hold even if the log held no case to learn it from."""
        return log_odds

    def updated(self, change: Any) -> Self:
        """Return the state after some new data, in the form that the task gives it. This one stays as it is."""
        return self

    def without(self, change: Any) -> Self:
        """Return the state with no trace of the users or nodes that the task has removed."""
        return self

    def neutral(self, row: Array) -> Array:
        """Return one candidate's `values` as they would be if this family had nothing to say for it."""
        return np.zeros_like(row)

    def reasons(self, candidate: Candidates[Requests], row: Array) -> Iterable[Reason]:
        """Say what speaks for one candidate. The family's share of the log-odds is divided by these scores."""
        return ()

    def check(self, n_items: int) -> None:
        """Raise ValueError unless kernels can safely read this state."""


def feature_names(families: Sequence[Family[Any]]) -> tuple[str, ...]:
    return tuple(f"{family.name}: {column}" for family in families for column in family.columns)


def retrieve(
    families: Sequence[Family[Requests]], requests: Requests, wanted: Wanted, given: Rows | None = None
) -> Candidates[Requests]:
    """Ask every candidate source in turn. The `given` items are candidates whatever the sources find."""
    candidates = Candidates.given(requests, given)
    for family in families:
        candidates = family.retrieve(candidates, wanted)
    return candidates


def feature_values(families: Sequence[Family[Requests]], candidates: Candidates[Requests]) -> Array:
    """Return a float32 row of `feature_names` for each candidate."""
    known = candidates.computed
    parts = [known[family.name] if family.name in known else family.values(candidates) for family in families]
    return np.concatenate(parts, axis=1, dtype=np.float32, casting="unsafe")
