"""Users' ids and their people in the log. Adding a user does not copy the others."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from thali.data.ids import Id, Vocabulary, spelling
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.keys import find
from thali.numerics.rows import Rows


def _no_pairs() -> Array:
    return np.zeros((2, 0), np.int64)


@dataclass(frozen=True, eq=False)
class Users:
    """The fit's users are the first people. Its guests follow, and then the users who came later."""

    fitted: Vocabulary
    n_fitted_people: int
    later: tuple[Vocabulary, ...] = ()  # in batches, each less than half as large as the one before
    merges: Array = field(default_factory=_no_pairs)  # people, ascending, over the people whom they were merged into
    gone: tuple[int, ...] = ()  # people whose ids are unknown again, and whose events are yet to be purged

    @cached_property
    def n_people(self) -> int:
        return self.n_fitted_people + sum(map(len, self.later))

    def people(self, ids: list[Any]) -> Array:
        """Return the person of each id, or -1."""
        texts = list(map(spelling, ids))
        people, first = self.fitted.positions(texts).astype(np.int64), self.n_fitted_people
        for batch in self.later:
            found = batch.positions(texts)
            people, first = np.where(found >= 0, found + first, people), first + len(batch)
        return self.resolved(people)

    def resolved(self, people: Array) -> Array:
        """Follow merges, and turn those who are gone into -1."""
        if self.merges.size:
            places = find(self.merges[0], people)
            people = np.where(places >= 0, self.merges[1, places], people)
        return np.where(np.isin(people, self.gone), -1, people) if self.gone else people

    def parts(self, people: Array) -> Rows | None:
        """Return the people who make up each of these, or None if each is only themselves."""
        if not self.merges.size or not (is_part := np.isin(self.merges[1], people)).any():
            return None
        sources, targets = self.merges[:, is_part]
        distinct, places = np.unique(np.append(people, targets), return_inverse=True)
        others = Rows.from_pairs(places[len(people) :], sources, len(distinct)).take(places[: len(people)])
        return Rows(np.arange(len(people) + 1), people.astype(np.int32)).beside(others)

    def id_of(self, person: int) -> Id:
        if person < self.n_fitted_people:
            return self.fitted.ids[person]
        person -= self.n_fitted_people
        for batch in self.later:
            if person < len(batch):
                break
            person -= len(batch)
        return batch.ids[person]

    @cached_property
    def present(self) -> tuple[Vocabulary, Array]:
        """Every user's id, and their person."""
        people = np.append(np.arange(len(self.fitted)), np.arange(self.n_fitted_people, self.n_people))
        if not (self.later or self.merges.size or self.gone):
            return self.fitted, people
        ids = Vocabulary(self.fitted.ids + tuple(each for batch in self.later for each in batch.ids))
        kept = np.flatnonzero(self.resolved(people) == people)
        return ids.take(kept), people[kept]

    def with_ids(self, ids: Vocabulary) -> tuple[Self, Array]:
        """Add those that are new, and return the person of each."""
        people = self.people(list(ids.ids))
        if not len(new := np.flatnonzero(people < 0)):
            return self, people
        people[new] = self.n_people + np.arange(len(new))
        later = [*self.later, Vocabulary(tuple(ids.ids[at] for at in new.tolist()))]
        while len(later) > 1 and len(later[-2]) <= 2 * len(later[-1]):
            later[-2:] = [Vocabulary(later[-2].ids + later[-1].ids)]
        return replace(self, later=tuple(later)), people

    def merged(self, source: int, target: int) -> Self:
        merges = np.insert(self.merges, np.searchsorted(self.merges[0], source), [source, target], axis=1)
        merges[1, merges[1] == source] = target
        return replace(self, merges=merges)

    def check(self) -> None:
        for ids in (self.fitted, *self.later):
            ids.check()
        expect(len(self.fitted) <= self.n_fitted_people and not self.gone, "users")
        expect_array(self.merges, "merged users", np.int64, (2, None), below=self.n_people)
