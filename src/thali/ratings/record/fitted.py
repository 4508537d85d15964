"""All that a fitted rating model holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, expect, starts_of
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES
from thali.numerics.threads import blocks
from thali.ratings.record.choice import Choice
from thali.ratings.record.factors import Factors, Side
from thali.ratings.record.panels import ItemPanels, panels
from thali.ratings.record.scale import Scale
from thali.selection.variety import Variety

_DISLIKED_WEIGHT = 2 / 3  # of a rating in the choice term, where a liked one counts 1


@dataclass(frozen=True, eq=False)
class RatingRecord:
    users: Vocabulary
    items: Vocabulary
    scale: Scale
    histories: Rows  # each user's items, ascending, with their levels
    factors: Factors
    choice: Choice
    variety: Variety

    def check(self) -> None:
        n_users, n_items = len(self.users), len(self.items)
        expect(n_users and n_items, "the number of users or items")
        self.users.check()
        self.items.check()
        self.scale.check()
        self.histories.check("the histories", n_users, n_items, np.uint8)
        expect(self.histories.data.max() < len(self.scale), "the ratings")
        self.factors.check(n_users, n_items, len(self.scale))
        self.choice.check(n_items)
        self.variety.check(n_items)

    def history_of(self, users: Array) -> Rows:
        """Return some users' ratings: none for a stranger."""
        rows = self.histories.take(users[users >= 0])
        return Rows(rows.starts[starts_of(users >= 0)], rows.indices, rows.values)

    def choice_weights(self, histories: Rows) -> Array:
        return np.where(histories.data >= self.scale.liked, np.float32(1), np.float32(_DISLIKED_WEIGHT))

    @cached_property
    def item_panels(self) -> ItemPanels:
        items, spare = self.factors.items, (0, -len(self.items) % LANES)
        return ItemPanels(
            panels(self.choice.targets(slice(None))),
            panels(np.column_stack([items.rows[:-1], np.ones(len(items), np.float32)])),
            np.pad(self.choice.popularity, spare),
            np.pad(items.variances[:-1], spare, "edge"),
        )

    def item_counts(self) -> Array:
        counts, indices = np.zeros(len(self.items), np.int64), self.histories.indices
        for block in blocks(len(indices), 1 << 22):  # bincount would widen a whole mapped file to 64 bits
            counts += np.bincount(indices[block], minlength=len(counts))
        return counts

    def extended(self, users: Vocabulary, items: Vocabulary) -> Self:
        """Take in vocabularies that go on past this record's. Their further ids start as strangers."""
        factors, more_users, more_items = self.factors, len(users) - len(self.users), len(items) - len(self.items)
        factors = replace(
            factors,
            users=_with_strangers(factors.users, more_users, more_items),
            items=_with_strangers(factors.items, more_items, more_users),
            thresholds=np.pad(factors.thresholds, ((0, more_users), (0, 0)), "edge"),
        )
        return replace(
            self,
            users=users,
            items=items,
            histories=self.histories.extended(len(users)),
            factors=factors,
            choice=self.choice.extended(np.zeros((more_items, len(self.choice.gains))), np.ones(more_items)),
            variety=self.variety.extended(len(items)),
        )


def _with_strangers(side: Side, count: int, n_partners: int) -> Side:
    hints = None if side.hints is None else np.pad(side.hints, ((0, n_partners), (0, 0)))
    rows, variances = np.pad(side.rows, ((0, count), (0, 0)), "edge"), np.pad(side.variances, (0, count), "edge")
    return Side(rows, variances, side.prior, hints)
