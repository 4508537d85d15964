"""All that a fitted rating model holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, expect, expect_array, single, starts_of
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES
from thali.numerics.threads import blocks
from thali.ratings.record.closeness import Closeness
from thali.ratings.record.ease import Ease
from thali.ratings.record.factors import Factors, Side
from thali.ratings.record.panels import ItemPanels, panels
from thali.ratings.record.scale import Scale
from thali.ratings.record.tastes import Tastes
from thali.ratings.record.user_features import UserFeatures
from thali.selection.variety import Variety

_NEUTRAL_WEIGHT = 2 / 3  # of a rating in the EASE term, where a like counts 1 and a dislike 0
_TOP_BONUS = 0.25  # what the highest rating counts more than the lowest like, in popularity
_TIE_BREAK = 0.05  # the model's own say there
_LEAST_APPEAL = 0.1  # or someone who likes what few do would get it by popularity alone
_NO_DISLIKES = 1e9  # a gap between thresholds that no score can span


@dataclass(frozen=True, eq=False)
class RatingRecord:
    users: Vocabulary
    items: Vocabulary
    scale: Scale
    histories: Rows  # each user's items, ascending, with their levels
    factors: Factors
    ease: Ease
    variety: Variety
    tastes: Tastes
    user_features: UserFeatures | None = None
    times: Array | None = None  # of the histories' ratings, in whole seconds or the data's own unit; 0 if unknown

    def check(self) -> None:
        n_users, n_items = len(self.users), len(self.items)
        expect(n_users and n_items, "the number of users or items")
        self.users.check()
        self.items.check()
        self.scale.check()
        self.histories.check("the histories", n_users, n_items, np.uint8)
        expect(self.histories.data.max() < len(self.scale), "the ratings")
        if self.times is not None:
            expect_array(self.times, "the ratings' times", np.uint32, self.histories.indices.shape)
        self.factors.check(n_users, n_items, len(self.scale))
        self.ease.check(n_items)
        self.variety.check(n_items)
        self.tastes.check(self.factors.users.rows.shape)
        if self.user_features is not None:
            self.user_features.check(n_items, self.tastes.rows.shape[1])

    def history_of(self, users: Array) -> Rows:
        """Return some users' ratings: none for a stranger."""
        rows = self.histories.take(users[users >= 0])
        return Rows(rows.starts[starts_of(users >= 0)], rows.indices, rows.values)

    def history_weights(self, histories: Rows) -> Array:
        levels, scale = np.arange(len(self.scale)), self.scale
        weights = np.where(levels >= scale.liked, 1, _NEUTRAL_WEIGHT * (levels >= scale.disliked))
        return weights.astype(np.float32)[histories.data]

    @property
    def dislike_gap(self) -> float:
        """How far a typical threshold of disliking lies below that of liking."""
        scale, typical = self.scale, self.factors.thresholds[-1]
        return float(typical[scale.liked - 1] - typical[scale.disliked - 1]) if scale.disliked else _NO_DISLIKES

    @cached_property
    def popularity(self) -> Array:
        """What every history adds to the weight of choosing each item.

        It decides the lists of strangers, and of everyone in thin data, where no estimate improves on counting likes.
        So it is scaled until a stranger's scores are those counts, with top ratings counting a little more.
        """
        ease, scale, n_items = self.ease, self.scale, len(self.items)
        heights = np.arange(len(scale)) - scale.liked
        worths = np.where(heights >= 0, 1 + _TOP_BONUS * heights / max(heights[-1], 1), 0)
        likes = self.item_counts(worths) * np.minimum(ease.counts / np.maximum(self.item_counts(), 1), 1)  # no outliers
        above = self.factors.exceedances(np.full(n_items, -1), np.arange(n_items))
        bearable = above[:, scale.disliked - 1] ** 2 if scale.disliked else 1
        appeals = above[:, scale.liked - 1] * (ease.dislike_weight * bearable + 1 - ease.dislike_weight)
        expected = ease.counts * np.maximum(appeals, _LEAST_APPEAL)
        return single(ease.popularity * (likes / expected * (expected.sum() / max(likes.sum(), 1)) + _TIE_BREAK))

    @cached_property
    def closeness(self) -> Closeness:
        return Closeness.of(self.variety.vectors, self.ease)

    @cached_property
    def item_panels(self) -> ItemPanels:
        items, spare = self.factors.items, (0, -len(self.items) % LANES)
        return ItemPanels(
            panels(self.ease.targets(slice(None))),
            panels(np.column_stack([items.rows[:-1], np.ones(len(items), np.float32)])),
            np.pad(self.popularity, spare),
            np.pad(items.variances[:-1], spare, "edge"),
        )

    def item_counts(self, worths: Array | None = None) -> Array:
        """Count each item's ratings, or add up the `worths` of their levels."""
        histories = self.histories
        counts = np.zeros(len(self.items), np.int64 if worths is None else np.float64)
        for block in blocks(len(histories.indices), 1 << 22):  # bincount would widen a whole mapped file to 64 bits
            weights = None if worths is None else worths[histories.data[block]]
            counts += np.bincount(histories.indices[block], weights, len(counts))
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
            ease=self.ease.extended(np.zeros((more_items, len(self.ease.gains))), np.ones(more_items)),
            variety=self.variety.extended(len(items)),
            tastes=self.tastes.take(np.minimum(np.arange(len(users) + 1), len(self.users))),
            user_features=self._with_lifts(lambda lifts: np.pad(lifts, ((0, more_items), (0, 0)))),
        )

    def of_users(self, kept: Array) -> Self:
        """Return the record with only these users' ratings and rows."""
        factors, rows = self.factors, np.append(kept, -1)
        users, items = _narrowed(factors.users, factors.items, kept)
        factors = replace(factors, users=users, items=items, thresholds=factors.thresholds[rows])
        times = None if self.times is None else replace(self.histories, values=self.times).take(kept).data
        record = replace(self, users=self.users.take(kept), histories=self.histories.take(kept), times=times)
        return replace(record, factors=factors, tastes=self.tastes.take(rows))

    def of_items(self, kept: Array) -> Self:
        """Return the record with only these items, which are ascending and include all that have ratings."""
        if len(kept) == len(self.items):
            return self
        ease, variety, places = self.ease, self.variety, np.full(len(self.items), -1, np.int32)
        places[kept] = np.arange(len(kept))
        items, users = _narrowed(self.factors.items, self.factors.users, kept)
        pairs = replace(ease.pairs, indices=places[ease.pairs.indices])
        pairs = pairs.where(pairs.indices >= 0).take(kept)
        return replace(
            self,
            items=self.items.take(kept),
            histories=replace(self.histories, indices=places[self.histories.indices]),
            factors=replace(self.factors, users=users, items=items),
            ease=replace(ease, sources=ease.sources[kept], counts=ease.counts[kept], pairs=pairs),
            variety=replace(variety, vectors=variety.vectors[kept], categories=variety.categories.take(kept)),
            user_features=self._with_lifts(lambda lifts: lifts[kept]),
        )

    def _with_lifts(self, change: Callable[[Array], Array]) -> UserFeatures | None:
        if (table := self.user_features) is None:
            return None
        return replace(table, effects=table.effects._replace(lifts=change(table.effects.lifts)))


def _narrowed(side: Side, other: Side, kept: Array) -> tuple[Side, Side]:
    """Keep some rows of a side, and the other side's implicit weights for them."""
    rows = np.append(kept, -1)
    implicit = None if other.implicit is None else other.implicit[kept]
    return replace(side, rows=side.rows[rows], variances=side.variances[rows]), replace(other, implicit=implicit)


def _with_strangers(side: Side, count: int, n_partners: int) -> Side:
    implicit = None if side.implicit is None else np.pad(side.implicit, ((0, n_partners), (0, 0)))
    rows, variances = np.pad(side.rows, ((0, count), (0, 0)), "edge"), np.pad(side.variances, (0, count), "edge")
    return Side(rows, variances, side.prior, implicit)
