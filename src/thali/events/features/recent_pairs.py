"""What lately followed the person's last items, and went with their cart. These move with every event."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family, Reason
from thali.events.features import _history
from thali.events.features._recent_pairs import CART, COLUMNS, EARLIER, FLOOR, LAST, MOST_READ, recent_pairs
from thali.events.features.cooccurrence import PHRASES
from thali.events.features.requests import Requests
from thali.numerics.arrays import Array, single
from thali.numerics.lookup import entries_in, values_in
from thali.numerics.rows import Ragged, Rows
from thali.numerics.scratch import scratch
from thali.selection.top import top_entries

_SOURCES, _CART_SOURCES, _FOUND = 3, 4, 25
_RETRIEVAL = single([1, 2, 1, 0.3, 0.3, 0.4, 0.8, 0.1, 2, 2, 0, 4])
_MASSES = ("seen with last", "seen with earlier", "seen with cart", "seen with last, fast")


@dataclass(frozen=True, eq=False)
class RecentPairs(Family[Requests]):
    """Its state is the log's journal. Without times a fit has no latest events to learn from, and only floors act."""

    name: ClassVar[str] = "recent pairs"

    is_timed: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return (*COLUMNS, *_MASSES) if self.is_timed else ()

    def values(self, candidates: Candidates[Requests]) -> Array:
        if not self.is_timed:
            return np.zeros((len(candidates.items), 0), np.float32)
        pairs, masses = self._pairs(candidates.requests)
        return np.hstack([values_in(pairs, candidates.rows)[:, :FLOOR], candidates.repeated(masses)])

    def retrieve(self, candidates: Candidates[Requests], wanted: Wanted) -> Candidates[Requests]:
        if not len(candidates.requests.log.journal):
            return candidates
        pairs, _ = self._pairs(candidates.requests)
        found = wanted.eligible(Rows(pairs.starts, pairs.indices, np.einsum("ij,j->i", pairs.data, _RETRIEVAL)))
        starts, entries = top_entries(found.data, found.starts, _FOUND)
        found = Rows(starts, found.indices[entries])
        return candidates.adding(Rows(starts, found.indices, single(1 / (1 + found.places() / 2))))

    def adjusted(self, candidates: Candidates[Requests], log_odds: Array) -> Array:
        """Believe a new pair that many events bear out, even if no pair ever changed in the log that was fitted."""
        requests = candidates.requests
        if not requests.log.journal.has_news:
            return log_odds
        pairs, _ = self._pairs(requests)
        sure = Rows(pairs.starts, pairs.indices, pairs.data[:, FLOOR]).where(pairs.data[:, FLOOR] > 0)
        if not len(sure.indices):
            return log_odds
        may_repeat = requests.carts.sizes[sure.owners()] > 0
        floors = values_in(sure.where(may_repeat | (entries_in(requests.items, sure) < 0)), candidates.rows)
        return np.where(floors > 0, np.maximum(log_odds, np.log((floors + 1e-30) / (1 - floors))), log_odds)

    def neutral(self, row: Array) -> Array:
        return row * (np.arange(len(row)) >= FLOOR)

    def reasons(self, candidate: Candidates[Requests], row: Array) -> Iterator[Reason]:
        sources = self._sources(candidate.requests)
        if len(row) and (sources.data == LAST).sum() == 1:
            yield Reason(PHRASES["order"], int(sources.indices[sources.data == LAST][0]), float(row[2]))

    def _sources(self, requests: Requests) -> Rows:
        """The cart's last items, and the history's unless they are a few of one large basket."""
        own, carts = requests.items.head(_SOURCES), requests.carts
        is_small = requests.own.person[:, _history.LAST_SIZE] <= _SOURCES
        is_last = own.data[:, _history.LAST] > 0 if requests.log.clock.ordered else own.places() == 0
        ways = np.where(is_last & (carts.sizes == 0)[own.owners()], LAST, EARLIER).astype(np.int32)
        own = Rows(own.starts, own.indices, ways).where(is_small[own.owners()])
        if not len(carts.indices):
            return own
        # The rarer an item is, the more it tells, and the less the fit's tables may know of it.
        reach = np.append(requests.log.reach, np.float32(0)).take(carts.indices, mode="clip")
        starts, entries = top_entries(-reach, carts.starts, _CART_SOURCES)
        return own.beside(Rows(starts, carts.indices[entries].astype(np.int32), np.full(len(entries), CART, np.int32)))

    def _pairs(self, requests: Requests) -> tuple[Rows, Array]:
        if self.name not in requests.memo:
            log, sources = requests.log, self._sources(requests)
            journal, n_items, most = log.journal, log.n_items, MOST_READ + 200
            events = journal.person, journal.events.item, journal.events.opens, journal.counts, journal.events.basket
            size = int(np.minimum(sources.sizes * most, n_items).sum())
            out = Ragged(
                np.zeros(len(requests) + 1, np.int64), np.empty(size, np.int32), np.empty((size, FLOOR + 1), np.float32)
            )
            counts = scratch("pair counts", 6 * n_items, np.float32)[: 6 * n_items].reshape(n_items, 6)
            buffers = counts, scratch("slots", n_items, np.int32), np.empty(most, np.int32)
            state = events, tuple(journal.links), len(journal), journal.n_fitted, log.clock.ordered
            masses = np.zeros((len(requests), len(_MASSES)), np.float32)
            recent_pairs(state, Ragged.of(sources), requests.person.astype(np.int64), buffers, out, masses)
            requests.memo[self.name] = out.rows(), masses
        return requests.memo[self.name]
