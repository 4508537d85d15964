"""All that a fitted rating model holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from thali.data.features import Features
from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, aligned_zeros, expect, starts_of
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES, padded
from thali.numerics.threads import blocks
from thali.ratings.choice import Choice
from thali.ratings.factors import Factors, Side, second_moments
from thali.ratings.queries._lists import Catalogue
from thali.ratings.scale import Scale
from thali.ratings.unrated import choice_with_unrated, dense_features, with_unrated
from thali.selection.variety import Variety

_DISLIKED_WEIGHT = 2 / 3  # of a rating in the choice term, where a liked one counts 1
_LIKENESS_RANK = 32


def panels(rows: Array) -> Array:
    """Pad rows to a multiple of eight, and transpose each eight."""
    result = aligned_zeros((padded(len(rows)) // LANES, rows.shape[1], LANES))
    for lane in range(min(LANES, len(rows))):
        result[: len(rows[lane::LANES]), :, lane] = rows[lane::LANES]
    return result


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
    def catalogue(self) -> Catalogue:
        items, spare = self.factors.items, (0, -len(self.items) % LANES)
        return Catalogue(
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

    def with_features(self, user_features: Features | None, item_features: Features | None) -> Self:
        """Add the ids that only the side tables list, and let features stand in for ratings where there are none."""
        users = self.users if user_features is None else self.users.extended(user_features.ids)
        items = self.items if item_features is None else self.items.extended(item_features.ids)
        record = self.extended(users, items)
        factors, choice = record.factors, record.choice
        user_counts, item_counts = record.histories.sizes, record.item_counts()
        if (table := dense_features(user_features, users)) is not None:
            factors = replace(
                factors, users=with_unrated(factors.users, table, user_counts, factors.items, item_counts)
            )
        if (table := dense_features(item_features, items)) is not None:
            factors = replace(
                factors, items=with_unrated(factors.items, table, item_counts, factors.users, user_counts)
            )
            choice = choice_with_unrated(choice, table, item_counts)
        vectors = likeness_vectors(factors, choice, user_counts)
        return replace(record, factors=factors, choice=choice, variety=Variety.of(vectors, item_features, items))


def _with_strangers(side: Side, count: int, n_partners: int) -> Side:
    hints = None if side.hints is None else np.pad(side.hints, ((0, n_partners), (0, 0)))
    rows, variances = np.pad(side.rows, ((0, count), (0, 0)), "edge"), np.pad(side.variances, (0, count), "edge")
    return Side(rows, variances, side.prior, hints)


def likeness_vectors(factors: Factors, choice: Choice, user_counts: Array) -> Array:
    """Describe each item by who chooses it and by who likes it more than most, in two parts of length 1."""
    centred = factors.users.rows[:-1] - factors.users.rows[-1]
    variances, axes = np.linalg.eigh(second_moments(centred, user_counts)[1:, 1:])
    reach = (axes * np.sqrt(np.maximum(variances, 0)))[:, -_LIKENESS_RANK:]
    liking = (factors.items.rows[:-1] - factors.items.rows[-1])[:, 1:] @ reach
    choosing = (choice.sources * np.sqrt(choice.gains))[:, 1 : 1 + _LIKENESS_RANK]  # the first direction is popularity
    return np.hstack(
        [part / np.maximum(np.linalg.norm(part, axis=1, keepdims=True), 1e-12) for part in (choosing, liking)]
    )
