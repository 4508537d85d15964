"""Item-kNN and user-kNN scores, from the fit's co-occurrences: the main source of candidates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family, Reason
from thali.events.features import _history
from thali.events.features._knn import KNN_COLUMNS, MOST_SOURCES, SIMILAR_USERS, USERS_READ, WIDTH, Accumulator
from thali.events.features._retrieval import Asked, Found, find_by_knn, list_users
from thali.events.features._select import BINS
from thali.events.features.requests import Requests
from thali.events.log.history import History
from thali.events.log.log import EventLog
from thali.numerics.arrays import Array, expect, expect_array, single, starts_of
from thali.numerics.quantized import QuantizedRows
from thali.numerics.rows import Ragged, Rows
from thali.numerics.scratch import scratch
from thali.numerics.simd import LANES

DEPTH, OWN_DEPTH = 200, 100
_SPARE = 3  # candidates for each place of a deep list
_MOST_USERS = 400  # kept for an item
_MOST_REASONS = 3
PHRASES = {"order": "It often follows {}", "basket": "It often goes with {}", "users": "People who take {} take it too"}


class Neighbours(NamedTuple):
    """Each of the fit's items' strongest partners, with a few weights for each pair."""

    by_users: QuantizedRows  # had by the same people: the similarity, and what the embedding leaves of it
    by_order: QuantizedRows  # in the next step, in the next few, and in the few before
    by_basket: QuantizedRows  # in one step, as for the first


@dataclass(frozen=True, eq=False)
class Cooccurrence(Family[Requests]):
    name: ClassVar[str] = "co-occurrence"

    neighbours: Neighbours
    users: Rows  # each item's latest people
    places: Array  # int32: where that event stands among their interests; empty if their times say what is recent
    counts: Array  # float32: how many people had each item
    popularity: Array  # float32, above 0 and at most 1, as the fit left it, and lastly that of any other item
    has_repeats: bool

    @classmethod
    def fit(cls, neighbours: Neighbours, log: EventLog, counts: Array, popularity: Array, has_repeats: bool) -> Self:
        interests = log.interests
        people = np.flatnonzero(interests.items.sizes)
        if len(interests.time):
            people = people[np.argsort(-interests.time[interests.starts[people + 1] - 1], kind="stable")]
        most = np.minimum(np.bincount(interests.item, minlength=len(counts)), counts)
        starts = starts_of(most.clip(max=_MOST_USERS).astype(np.int64))
        users = Ragged(starts, np.full(starts[-1], -1, np.int32), np.empty(starts[-1], np.int32))
        list_users(
            interests.starts, interests.item, people, users, starts[:-1].copy(), np.full(len(counts), -1, np.int32)
        )
        popularity = np.append(popularity, 0) + 1e-3 * popularity.mean() + 1e-20
        found = Rows(*users).where(users.indices >= 0)
        places = found.data[:0].copy() if log.clock.own_period else found.data
        return cls(
            neighbours,
            Rows(found.starts, found.indices),
            places,
            single(counts),
            single(popularity / popularity.max()),
            has_repeats,
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return (*KNN_COLUMNS, *(f"peak of {column}" for column in KNN_COLUMNS))

    def values(self, candidates: Candidates[Requests]) -> Array:
        return self._found(candidates, Wanted(0), 0, 0).values

    def retrieve(self, candidates: Candidates[Requests], wanted: Wanted) -> Candidates[Requests]:
        """It comes last among the sources, so that one pass gives every candidate's scores."""
        own_depth = max(OWN_DEPTH, _SPARE * wanted.depth) if self.has_repeats else wanted.depth
        found = self._found(candidates, wanted, max(DEPTH, _SPARE * wanted.depth), own_depth)
        return Candidates(candidates.requests, Rows(*found[:3]), {self.name: found.values})

    def neutral(self, row: Array) -> Array:
        return row * (np.arange(len(row)) >= WIDTH)

    def reasons(self, candidate: Candidates[Requests], row: Array) -> Iterator[Reason]:
        own, (item,) = candidate.requests.items, candidate.items
        last, short, long, recent = own.data[:, [_history.LAST, _history.SHORT, _history.LONG, _history.RECENT]].T
        by_users, by_order, by_basket = (_weights(table, own.indices, item) for table in self.neighbours)
        sources = {
            "order": (by_order[:, :2].sum(axis=1) * (last + short + long), row[:8].max()),
            "basket": (by_basket[:, 0] * long, row[12]),
            "users": (by_users[:, 0] * (1 + recent), row[8:12].max()),
        }
        found = [
            reason for kind, (knn, size) in sources.items() for reason in shared(PHRASES[kind], own.indices, knn, size)
        ]
        yield from found or [Reason("People like you take it", -1, float(row[14]))]

    def check(self, n_items: int) -> None:
        count = len(self.counts)
        for table, width in zip(self.neighbours, (2, 3, 2), strict=True):
            table.check("items' neighbours", count, n_items, width)
        expect_array(self.counts, "items' users", np.float32, (count,))
        expect_array(self.popularity, "items' popularity", np.float32, (count + 1,))
        expect(self.users.sizes.max(initial=0) <= _MOST_USERS, "items' users")

    def check_against(self, interests: History) -> None:
        self.users.check("items' users", len(self.counts), interests.n_people)
        if len(self.places):
            expect_array(self.places, "items' users", np.int32, self.users.indices.shape)
            expect(
                ((self.places >= 0) & (self.places < interests.items.sizes[self.users.indices])).all(), "items' users"
            )

    def _found(self, candidates: Candidates[Requests], wanted: Wanted, depth: int, own_depth: int) -> Found:
        requests, given = candidates.requests, candidates.rows
        log, own, count, barred = requests.log, requests.own, len(requests), wanted.barred or Rows.empty(len(requests))
        depth, own_depth = min(depth, log.n_items), min(own_depth, log.n_items)
        asked = Asked(
            requests.person.astype(np.int64, copy=False),
            requests.carts.starts,
            requests.carts.indices.astype(np.int32, copy=False),
            depth,
            own_depth,
            np.zeros(0, bool) if wanted.allowed is None else wanted.allowed,
            barred.starts,
            barred.indices.astype(np.int32, copy=False),
            given.starts,
            given.indices,
            given.data,
        )
        most = count * depth + min(count * own_depth, len(own.items)) + len(given.indices)
        found = Found(
            np.zeros(count + 1, np.int64),
            np.empty(most, np.int32),
            np.empty(most, np.float32),
            np.empty((most, 2 * WIDTH), np.float32),
        )
        interests, clock = log.interests, log.clock
        events = interests.starts, interests.item, interests.time, interests.strength
        users = Ragged(self.users.starts, self.users.indices, self.places)
        crowd = events, users, self._rarity, clock.ordered, clock.own_period, float(clock.now)
        find_by_knn(
            tuple(self.neighbours), crowd, self.popularity, own, asked, _buffers(log.n_items, interests.n_people), found
        )
        return Found(found.starts, *(column[: found.starts[-1]] for column in found[1:]))

    @cached_property
    def _rarity(self) -> Array:
        """How much it says about two people that they both had an item."""
        return (self.counts + 5) ** np.float32(-0.5)


