"""Baskets, ratings, links and events as the readers return them: integer arrays beside their vocabularies."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

from thali.data.ids import Id, Vocabulary, compact
from thali.data.reading import Like, Reading
from thali.errors import counted
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import run_starts
from thali.numerics.rows import Rows

Context: TypeAlias = dict[str, tuple[Vocabulary, Array]]  # each column's values, and int32 positions or -1 by row


def _take(column: Any, rows: Array) -> Any:
    return None if column is None else column[rows]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Baskets:
    """Non-empty sets of items. Make one with `thali.read_baskets`."""

    sets: Rows  # item positions, ascending within a basket
    items: Vocabulary
    ids: pl.Series | None = None  # the baskets' own ids, where the data has them
    time: pl.Series | None = None  # one for each basket: its earliest
    entry_time: pl.Series | None = None  # when each of `sets.indices` joined its basket, if any joined later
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
        kept = Baskets(
            sets=Rows(sets.starts, indices), items=items, ids=_take(self.ids, rows), time=_take(self.time, rows)
        )
        if self.entry_time is None:
            return kept
        entries = np.arange(len(indices)) + np.repeat(self.sets.starts[rows] - sets.starts[:-1], sets.sizes)
        return replace(kept, entry_time=self.entry_time[entries])

    def _like(self) -> Like:
        return Like.with_sides(self.reading, self.items)

    def _with_entries(self, keep: Array) -> "Baskets":
        """Keep the marked entries of `sets.indices`, and only the baskets and items that they belong to."""
        sizes = np.bincount(self.sets.owners()[keep], minlength=len(self))
        sets = Rows(starts_of(sizes), self.sets.indices[keep])
        thinned = replace(self, sets=sets, entry_time=_take(self.entry_time, np.flatnonzero(keep)))
        return thinned._subset(np.flatnonzero(sizes))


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

    def _like(self) -> Like:
        return Like.with_sides(self.reading, self.users, self.items)

    def _subset(self, rows: Array) -> "Ratings":
        """Keep the given rows, which must ascend, and only their users and items."""
        users, user = compact(self.users, self.user[rows])
        items, item = compact(self.items, self.item[rows])
        return Ratings(
            user=user, item=item, rating=self.rating[rows], users=users, items=items, time=_take(self.time, rows)
        )


@dataclass(frozen=True, eq=False, repr=False)
class Contacts:
    """Every dated row behind a graph's merged links, sorted by link and then by time."""

    link: Array  # int32 positions of the cells of `Links`
    time: pl.Series  # with no nulls
    is_reversed: Array  # the row ran from the cell's target to its source, as it may in an undirected graph

    def of(self, rows: Array, n_links: int) -> "Contacts":
        """Keep the contacts of the given cells, which must ascend, and renumber those."""
        renumbered = np.full(n_links, -1, np.int32)
        renumbered[rows] = np.arange(len(rows))
        link = renumbered[self.link]
        kept = np.flatnonzero(link >= 0)
        return Contacts(link[kept], self.time[kept], self.is_reversed[kept])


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
    time: pl.Series | None = None  # of each cell's first mention
    contacts: Contacts | None = None  # where the data has times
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

    def _like(self) -> Like:
        reading = replace(self.reading, facts={"graph": self._kind})
        return Like.with_sides(reading, self.nodes, *([] if self.targets is None else [self.targets]))

    @property
    def _kind(self) -> str:
        return "bipartite" if self.bipartite else "directed" if self.directed else "undirected"

    def _subset(self, rows: Array) -> "Links":
        """Keep the given cells, which must ascend. Every node stays, in its place."""
        columns = {name: _take(getattr(self, name), rows) for name in ("source", "target", "relation", "value", "time")}
        contacts = None if self.contacts is None else self.contacts.of(rows, len(self))
        return replace(self, **columns, contacts=contacts, reading=Reading({"graph": self._kind}))

    def _before(self, moment: Any) -> "Links":
        """Forget the contacts at or after a moment. Every cell stays."""
        if (contacts := self.contacts) is None:
            return self
        kept = (contacts.time < moment).arg_true().to_numpy()
        return replace(self, contacts=Contacts(contacts.link[kept], contacts.time[kept], contacts.is_reversed[kept]))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Events:
    """A log of who did what, repeats included. Make one with `thali.read_events`.

    Rows are sorted by user (guests first), then by time and position, with a basket's rows side by side at its
    earliest moment. No column has missing values, except where -1 is given a meaning.
    """

    user: Array  # int32 positions; -1 for a guest, whose rows all have a basket
    item: Array  # int32 positions
    users: Vocabulary
    items: Vocabulary
    time: pl.Series | None = None  # dates, datetimes or numbers
    position: Array | None = None  # float64; comparable only within a user
    basket: Array | None = None  # int32 positions in `baskets`, or -1. Two users may number their baskets alike.
    baskets: pl.Series | None = None  # the baskets' own ids
    event: Array | None = None  # int32 positions in `kinds`
    kinds: Vocabulary | None = None
    weight: Array | None = None  # float64, above 0
    id: Array | None = None  # uint64, or 0: a lasting hash of the event's id, with the row's user, item and kind
    context: Context = field(default_factory=dict)
    # What may undo earlier data's purchases: returns that matched none here, with the amount returned as their weight,
    # and rows that were cancelled or wholly returned, which undo only the very same purchase. Returns that
    # did match are among those too, with a weight of 0.
    returns: "Events | None" = None
    cancelled: "Events | None" = None
    reading: Reading = field(default_factory=Reading)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"context": {}} | state)  # a field with no plain default, which older pickles lack

    def __len__(self) -> int:
        return len(self.item)

    def __repr__(self) -> str:
        users, items = counted(len(self.users), "user"), counted(len(self.items), "item")
        guests = counted(int((self.user < 0).sum()), "event")
        by_guests = f", with {guests} by guests" if (self.user[:1] < 0).any() else ""
        return f"<{counted(len(self), 'event')} by {users} on {items}{by_guests}>"

    def to_frame(self) -> pl.DataFrame:
        """Return the columns user (null for a guest), item and, if the data has them, the optional ones."""
        columns: dict[str, Any] = {
            "user": _or_null(self.users.decode(np.arange(len(self.users))), self.user),
            "item": self.items.decode(self.item),
            "time": self.time,
            "position": None if self.position is None else _whole(self.position),
            "basket": None if self.baskets is None or self.basket is None else _or_null(self.baskets, self.basket),
            "event": None if self.kinds is None or self.event is None else self.kinds.decode(self.event),
            "weight": self.weight,
            "event_hash": self.id,
        }
        for name, (values, positions) in self.context.items():
            columns[name] = _or_null(values.decode(np.arange(len(values))), positions)
        return pl.DataFrame({name: column for name, column in columns.items() if column is not None})

    def _like(self) -> Like:
        return Like.with_sides(self.reading, self.users, self.items)

    def _steps(self) -> Array:
        """Return where each run of rows that happened together starts, and where the last one ends.

        A step is a user's rows with one basket or, failing that, one time and position. With none of the three, it is
        all their rows.
        """
        first = np.zeros(len(self), bool)
        for moments in (None if self.time is None else self.time.to_physical().to_numpy(), self.position):
            if moments is not None:
                first |= run_starts(moments)
        if self.basket is not None:
            first = (first & (self.basket < 0)) | run_starts(self.basket)
        return np.append(np.flatnonzero(first | run_starts(self.user)), len(self))

    def _subset(self, rows: Array) -> "Events":
        """Keep the given rows, which must ascend, and only their users, items and kinds."""
        users, user = compact(self.users, self.user[rows])
        items, item = compact(self.items, self.item[rows])
        kinds, event = (None, None) if self.kinds is None else compact(self.kinds, _take(self.event, rows))
        columns = {name: _take(getattr(self, name), rows) for name in ("time", "position", "basket", "weight", "id")}
        columns["context"] = {name: compact(values, at[rows]) for name, (values, at) in self.context.items()}
        return Events(
            user=user, item=item, users=users, items=items, baskets=self.baskets, event=event, kinds=kinds, **columns
        )


Container = TypeVar("Container", Baskets, Ratings, Links, Events)


def times_of(data: Baskets | Ratings | Links | Events) -> pl.Series | None:
    """Return the times of all the rows that some data was read from."""
    if isinstance(data, Baskets) and data.entry_time is not None:
        return data.entry_time
    return data.contacts.time if isinstance(data, Links) and data.contacts is not None else data.time


def as_part_of(whole: Container, part: Container) -> Container:
    """Give a part of some data the whole's file, columns and notes, with its own size and last date."""
    facts = {name: fact for name, fact in whole.reading.facts.items() if name not in ("last date", "scale")}
    return replace(part, reading=replace(whole.reading, facts=facts).finding(repr(part)[1:-1], times_of(part)))


def _or_null(ids: pl.Series, positions: Array) -> pl.Series:
    return ids.extend_constant(None, 1).gather(np.where(positions < 0, len(ids), positions))


def _whole(numbers: Array) -> Array:
    return numbers.astype(np.int64) if ((numbers == np.floor(numbers)) & (abs(numbers) < 2**63)).all() else numbers
