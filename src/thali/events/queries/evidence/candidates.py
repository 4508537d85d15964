"""From questions to candidates, and from those to the columns that the ranker reads."""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from thali.events.queries.evidence import _own
from thali.events.queries.evidence._match import match_vectors
from thali.events.queries.evidence._own import Own
from thali.events.queries.evidence._select import BINS
from thali.events.queries.evidence._shortlist import MIX, ONLY, POPULAR_SHARE, Found, Wanted, shortlist
from thali.events.queries.evidence._votes import LIKE_PEOPLE, MOST_SOURCES, TAKERS_READ, VOTES, Ballot
from thali.events.record.columns import COLUMNS, OWN_COLUMNS, PERSON_COLUMNS, PLACES
from thali.events.record.evidence import Embedding, Snapshot
from thali.events.record.history import History
from thali.numerics.arrays import Array, aligned_zeros, single
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES

DEPTH, OWN_DEPTH = 200, 100
_TASTES, _ORDERS = [_own.ALL, _own.RECENT, _own.SHORT, _own.GOAL, _own.OTHER], [_own.LAST, _own.SHORT, _own.LONG]
_kept = threading.local()


class Questions(NamedTuple):
    """What does each of these people take next? Question q knows the events `first[q]:stop[q]` of `history`."""

    history: History
    first: Array
    stop: Array
    person: Array  # in the evidence's history, so that nobody is their own neighbour; -1 for someone else
    now: Array
    carts: Rows

    @classmethod
    def about(cls, history: History, people: Array, now: float) -> "Questions":
        """Ask about histories as they stand at a time. Person -1 has none."""
        first = np.where(people >= 0, history.starts[people], 0)
        stop = np.where(people >= 0, history.starts[people + 1], 0)
        if len(history.time) and (history.time[stop[stop > first] - 1] > now).any():
            stop = np.where(people >= 0, history.stops_at(people.clip(0), np.full(len(people), now)), 0)
        return cls(history, first, stop, people.astype(np.int64), np.full(len(people), now), Rows.empty(len(people)))

    def take(self, chosen: Array) -> "Questions":
        return Questions(self.history, *(column[chosen] for column in self[1:5]), self.carts.take(chosen))  # type: ignore[call-arg, arg-type]


