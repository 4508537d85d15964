"""What a log says about its items, as of one moment."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thali.events.record.columns import ITEM_COLUMNS
from thali.events.record.history import History
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.rows import Ragged, Rows
from thali.numerics.simd import LANES

MOST_TAKERS = 400  # kept for an item


class Embedding(NamedTuple):
    """Singular vectors, strongest first. A history is the sum of its items' `sources` rows, each times its scale."""

    vectors: Array  # float32, items x a whole number of lanes, which may be none
    strengths: Array  # float32: the squared singular values, but for any that are zero
    scales: Array  # float32
    sources: Array  # like `vectors`; without rows if they are the same

    @classmethod
    def empty(cls, n_items: int) -> "Embedding":
        return cls(
            np.zeros((n_items, 0), np.float32),
            np.zeros(0, np.float32),
            np.zeros(n_items, np.float32),
            np.zeros((0, 0), np.float32),
        )

    def check(self, n_items: int) -> None:
        expect_array(self.vectors, "item vectors", np.float32, (None, None))
        count, width = self.vectors.shape
        expect(count <= n_items and width % LANES == 0, "item vectors")
        expect_array(self.strengths, "item vectors", np.float32, (None,))
        expect(len(self.strengths) <= width and (self.strengths > 0).all(), "item vectors")
        expect_array(self.scales, "item vectors", np.float32, (count,))
        expect_array(self.sources, "item vectors", np.float32, (count, width) if len(self.sources) else (0, 0))


@dataclass(frozen=True, eq=False)
class Tables:
    """How items go together: the costly part of the evidence, which only a fit computes.

    The first three list each item's strongest partners, with a few weights for each pair. Items that came later
    have no neighbours, and lie past the embeddings' last rows.
    """

    by_people: Ragged  # taken by the same people: the likeness, and what the embedding leaves of it
    by_basket: Ragged  # taken in one step: likewise
    by_order: Ragged  # taken in the next step, in the next few, and in the few before
    taste: Embedding
    basket: Embedding
    order: Embedding

    def extended(self, n_items: int) -> "Tables":
        pairs = (Ragged.of(Rows(*table).extended(n_items)) for table in (self.by_people, self.by_basket, self.by_order))
        return Tables(next(pairs), next(pairs), next(pairs), self.taste, self.basket, self.order)

    def check(self, n_items: int) -> None:
        for table, width in ((self.by_people, 2), (self.by_basket, 2), (self.by_order, 3)):
            Rows(table.starts, table.indices).check("items' neighbours", n_items, n_items)
            expect_array(table.values, "items' neighbours", np.float32, (len(table.indices), width))
        for embedding in (self.taste, self.basket, self.order):
            embedding.check(n_items)


@dataclass(frozen=True, eq=False)
class Activity:
    """Counts that one pass over the log gives, so that new events count at once."""

    columns: Array  # float32, items x ITEM_COLUMNS
    popularity: Array  # float32, above 0 and at most 1: how much each item is taken now, for shortlists
    most_popular: Array  # int32: all items, by falling popularity
    takers: Rows  # each item's latest people; the values are int32 places of that event in their history

    @cached_property
    def log_popularity(self) -> Array:
        return np.log1p(self.columns[:, ITEM_COLUMNS.index("share of people")])

    @cached_property
    def rarity(self) -> Array:
        """How much it says about two people that they both took an item."""
        return (self.columns[:, ITEM_COLUMNS.index("people")] + 5) ** np.float32(-0.5)

    def check(self, history: History, n_items: int) -> None:
        expect_array(self.columns, "items' activity", np.float32, (n_items, len(ITEM_COLUMNS)))
        expect_array(self.popularity, "items' activity", np.float32, (n_items,))
        expect_array(self.most_popular, "items' activity", np.int32, (n_items,), below=n_items)
        self.takers.check("items' takers", n_items, history.n_people, np.int32)
        expect(self.takers.sizes.max(initial=0) <= MOST_TAKERS, "items' takers")
        places = self.takers.data
        expect(((places >= 0) & (places < history.items.sizes[self.takers.indices])).all(), "items' takers")


class Clock(NamedTuple):
    """What order a log has. Where hardly anyone comes back, times give trends but put no history in order."""

    ordered: bool
    period: float  # 0 without times
    now: float

    @property
    def own_period(self) -> float:
        """The unit of ages within a history, or 0 if they are not used."""
        return float(self.period * self.ordered)


@dataclass(frozen=True, eq=False)
class Snapshot:
    history: History
    clock: Clock
    tables: Tables
    activity: Activity

    @property
    def n_items(self) -> int:
        return len(self.activity.popularity)

    @cached_property
    def recent_shares(self) -> Array:
        """Roughly, the share of recent steps that hold each item."""
        trend = self.activity.columns[:, ITEM_COLUMNS.index("trend 3")]
        step_size = max(
            int(np.count_nonzero(self.history.is_goal)) / max(int(np.count_nonzero(self.history.opens)), 1), 1
        )
        return -np.expm1(trend * np.float32(-step_size / max(trend.sum(), 1e-20)))

    @cached_property
    def has_repeats(self) -> bool:
        """Whether a person's own items can come next."""
        return self.has_kinds or bool(self.activity.columns[:, ITEM_COLUMNS.index("repeat rate")].any())

    @cached_property
    def has_kinds(self) -> bool:
        return bool(self.history.kind.any())

    def check(self, n_items: int) -> None:
        self.history.check(n_items)
        expect(self.clock.period >= 0 and np.isfinite(self.clock[1:]).all(), "the clock")
        expect(len(self.history.time) == len(self.history.item) * (self.clock.period > 0), "the clock")
        self.tables.check(n_items)
        self.activity.check(self.history, n_items)
