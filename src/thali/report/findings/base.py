"""What a model learned, as lists of labels. Each task says how to find them, and the report shows them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from thali.data.ids import Id, Vocabulary
from thali.numerics.arrays import Array

TOP = 5  # entries that describe a dimension
MOST_CARDS = 200
SUBJECTS = 12
WELL_KNOWN = 1000  # a rare item's weights are mostly noise, so dimensions are described by the commonest
_EXAMPLES = 3


@dataclass(frozen=True)
class Card:
    """A title over one or more headed lists."""

    title: str
    lists: dict[str, list[str]]


class Findings(ABC):
    """The entries are a model's items, or a graph's nodes, with how often each occurs and where it lies."""

    example_title: ClassVar[str]  # with {} for the subject

    def __init__(self, model: Any, sides: Sequence[Vocabulary], counts: Array, vectors: Array) -> None:
        self.model, self.counts, self.vectors = model, counts, vectors
        self.ids = [one for side in sides for one in side]
        names = [name for side in sides for name in side.names or [None] * len(side)]
        self.labels = [name or str(one) for one, name in zip(self.ids, names, strict=True)]
        self._n_subjects = len(sides[0])

    @classmethod
    @abstractmethod
    def of(cls, model: Any) -> "Findings": ...

    @abstractmethod
    def example(self, subject: Id, diversity: float, n: int) -> pl.DataFrame:
        """Ask the task's main question about one entry, in a way that shows nobody's history."""

    def dimensions(self) -> list[Card]:
        """Describe each learned dimension or feature by its top entries, the strongest dimensions first."""
        return []

    def relations(self) -> list[Card]:
        """Give related items for some common ones."""
        return self.related(self.unlike(SUBJECTS), ["similar"])

    def examples(self) -> list[Card]:
        """Show some lists with and without variety."""
        dial = {"Best first": 0.0, "Diversity 0.7": 0.7}
        return [
            Card(
                self.example_title.format(self.labels[at]),
                {heading: labels_of(self.example(self.ids[at], diversity, 6)) for heading, diversity in dial.items()},
            )
            for at in self.unlike(_EXAMPLES)
        ]

    def related(self, subjects: list[int], queries: list[str]) -> list[Card]:
        return [
            Card(
                self.labels[at],
                {name.title(): labels_of(getattr(self.model, name)(self.ids[at], n=3)) for name in queries},
            )
            for at in subjects
        ]

    def commonest(self, count: int) -> Array:
        return np.argsort(-self.counts, kind="stable")[:count]

    def unlike(self, count: int) -> list[int]:
        """Choose common entries, of the first side, that differ from each other."""
        pool = np.argsort(-self.counts[: self._n_subjects], kind="stable")[: 10 * count]
        chosen = [int(pool[0])]
        while len(chosen) < min(count, len(pool)):
            similarity = (self.vectors[pool] @ self.vectors[chosen].T).max(axis=1) + 10 * np.isin(pool, chosen)
            chosen.append(int(pool[np.argmin(similarity + np.arange(len(pool)) / len(pool) / 2)]))
        return chosen

    def top(self, weights: Array, pool: Array, floor: float = 0.0) -> list[str]:
        best = pool[np.argsort(-weights[pool], kind="stable")[:TOP]]
        return [self.labels[at] for at in best if weights[at] > floor]


def labels_of(results: pl.DataFrame) -> list[str]:
    ids = results["item" if "item" in results else "target"].cast(pl.String)
    return (results["name"].fill_null(ids) if "name" in results else ids).to_list()
