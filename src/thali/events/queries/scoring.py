"""Scoring requests: by the ranker or, for someone of whom no event is known, by the trends of their group."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family
from thali.engine.pipeline import Engine
from thali.events.features.context import Context
from thali.events.features.history import OwnHistory
from thali.events.features.impressions import Impressions
from thali.events.features.popularity import USERS, WHOLE, Mixture, Popularity
from thali.events.features.requests import Requests
from thali.events.features.season import in_season
from thali.events.log.history import UNSEEN
from thali.events.record import NEXT, EventRecord
from thali.features.content import Content
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows

_FEW_USERS, _MOST_STAND_INS = 3, 10


@dataclass(frozen=True, eq=False)
class Trends(Engine[Requests]):
    """A ranker that never saw a craze would not believe in one, so this has a mixture of counts in its place."""

    mixture: Mixture

    def log_odds(self, candidates: Candidates[Requests], head: int = NEXT) -> Array:
        popularity, context = self.family(Popularity), self.family(Context)
        assert popularity is not None
        shares = popularity.shares(candidates.items)
        trends = np.einsum("ijk,jk->i", shares, self.mixture.weights)
        if context is not None:
            trends = context.mixed_into(candidates, trends, shares[:, USERS, WHOLE], self.mixture.steadiness)
        log_odds = np.log(np.expm1((trends * np.float32(self.mixture.step_size)).clip(1e-9, 10)))
        for family in self.families:
            log_odds = family.adjusted(candidates, log_odds)
        return log_odds


class Scorer(NamedTuple):
    engine: Engine[Requests]
    for_strangers: Engine[Requests]

    @classmethod
    def of(cls, record: EventRecord, at: float | None = None) -> Self:
        if at is not None:
            record = record.with_family(in_season(record.family(Popularity), record.log, at))
        engine, mixture = record.engine, record.learned.mixture
        if mixture is None:
            return cls(engine, engine)
        kinds = (OwnHistory, Popularity, Impressions, Context)
        families: tuple[Family[Requests], ...] = tuple(each for each in engine.families if isinstance(each, kinds))
        return cls(engine, Trends(families, engine.ranker, mixture))

    def retrieved(self, requests: Requests, wanted: Wanted) -> Rows:
        """Return each request's candidates, with log probabilities."""
        parts, order = [], []
        for engine, some in self._split(requests):
            barred = None if wanted.barred is None else wanted.barred.take(some)
            parts.append(engine.scored(requests.take(some), Wanted(wanted.depth, wanted.allowed, barred)))
            order.append(some)
        return _in_order(parts, order)

    def given(self, requests: Requests, items: Rows, head: int = NEXT) -> Rows:
        """Return these items of each request, with log probabilities."""
        split = self._split(requests) if head == NEXT else [(self.engine, np.arange(len(requests)))]
        parts = [
            engine.log_chances(Candidates.given(requests.take(some), items.take(some)), head) for engine, some in split
        ]
        return _in_order(parts, [some for _, some in split])

    def with_stand_ins(self, requests: Requests) -> Requests:
        """Beside a cold item in a history or a cart, put the warm one most like it, as a source of neighbours only."""
        content, popularity = self.engine.family(Content), self.engine.family(Popularity)
        if content is None or popularity is None:
            return requests
        history, carts = requests.history, requests.carts
        items = np.append(history.item, carts.indices)
        is_recent = history.items.places() >= history.items.sizes.repeat(history.items.sizes) - _MOST_STAND_INS
        rows = np.flatnonzero(
            (np.append(content.counts, 0).take(items, mode="clip") == 0) & np.append(is_recent, carts.indices >= 0)
        )
        if not len(rows := rows[popularity.users(items[rows]) < _FEW_USERS] if len(rows) else rows):
            return requests
        stand_ins = np.full(len(items), -1, np.int32)
        stand_ins[rows] = content.neighbours(items[rows].astype(np.int32))
        in_history, in_cart = np.split(stand_ins, [len(history.item)])
        events = np.arange(len(history.item)).repeat(1 + (in_history >= 0))
        is_added = np.append(False, events[1:] == events[:-1])[: len(events)]
        history = history.gathered(np.searchsorted(events, history.starts), events)
        history.item[is_added], history.role[is_added], history.opens[is_added] = (
            in_history[in_history >= 0],
            UNSEEN,
            False,
        )
        return requests.changed(history=history, carts=carts.beside(Rows(carts.starts, in_cart).where(in_cart >= 0)))

    def _split(self, requests: Requests) -> list[tuple[Engine[Requests], Array]]:
        is_blank = requests.is_blank & (self.for_strangers is not self.engine)
        split = (self.engine, np.flatnonzero(~is_blank)), (self.for_strangers, np.flatnonzero(is_blank))
        return [pair for pair in split if len(pair[1])]


def _in_order(parts: list[Rows], order: list[Array]) -> Rows:
    if len(parts) < 2:
        return parts[0] if parts else Rows.empty(0, np.float32)
    return Rows.stacked(parts).take(np.argsort(np.concatenate(order)))
