"""How some data was read, kept so that later data can be read in the same way."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import polars as pl

from thali.data.ids import Id, Vocabulary, spelling
from thali.data.tables.databases import is_url
from thali.data.tables.roles import Role, Roles
from thali.errors import InputError, Note, option, shown, stored

Choice: TypeAlias = str | bool | int | tuple[str | int, ...]


@dataclass(frozen=True)
class Reading:
    """How data was read: what was found (layout, columns, counts), and the warnings about it.

    Models are passed round, so it keeps counts and files' names, but no rows, folders or URLs.
    """

    facts: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    choices: tuple[tuple[str, Choice], ...] = ()  # every option and guess: each role's column, the order of dates, ...
    ignored: tuple[str, ...] = ()  # items that neither an item table nor an update may bring back

    @classmethod
    def of(cls, data: Any, facts: dict[str, str], choices: Mapping[str, Choice]) -> Self:
        is_file = isinstance(data, str | os.PathLike) and not is_url(data)
        return cls({"file": Path(data).name} | facts if is_file else facts, choices=tuple(choices.items()))

    @cached_property
    def chosen(self) -> dict[str, Any]:
        return dict(self.choices)

    @property
    def context(self) -> tuple[str, ...]:
        """The columns that describe a visit."""
        return self.chosen.get("context", ())

    def finding(self, size: str, time: pl.Series | None) -> Self:
        """Add how much was read and, if the times are dates, the last date."""
        last: Any = None if time is None else time.max()
        dated = {"last date": last.isoformat()[:10]} if isinstance(last, date) else {}
        return replace(self, facts=self.facts | {"read": size} | dated)

    def ignoring(self, ignore: list[Id], found: Vocabulary) -> Self:
        """Add what a caller asked to ignore, and the ids that were found for it."""
        texts = map(spelling, [*self.ignored, *ignore, *found])
        return replace(self, ignored=tuple(dict.fromkeys(texts)))

    def noting(self, notes: Iterable[Note], *inputs: object) -> Self:
        """Add the notes on some inputs, any of which may be a path."""
        texts = list(map(stored, notes))
        for path in (os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike)):
            texts = [Path(path).name + text[len(path) :] if text.startswith(path) else text for text in texts]
        return replace(self, notes=(*self.notes, *texts))


@dataclass(frozen=True)
class Like:
    """What later data follows: an earlier reading, and the ids that came of it.

    A day's data is too little to judge columns by, so nothing that the earlier reading settled is judged again.
    """

    reading: Reading
    ids: Mapping[str, Vocabulary] = field(default_factory=dict)  # by role

    @classmethod
    def of(cls, earlier: Any) -> "Like | None":
        """Follow a fitted model, or a reader's result."""
        if earlier is None or isinstance(earlier, Like):
            return earlier
        if not hasattr(earlier, "_like"):
            raise InputError(f"{option('like')} takes a model or a reader's result, but got {shown(earlier)}.")
        return earlier._like()

    @classmethod
    def with_sides(cls, reading: Reading, *sides: Vocabulary) -> Self:
        """`sides` are users and items, sources and targets, or only the items or nodes."""
        ids = {"item": sides[-1], "source": sides[0], "target": sides[-1]}
        return cls(reading, ids | {"user" if len(sides) > 1 else "node": sides[0]})

    def get(self, choice: str) -> Any:
        return self.reading.chosen.get(choice)

    @property
    def was_file(self) -> bool:
        return "file" in self.reading.facts

    def knows(self, text: str) -> bool:
        return any(ids.positions([text])[0] >= 0 for ids in self.ids.values())


def following(like: Like | None, roles: Roles) -> dict[str, Role]:
    """Give the roles that the caller left open the columns that they had in the earlier data, its context included."""
    if like is None:
        return dict(roles)
    context = {f"context {at}": Role(None, (), earlier=(name,)) for at, name in enumerate(like.reading.context, 1)}
    followed = {name: role.following(like.get(name)) for name, role in roles.items()}
    return followed | (context if "context 1" not in roles else {})
