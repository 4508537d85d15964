"""Content features: how like a request's items a candidate is by the item table, and how items like it fare."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from thali.engine.candidates import Candidates, RequestBlock, Wanted
from thali.engine.family import Family, Reason
from thali.features._content import PROFILES
from thali.features.fields import Field, unit
from thali.features.item_content import Index, ItemContent, vector_matches
from thali.numerics.arrays import Array, expect_array, single
from thali.numerics.lookup import entries_in
from thali.numerics.rows import Rows

ALL, RECENT, LAST, CART = range(4)
HALF_SURE = 8  # users or baskets, at which an item's own events count as much as its content
_WAYS = ("all", "recent", "last", "cart", "nearest")
_WIDTH = 48  # of the behaviour that is borrowed
_WARM_FOUND, _COLD_FOUND, _ONLY_COLD_FOUND = 24, 16, 200
_COLD_BELOW = 3
_LEAST_SIMILAR, _MOST_REASONS = 0.1, 2
_WORDING = "Like {}, which you had"
_DAY, _LONGEST_AGE = 86_400, 3650


class Sources(NamedTuple):
    """The items that each request is about, most telling first."""

    rows: Rows  # with four float32 weights: in ALL, RECENT, LAST and CART, any of which may be unused
    dates: Array | None = None  # when each request is made, in seconds since 1970


class ContentRequests(RequestBlock, Protocol):
    @property
    def sources(self) -> Sources: ...


@dataclass(frozen=True, eq=False)
class Content(Family[Any]):
    """Its requests are `ContentRequests`. The ranker learns how fast content fades beside an item's own counts."""

    name: ClassVar[str] = "content"

    items: ItemContent
    behaviour: Array  # float32: for the first items, a direction shrunk by its certainty
    counts: Array  # float32: how many users or baskets those had
    wording: str = _WORDING
    prior: float = 0.0  # log-odds for a cold item's full match, where the ranker was trained without this family

    @classmethod
    def of(cls, items: ItemContent, directions: Array, counts: Array, wording: str = _WORDING) -> Self:
        """`directions` has a row for each item with `counts`, its leading dimensions first."""
        counts = single(counts[: len(directions)])
        return cls(items, unit(directions[:, :_WIDTH]) * (counts / (counts + HALF_SURE))[:, None], counts, wording)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        compared = [*(f"{field.label} as {field.kind}" for field in self.items.compared), "overall", "borrowed taste"]
        names = [f"{what}, {way}" for what in compared for way in _WAYS]
        for field in self._numbers:
            names += [f"{field.label}, {what}" for what in ("rank", "over usual", "from usual", "age", "unreleased")]
        lengths = [f"{field.label} as {field.kind}, length" for field in self.items.compared if field.has_terms]
        return (*names, "borrowed popularity", "borrowed certainty", *lengths)

    def values(self, candidates: Candidates[Any]) -> Array:
        """An item past the catalogue's end is one of which nothing is known."""
        if not (is_known := candidates.items < len(self.items)).all():
            out = np.zeros((len(is_known), len(self.columns)), np.float32)
            out[is_known] = self.values(candidates.where(is_known))
            return out
        (sources, dates), rows = candidates.requests.sources, candidates.rows
        sources = _of_unit_length(sources)
        matches = self.items.matches(sources, rows)
        placed, borrowed, priors = self._borrowed
        parts = [matches.reshape(len(matches), matches.shape[1] * len(_WAYS))]
        parts += [np.einsum("ijk,j->ik", matches, self.items.shares), vector_matches(placed, borrowed, sources, rows)]
        parts += [_number_columns(field, sources, dates, candidates) for field in self._numbers]
        return np.hstack([*parts, priors[rows.indices]], dtype=np.float32)

    def adjusted(self, candidates: Candidates[Any], log_odds: Array) -> Array:
        if not self.prior:
            return log_odds
        is_cold = np.append(self.counts, 0).take(candidates.items, mode="clip") == 0
        log_odds = log_odds.copy()
        log_odds[is_cold] += self.prior * self.affinities(candidates.where(is_cold))
        return log_odds

    def affinities(self, candidates: Candidates[Any]) -> Array:
        """Return how well each candidate suits its request by content alone, from about -1 to 1."""
        names = [f"{what}, {way}" for what in ("overall", "borrowed taste") for way in ("all", "recent", "cart")]
        return np.tanh(self.values(candidates)[:, [self.columns.index(name) for name in names]].sum(axis=1) / 4)

    def retrieve(self, candidates: Candidates[Any], wanted: Wanted) -> Candidates[Any]:
        """Find like items among the warm and the cold apart, or the many cold ones would crowd the others out."""
        has_warm, has_cold = (wanted.allowed is None or wanted.allowed[each.items].any() for each in self._indexes)
        counts = _WARM_FOUND * has_warm, (_COLD_FOUND if has_warm else _ONLY_COLD_FOUND) * has_cold
        searches = [
            (index, max(int(n), wanted.depth))
            for index, n in zip(self._indexes, counts, strict=True)
            if n and len(index.items)
        ]
        for found in self.nearest(candidates.requests, searches, wanted):
            candidates = candidates.adding(found)
        return candidates

    def nearest(self, requests: ContentRequests, searches: list[tuple[Index, int]], wanted: Wanted) -> Iterator[Rows]:
        """Yield so many items of each index for each request."""
        sources = requests.sources.rows
        weights = sources.data[:, RECENT] + 2 * sources.data[:, CART]
        queries = self.items.queries(Rows(sources.starts, sources.indices, weights).where(weights > 0.05))
        for index, n in searches:
            found = wanted.eligible(self.items.search(queries, index, 2 * n + 4))
            found = found.where(entries_in(sources, found) < 0).head(n)
            yield Rows(found.starts, found.indices, single(0.5 / (1 + found.places() / 2)))

    def neighbours(self, items: Array) -> Array:
        """Return the warm item that is most like each of these, or -1."""
        found = self.items.nearest(
            Rows(np.arange(len(items) + 1), items, np.ones(len(items), np.float32)), self._indexes[0], 2
        )
        found = found.where(found.indices != items[found.owners()])
        return np.where(found.sizes > 0, np.append(found.indices, -1)[found.starts[:-1]], -1)

    def reasons(self, candidate: Candidates[Any], row: Array) -> Iterator[Reason]:
        sources, item = candidate.requests.sources.rows, int(candidate.items[0])
        if item in sources.indices:  # it matches itself, which is the history's reason
            yield Reason("", item, 1.0)
            return
        similarities = self.items.similarities(item, sources.indices) * (sources.indices != item)
        scores = similarities * (similarities > _LEAST_SIMILAR) * (1 + sources.data[:, RECENT] + sources.data[:, CART])
        for at in np.argsort(-scores, kind="stable")[:_MOST_REASONS]:
            yield Reason(self.wording, int(sources.indices[at]), float(scores[at]))

    def check(self, n_items: int) -> None:
        self.items.check(n_items)
        expect_array(self.counts[: n_items + 1], "items' counts", np.float32, (min(len(self.counts), n_items),))
        expect_array(self.behaviour, "items' directions", np.float32, (len(self.counts), None))

    @cached_property
    def _numbers(self) -> list[Field]:
        return [field for field in self.items.fields if field.kind in ("number", "date")]

    @cached_property
    def _borrowed(self) -> tuple[Array, Array, Array]:
        """Each item's direction with and without its own events, and the popularity of the others that are like it."""
        is_known, logs = self.counts > 0, np.log1p(self.counts)
        known = np.column_stack([self.behaviour, logs])
        guessed = self.items.borrowed(known - known[is_known].sum(axis=0) / max(is_known.sum(), 1), is_known)
        placed, borrowed = guessed[:, :-1].copy(), unit(guessed[:, :-1])
        placed[: len(logs)] += self.behaviour
        lengths = [field.terms.sizes for field in self.items.compared if field.has_terms]
        priors = np.column_stack([guessed[:, -1], np.linalg.norm(guessed[:, :-1], axis=1), *lengths])
        return unit(placed), borrowed, single(priors)

    @cached_property
    def _indexes(self) -> tuple[Index, Index]:
        """The warm items, most popular first, and the cold ones, latest first."""
        counts = np.pad(self.counts, (0, len(self.items) - len(self.counts)))
        warm = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= _COLD_BELOW)]
        return self.items.index(warm), self.items.index(np.flatnonzero(counts < _COLD_BELOW)[::-1])


