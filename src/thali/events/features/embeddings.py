"""Low-rank features: how well an item's vector matches a weighted sum of the person's items, or of their cart."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from thali.engine.candidates import Candidates
from thali.engine.family import Family, Reason
from thali.events.features import _history
from thali.events.features._embeddings import match_vectors
from thali.events.features.cooccurrence import PHRASES, shared
from thali.events.features.requests import Requests
from thali.features.fields import unit
from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.quantized import Quantized
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES

_BANDS = 3  # of an embedding: its leading eighth, its leading half, and all of it
_TASTES = {"all": _history.ALL, "recent": _history.RECENT, "short": _history.SHORT}
_TASTES_BY_KIND = {"goal": _history.GOAL, "other": _history.OTHER}
_ORDERS = {"last": _history.LAST, "short": _history.SHORT, "long": _history.LONG}
_PARTS = (96, 1.0), (64, 1.0), (32, 0.5)  # the width and weight of each embedding in an item's direction


class Embedding(NamedTuple):
    """Singular vectors, strongest first. A history is the sum of its items' `sources` rows."""

    vectors: Quantized  # items x a whole number of lanes, which may be none
    strengths: Array  # float32: the squared singular values, but for any that are zero
    sources: Quantized  # without codes if they are those of `vectors`

    @classmethod
    def empty(cls, n_items: int) -> "Embedding":
        vectors = Quantized.of(np.zeros((n_items, 0), np.float32))
        return cls(vectors, np.zeros(0, np.float32), vectors)

    @property
    def summed(self) -> Quantized:
        return self.sources if len(self.sources.codes) else Quantized(self.vectors.codes, self.sources.units)

    def signal(self, width: int) -> Array:
        """Weigh the leading dimensions by how far they stand above the weakest, which is mostly noise.

        The first only says how popular an item is, so it counts no more than the second.
        """
        strengths = self.strengths
        excess = np.minimum(strengths, strengths[:2].min(initial=np.inf)) - 0.9 * strengths.min(initial=np.inf)
        return self.vectors.floats(width=len(excess[:width])) * np.sqrt(excess[:width])

    def check(self, n_items: int) -> None:
        self.vectors.check("item vectors", (n_items, None))
        width = self.vectors.codes.shape[1]
        expect_array(self.strengths, "item vectors", np.float32, (None,))
        expect(width % LANES == 0 and len(self.strengths) <= width and (self.strengths > 0).all(), "item vectors")
        self.summed.check("item vectors", (n_items, width))


@dataclass(frozen=True, eq=False)
class Embeddings(Family[Requests]):
    """Items that came after the fit lie past the last rows, and match nothing."""

    name: ClassVar[str] = "embeddings"

    taste: Embedding
    basket: Embedding
    order: Embedding
    has_kinds: bool
    has_baskets: bool
    is_ordered: bool

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(
            f"{name} {way} {band}" for name, ways in self._ways.items() for way in ways for band in range(_BANDS)
        )

    def values(self, candidates: Candidates[Requests]) -> Array:
        requests, targets = candidates.requests, candidates.rows
        out, first = np.zeros((len(targets.indices), len(self.columns)), np.float32), 0
        for name, ways in self._ways.items():
            embedding, rows = getattr(self, name), requests.items
            if name == "basket":
                rows = Rows(requests.carts.starts, requests.carts.indices, np.ones((len(requests.carts.indices), 1)))
            if len(rows.indices) and embedding.vectors.codes.size:
                sums = np.empty((len(ways), embedding.vectors.codes.shape[1]), np.float32)
                summed = rows.starts, rows.indices.astype(np.int32, copy=False), single(rows.data[:, [*ways.values()]])
                match_vectors(
                    embedding.vectors, embedding.summed, *summed, targets.starts, targets.indices, first, out, sums
                )
            first += len(ways) * _BANDS
        return out

    def reasons(self, candidate: Candidates[Requests], row: Array) -> Iterator[Reason]:
        own, (item,), vectors = candidate.requests.items, candidate.items, self.taste.vectors
        if item in own.indices:  # it matches itself, which is the history's reason
            yield Reason("", int(item), 1.0)
        elif item < len(vectors.units):
            own = own.where(own.indices < len(vectors.units))
            parts = vectors.floats(own.indices) @ vectors.floats(item) * (1 + own.data[:, _history.RECENT])
            yield from shared(PHRASES["users"], own.indices, parts, 1.0)

    @cached_property
    def directions(self) -> Array:
        """A unit vector for each of the fit's items: alike for the same people, baskets and point of a history."""
        parts = zip((self.taste, self.basket, self.order), _PARTS, strict=True)
        return unit(np.hstack([weight * unit(embedding.signal(width)) for embedding, (width, weight) in parts]))

    def check(self, n_items: int) -> None:
        expect(len(self.taste.vectors.units) <= n_items, "item vectors")
        for embedding in (self.taste, self.basket, self.order):
            embedding.check(len(self.taste.vectors.units))

    @cached_property
    def _ways(self) -> dict[str, dict[str, int]]:
        ways = {"taste": _TASTES | (_TASTES_BY_KIND if self.has_kinds else {}), "order": _ORDERS, "basket": {"cart": 0}}
        is_used = {"taste": True, "order": self.is_ordered, "basket": self.has_baskets}
        return {name: each for name, each in ways.items() if is_used[name]}