@dataclass(frozen=True, eq=False)
class Candidates:
    """Some items for each question, with all their evidence but the embeddings', which `columns` adds."""

    evidence: Snapshot
    carts: Rows
    own: Own
    found: Found

    @classmethod
    def of(
        cls,
        evidence: Snapshot,
        questions: Questions,
        *,
        depths: tuple[int, int] = (DEPTH, OWN_DEPTH),
        repeats: int = MIX,
        allowed: Array | None = None,
        barred: Rows | None = None,
        given: Rows | None = None,
    ) -> Self:
        """Shortlist up to `depths` new and own items, of those that the mask allows, and add the `given` ones."""
        count, activity, tables, clock = len(questions.first), evidence.activity, evidence.tables, evidence.clock
        own = _read_histories(evidence, questions)
        barred, given = barred or Rows.empty(count), given or Rows.empty(count)
        most_popular = (
            activity.most_popular if allowed is None else activity.most_popular[allowed[activity.most_popular]]
        )
        depth, own_depth = (min(each, len(most_popular)) for each in depths)
        depth *= repeats != ONLY
        wanted = Wanted(
            depth, own_depth, repeats, np.zeros(0, bool) if allowed is None else allowed, most_popular,
            barred.starts, barred.indices, given.starts, given.indices,
        )  # fmt: skip
        room = count * (depth + depth // POPULAR_SHARE) + min(count * own_depth, len(own.items)) + len(given.indices)
        found = Found(
            np.zeros(count + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.float32),
            np.empty(room, np.int32), np.empty((room, VOTES), np.float32), np.empty((count, VOTES), np.float32),
        )  # fmt: skip
        takers = activity.takers.starts, activity.takers.indices, activity.takers.data
        crowd = evidence.history, takers, activity.rarity, clock.ordered, clock.own_period, float(clock.now)
        neighbours, carts = (tables.by_people, tables.by_order, tables.by_basket), questions.carts
        picked = carts.starts, carts.indices
        shortlist(neighbours, crowd, activity.popularity, questions.person, own, picked, wanted, _room(evidence), found)
        return cls(evidence, carts, own, _with_rows(found, found.starts, slice(found.starts[-1])))

    @property
    def rows(self) -> Rows:
        return Rows(self.found.starts, self.found.items)

    def where(self, keep: Array) -> Self:
        return type(self)(
            self.evidence, self.carts, self.own, _with_rows(self.found, self.rows.where(keep).starts, keep)
        )

    def had(self) -> Array:
        """Mark the rows whose person has had the item, as an event of the goal's kind."""
        return np.append(self.own.columns[:, _own.COUNT] > 0, False)[self.found.entries]

    def columns(self) -> Array:
        """Return a row of COLUMNS for each candidate."""
        evidence, own, found, sizes = self.evidence, self.own, self.found, self.rows.sizes
        out = np.zeros((len(found.items), len(COLUMNS)), np.float32)
        mine = np.flatnonzero(found.entries >= 0)
        out[mine, PLACES["own"]] = own.columns[found.entries[mine]]
        out[:, PLACES["person"]] = own.person.repeat(sizes, axis=0)
        out[:, PLACES["item"]] = evidence.activity.columns[found.items]
        out[:, PLACES["votes"]] = found.votes
        out[:, PLACES["peak"]] = found.peaks.repeat(sizes, axis=0)

        def match(embedding: Embedding, rows: Rows, weights: Array, first: str) -> None:
            vectors, _, scales, sources = embedding
            if vectors.size and len(rows.indices):
                match_vectors(
                    vectors, sources if len(sources) else vectors, scales, rows.starts, rows.indices, single(weights),
                    found.starts, found.items, COLUMNS.index(f"match: {first} 0"), out,
                    np.empty((weights.shape[1], vectors.shape[1]), np.float32),
                )  # fmt: skip

        histories = Rows(own.starts, own.items)
        match(evidence.tables.taste, histories, own.profiles[:, _TASTES[:3]], "taste all")
        if evidence.has_kinds:
            match(evidence.tables.taste, histories, own.profiles[:, _TASTES[3:]], "taste goal")
        match(evidence.tables.order, histories, own.profiles[:, _ORDERS], "order last")
        match(evidence.tables.basket, self.carts, np.ones((len(self.carts.indices), 1)), "basket")
        return out


def _room(evidence: Snapshot) -> tuple[Any, ...]:
    """Return this thread's working memory for `shortlist`, which leaves it clean: making it would slow a lone list."""
    if getattr(_kept, "sizes", None) != (sizes := (evidence.n_items, evidence.history.n_people)):
        _kept.room, _kept.sizes = _new_room(*sizes), sizes
    return _kept.room


def _new_room(n_items: int, n_people: int) -> tuple[Any, ...]:
    rows, seats = n_items + 2, 2 * TAKERS_READ
    ballot = Ballot(np.zeros(rows, np.uint32), np.empty(rows, np.uint32), aligned_zeros((rows, VOTES)))
    crowd = (
        np.zeros(n_people, np.uint16), np.empty(seats, np.int32), np.empty(seats, np.int32),
        np.empty(seats, np.float32), np.zeros(BINS, np.int32), np.empty(rows + LIKE_PEOPLE, np.int32),
    )  # fmt: skip
    return (
        ballot,
        crowd,
        np.empty((MOST_SOURCES, 3, LANES), np.float32),
        np.empty(rows, np.float32),
        np.zeros(rows, bool),
    )


def _read_histories(evidence: Snapshot, questions: Questions) -> Own:
    count, clock = len(questions.first), evidence.clock
    most = int(np.minimum(questions.stop - questions.first, evidence.n_items).sum())
    own = Own(
        np.zeros(count + 1, np.int64), np.empty(most, np.int32), np.empty((most, len(OWN_COLUMNS)), np.float32),
        np.empty((most, _own.PROFILES), np.float32), np.zeros((count, len(PERSON_COLUMNS)), np.float32),
    )  # fmt: skip
    room = np.zeros(evidence.n_items, np.int32), *np.empty((2, LANES), np.float32)
    _own.read_histories(
        questions.history, questions.first, questions.stop, questions.now, (clock.ordered, clock.own_period),
        evidence.activity.log_popularity, own, room,
    )  # fmt: skip
    own.person[:, PERSON_COLUMNS.index("cart")] = questions.carts.sizes
    used = slice(own.starts[-1])
    return own._replace(items=own.items[used], columns=own.columns[used], profiles=own.profiles[used])


def _with_rows(found: Found, starts: Array, rows: Array | slice) -> Found:
    return Found(starts, found.items[rows], found.claims[rows], found.entries[rows], found.votes[rows], found.peaks)