def _of_unit_length(sources: Rows) -> Rows:
    squares = np.add.reduceat(np.vstack([sources.data**2, np.zeros((1, PROFILES), np.float32)]), sources.starts[:-1])
    return Rows(sources.starts, sources.indices, sources.data / np.sqrt(squares + 1e-12).repeat(sources.sizes, axis=0))


def _number_columns(field: Field, sources: Rows, dates: Array | None, candidates: Candidates[Any]) -> Array:
    theirs, ranks = field.ranks[sources.indices], field.ranks[candidates.items]
    weights, owners = (sources.data[:, ALL] + sources.data[:, CART]) * ~np.isnan(theirs), sources.owners()
    totals = np.bincount(owners, weights, len(sources))
    usual = np.bincount(owners, weights * np.where(weights > 0, theirs, 0), len(sources)) / np.where(
        totals > 0, totals, np.nan
    )
    over, ages = ranks - candidates.repeated(usual), np.zeros(len(ranks))
    if field.kind == "date" and dates is not None:
        ages = (candidates.repeated(dates) - field.numbers[candidates.items, 0]) / _DAY
    columns = np.column_stack([ranks, over, np.abs(over), ages.clip(0, _LONGEST_AGE), ages < 0])
    return np.where(np.isnan(columns), 0, columns)
