"""Giving some places of a list to items that are too new, or too little shown, to judge."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from thali.engine.candidates import Candidates, Wanted
from thali.events.features.impressions import Impressions
from thali.events.features.popularity import Popularity
from thali.events.features.requests import Requests
from thali.events.queries.scoring import Scorer
from thali.events.record import EventRecord
from thali.features.content import Content
from thali.numerics.arrays import Array, single
from thali.numerics.lookup import entries_in, values_in
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.selection.lists import pick_among
from thali.selection.options import ListOptions
from thali.selection.variety import NO_VARIETY

_JUDGED = 10  # users, or clicks that an average item would have had from its showings
_DRAWN = 64  # of the pool, for each request
_OLD = 0.05  # how much less an item is worth exploring once it is no longer new
_AFFINITY = 8.0


class Exploration(NamedTuple):
    """Thompson sampling among the unjudged items, weighed by how new each is and how well it suits the person."""

    share: float
    pool: Array
    users: Array  # of each item of the pool
    expected: Array  # clicks, from its showings
    newness: Array
    seed: tuple[int, int]

    @classmethod
    def of(cls, record: EventRecord, share: float, allowed: Array | None, seed: int) -> Self:
        popularity, clock = record.family(Popularity), record.log.clock
        items = np.arange(record.log.n_items) if allowed is None else np.flatnonzero(allowed)
        users, expected = popularity.users(items), record.family(Impressions).expected_clicks(items)
        evidence = np.maximum(users, expected)
        # In a shop where all is well known, the least known tenth can still be explored.
        is_open = evidence <= max(_JUDGED, np.quantile(evidence, 0.1) if len(items) and evidence.min() > _JUDGED else 0)
        items, users, expected = items[is_open], users[is_open], expected[is_open]
        has_begun, (lives,) = popularity.lives.get(items)
        arrived = record.inventory.arrived[items]
        ages = (clock.tick - np.where(arrived >= 0, arrived, lives[:, 1])) / max(clock.ticks_in_period, 1)
        newness = np.where(
            has_begun | (arrived >= 0), 2.0 ** -ages.clip(0, 50) * (bool(clock.period) | (arrived >= 0)), 0.3
        )
        return cls(share, items.astype(np.int32), users, expected, _OLD + newness, (seed, record.log.n_events))

    def within(self, allowed: Array | None) -> "Exploration":
        keep = slice(None) if allowed is None else allowed[self.pool]
        return Exploration(
            self.share, self.pool[keep], self.users[keep], self.expected[keep], self.newness[keep], self.seed
        )

    @staticmethod
    def unexplored(lists: Rows) -> Rows:
        return Rows(lists.starts, lists.indices, np.column_stack([lists.data, np.zeros_like(lists.data)]))

    def mixed_into(self, lists: Rows, requests: Requests, scorer: Scorer, options: ListOptions) -> Rows:
        """Replace the last places of each list, and move the explored items up to places drawn at random."""
        if not len(self.pool) or not len(lists):
            return self.unexplored(lists)
        # A user's list stays the same until something happens, while each stranger gets a draw of their own.
        rngs = [
            generator(*self.seed, person) if person >= 0 else np.random.default_rng()
            for person in requests.person.tolist()
        ]
        places = np.array([int(options.n * self.share + rng.random()) for rng in rngs]).clip(max=options.n)
        offers = self._offers(lists, requests, scorer, options, rngs)
        parts = []
        for at, (rng, count) in enumerate(zip(rngs, places.tolist(), strict=True)):
            usual, offered = (rows.take(np.array([at])) for rows in (lists, offers))
            parts.append(_mixed(usual, offered, count, options, rng))
        return Rows.stacked(parts)

    def _offers(
        self, lists: Rows, requests: Requests, scorer: Scorer, options: ListOptions, rngs: list[np.random.Generator]
    ) -> Rows:
        """Return some of the pool for each request, best draw first, with log probabilities."""
        odds, size = np.log(self.newness / (1 + self.expected)), min(max(_DRAWN, 2 * options.n), len(self.pool))
        seats = np.concatenate([np.argpartition(-odds - rng.gumbel(size=len(odds)), size - 1)[:size] for rng in rngs])
        rows = Rows(np.arange(len(rngs) + 1) * size, self.pool[seats], seats)
        rows = Wanted(0, barred=options.barred).eligible(rows)
        for taken in (lists, requests.items, requests.disliked):
            rows = rows.where(entries_in(taken, rows) < 0)
        scored, seats = scorer.given(requests, rows), rows.data
        draws = [rng.gamma(1 + self.users[seats[slice(*rows.starts[at : at + 2])]]) for at, rng in enumerate(rngs)]
        merits = (
            np.log(np.concatenate(draws) + 1e-9)
            + odds[seats]
            - np.log1p(self.users[seats] * (self.expected[seats] == 0))
        )
        if (content := scorer.engine.family(Content)) is not None:
            merits += _AFFINITY * content.affinities(Candidates.given(requests, rows))
        else:
            merits += scored.data - np.log1p(self.users[seats])
        order = np.lexsort([-merits, rows.owners()])
        return Rows(rows.starts, rows.indices[order], scored.data[order])


def _mixed(usual: Rows, offered: Rows, count: int, options: ListOptions, rng: np.random.Generator) -> Rows:
    """Mix one list. Explored items must fit its quotas, and where too few do, its own last items stay."""
    kept, offers = usual.indices[: options.n - count], offered.indices
    if options.quotas is None:
        items = np.concatenate([kept, offers[:count], usual.indices[len(kept) :]])[: options.n]
    else:
        plain = ListOptions(options.n, quotas=options.quotas)
        items = _within(np.append(kept, offers), replace(plain, n=len(kept) + count))
        items = _within(np.append(items, usual.indices[len(kept) :]), plain)
    is_explored = np.isin(items, offers)
    order = np.argsort(
        np.where(is_explored, rng.uniform(0, max(len(kept), 1), len(items)), np.arange(len(items))), kind="stable"
    )
    chosen = Rows.one(items[order].astype(np.int32))
    values = np.column_stack([values_in(usual.beside(offered), chosen), is_explored[order]])
    return Rows(chosen.starts, chosen.indices, single(values))


def _within(items: Array, options: ListOptions) -> Array:
    ranked = Rows.one(items.astype(np.int32), -np.arange(len(items), dtype=np.float32))
    return pick_among(ranked, options, NO_VARIETY).indices
