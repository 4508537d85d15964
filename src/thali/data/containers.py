"""Baskets, ratings and links as the readers return them: integer arrays beside their vocabularies."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from thali.data.ids import Id, Vocabulary
from thali.errors import Note, counted
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows


@dataclass(frozen=True)
class Reading:
    """How data was read: what was found (layout, columns, counts), and the warnings about it.

    Models are passed round, so it keeps files' names and not their folders.
    """

    facts: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: object, facts: dict[str, str]) -> Self:
        return cls({"file": Path(data).name} | facts if isinstance(data, str | os.PathLike) else facts)

    def noting(self, notes: Iterable[Note], *inputs: object) -> Self:
        """Add the notes on some inputs, any of which may be a path."""
        texts = list(map(str, notes))
        for path in (os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike)):
            texts = [Path(path).name + text[len(path) :] if text.startswith(path) else text for text in texts]
        return replace(self, notes=(*self.notes, *texts))


def compact(vocabulary: Vocabulary, positions: Array) -> tuple[Vocabulary, Array]:
    """Drop the ids that `positions` does not use, and renumber."""
    used = np.zeros(len(vocabulary), bool)
    used[positions] = True
    if used.all():
        return vocabulary, positions.astype(np.int32, copy=False)
    return vocabulary.take(np.flatnonzero(used)), (np.cumsum(used, dtype=np.int32) - 1)[positions]


def _take(column: Any, rows: Array) -> Any:
    return None if column is None else column[rows]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Baskets:
    """Non-empty sets of items. Make one with `thali.read_baskets`."""

    sets: Rows  # item positions, ascending within a basket
    items: Vocabulary
    ids: pl.Series | None = None  # the baskets' own ids, where the data has them
    time: pl.Series | None = None  # one for each basket
    reading: Reading = field(default_factory=Reading)

    def __len__(self) -> int:
        return len(self.sets)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'basket')} of {counted(len(self.items), 'item')}>"

    def to_lists(self) -> list[list[Id]]:
        """Return each basket as a list of item ids."""
        flat = self.items.decode(self.sets.indices).to_list()
        return [flat[first:last] for first, last in pairwise(self.sets.starts.tolist())]

    def _subset(self, rows: Array) -> "Baskets":
        """Keep the given baskets, and only the items that they hold."""
        sets = self.sets.take(rows)
        items, indices = compact(self.items, sets.indices)
        return Baskets(
            sets=Rows(sets.starts, indices), items=items, ids=_take(self.ids, rows), time=_take(self.time, rows)
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ratings:
    """At most one rating for each user and item. Make one with `thali.read_ratings`."""

    user: Array  # int32 positions, sorted by user and then item
    item: Array  # int32 positions
    rating: Array  # float64, finite
    users: Vocabulary
    items: Vocabulary
    time: pl.Series | None = None
    reading: Reading = field(default_factory=Reading)

    def __len__(self) -> int:
        return len(self.rating)

    def __repr__(self) -> str:
        users, items = counted(len(self.users), "user"), counted(len(self.items), "item")
        return f"<{counted(len(self), 'rating')} by {users} of {items}>"

    def to_frame(self) -> pl.DataFrame:
        """Return the columns user, item, rating and, if the data has it, time."""
        columns = {"user": self.users.decode(self.user), "item": self.items.decode(self.item), "rating": self.rating}
        return pl.DataFrame(columns if self.time is None else {**columns, "time": self.time})

    def _subset(self, rows: Array) -> "Ratings":
        """Keep the given rows, which must ascend, and only their users and items."""
        users, user = compact(self.users, self.user[rows])
        items, item = compact(self.items, self.item[rows])
        return Ratings(
            user=user, item=item, rating=self.rating[rows], users=users, items=items, time=_take(self.time, rows)
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Links:
    """Distinct cells of a graph, without self-loops. Make one with `thali.read_links`.

    Nodes share one numbering. In a bipartite graph `nodes` is the source side and `targets` the other, numbered
    after it. An undirected cell is held once, with source < target. Some nodes may have no cell.
    """

    source: Array  # int32, sorted by relation, source and target
    target: Array  # int32
    nodes: Vocabulary
    targets: Vocabulary | None = None
    directed: bool = False  # never for a bipartite graph
    relation: Array | None = None  # int32 positions in `relations`
    relations: Vocabulary | None = None
    # int8: 1 a link, -1 a known non-link, 0 unknown. With values, a cell that is not listed is unknown too.
    value: Array | None = None
    time: pl.Series | None = None
    reading: Reading = field(default_factory=Reading)

    def __len__(self) -> int:
        return len(self.source)

    def __repr__(self) -> str:
        links = len(self) if self.value is None else int((self.value > 0).sum())
        return f"<{counted(links, 'link')} among {counted(self.n_nodes, 'node')}>"

    @property
    def bipartite(self) -> bool:
        return self.targets is not None

    @property
    def n_nodes(self) -> int:
        return len(self.nodes) + len(self.targets or ())

    def to_frame(self) -> pl.DataFrame:
        """Return the columns source, target and, if the data has them, relation, value (1, 0 or null) and time."""
        columns = {"source": self.nodes.decode(self.source)}
        if self.targets is None:
            columns["target"] = self.nodes.decode(self.target)
        else:
            columns["target"] = self.targets.decode(self.target - len(self.nodes))
        if self.relations is not None and self.relation is not None:
            columns["relation"] = self.relations.decode(self.relation)
        if self.value is not None:
            columns["value"] = pl.Series([0, None, 1], dtype=pl.Int8).gather(self.value + 1)
        return pl.DataFrame(columns if self.time is None else {**columns, "time": self.time})

    def _subset(self, rows: Array) -> "Links":
        """Keep the given cells, which must ascend. Every node stays, in its place."""
        columns = {name: _take(getattr(self, name), rows) for name in ("source", "target", "relation", "value", "time")}
        return replace(self, **columns, reading=Reading())