def shared(phrase: str, sources: Array, scores: Array, size: float) -> Iterator[Reason]:
    """Divide a score among the few sources that add most."""
    best = np.argsort(-scores, kind="stable")[: min(_MOST_REASONS, np.count_nonzero(scores > 0))]
    for source, part in zip(sources[best].tolist(), (scores[best] / scores[best].sum()).tolist(), strict=True):
        yield Reason(phrase, source, float(size) * part)


def _weights(table: QuantizedRows, sources: Array, item: int) -> Array:
    """Return the weights with which each source adds to the item's score."""
    known, weights = np.flatnonzero(sources < len(table.starts) - 1), np.zeros((len(sources), table.codes.shape[1]))
    rows = table.floats(sources[known])
    weights[known[rows.owners()[rows.indices == item]]] = rows.data[rows.indices == item]
    return weights


def _buffers(n_items: int, n_people: int) -> tuple[Any, ...]:
    """The kernel leaves zeros wherever it needs them."""
    rows, seats = n_items + 3, 2 * USERS_READ
    knn = scratch("knn scores", rows * WIDTH, np.float32)[: rows * WIDTH].reshape(rows, WIDTH)
    sums = Accumulator(scratch("knn slots", rows, np.uint32), scratch("knn items", rows, np.uint32), knn)
    crowd = (
        scratch("seats", n_people, np.uint16),
        *(scratch(name, seats, np.int32) for name in ("seated people", "anchors")),
        scratch("similarities", seats, np.float32),
        scratch("bins", BINS, np.int32),
        scratch("kept", rows + SIMILAR_USERS, np.int32),
    )
    shares, peaks = np.empty((MOST_SOURCES, 3, LANES), np.float32), np.empty(WIDTH, np.float32)
    return sums, crowd, shares, scratch("scores", rows, np.float32), scratch("places", rows, np.int32), peaks
