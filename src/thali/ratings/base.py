"""The base class of rating models: `fit`, the learned arrays, and changes with no refit."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from thali.data.features import Features
from thali.data.files import PathLike
from thali.data.ids import Id, Ids
from thali.data.items import SideTable
from thali.data.side import read_side_tables
from thali.errors import InputError, blaming, collect_notes, counted, warn
from thali.model.run import Run
from thali.model.settings import check_settings
from thali.numerics.arrays import Array
from thali.numerics.threads import Workers
from thali.ratings.fit.choice import ChoicePlan
from thali.ratings.fit.observed import Observed
from thali.ratings.fit.source import RatingMatrix, RatingSource, open_ratings
from thali.ratings.fit.spectrum import Spectrum
from thali.ratings.fit.stages import fit_record
from thali.ratings.predictions import RatingQueries
from thali.ratings.queries.cold_start import with_features
from thali.ratings.queries.updates import with_outliers, with_ratings, without_unrated, without_users
from thali.ratings.record.factors import Factors
from thali.ratings.record.fitted import RatingRecord


@dataclass(kw_only=True, eq=False)
class RatingBase(RatingQueries):
    """`liked` is the lowest rating that counts as liking; by default, 70% of the way up the scale."""

    liked: float | None = None

    _is_distributed: ClassVar[bool] = False

    def _train(self, observed: Observed, run: Run) -> Factors:
        raise NotImplementedError

    def _learn(self, matrix: RatingMatrix, spectrum: Spectrum, features: list[Features | None], run: Run) -> Factors:
        """Override this instead of `_train` to use the spectrum, side tables or a cluster."""
        assert matrix.observed is not None
        return self._train(matrix.observed, run)

    def _choice_plan(self) -> ChoicePlan:
        return ChoicePlan()

    def fit(
        self,
        data: Any,
        *,
        item_features: Any = None,
        user_features: Any = None,
        categorical: Any = (),
        checkpoint: PathLike | None = None,
        cluster: str | None = None,
    ) -> Self:
        """Learn from whatever `thali.read_ratings` takes or returns.

        A side table's first column is the id; `categorical` names its numeric columns that are codes. Users and
        items that only a side table lists get predictions from their features. `checkpoint` is a file from which a
        fit that was stopped resumes. `cluster` is "local" or a Ray address.
        """
        check_settings(self)
        if cluster is not None and not self._is_distributed:
            raise InputError(
                f"{type(self).__name__} fits on one machine only. RatingModel fits on a cluster.", argument="cluster"
            )
        with open_ratings(data, cluster) as source:
            tables = {"user_features": (user_features, source.users), "item_features": (item_features, source.items)}
            with collect_notes() as notes:
                of_users, of_items = read_side_tables(tables, categorical)
            features = [Features.of(of_users), Features.of(of_items)]
            reading = source.reading.noting(notes, user_features, item_features)
            inputs = source.fingerprint, features
            return self._fit(
                lambda run: self._build(source, features, run), reading, inputs, checkpoint, items=of_items
            )

    def _build(self, source: RatingSource, features: list[Features | None], run: Run) -> RatingRecord:
        def learn(matrix: RatingMatrix, spectrum: Spectrum) -> Factors:
            return self._learn(matrix, spectrum, features, run)

        record, aside = fit_record(source, self.liked, self._choice_plan(), learn, run)
        if aside is not None:
            record = with_outliers(record, source.users, source.items, aside, run.workers)
        return with_features(record, *features)

    def _record_with(self, table: SideTable) -> RatingRecord:
        return with_features(self._without_delisted(self._record, table), None, Features.of(table))

    def _without_delisted(self, record: RatingRecord, table: SideTable) -> RatingRecord:
        """Drop the unrated items that the old table listed and this one does not."""
        if (old := self._table()) is None:
            return record
        is_delisted = (record.items.positions_in(old.ids) >= 0) & (record.items.positions_in(table.ids) < 0)
        return without_unrated(record, is_delisted)

    @property
    def users_(self) -> tuple[Id, ...]:
        return self._record.users.ids

    @property
    def items_(self) -> tuple[Id, ...]:
        return self._record.items.ids

    @property
    def levels_(self) -> Array:
        """The scale's values, ascending. A scale with more than 21 is binned, and these stand for the bins."""
        return self._record.scale.levels.copy()

    @property
    def liked_(self) -> float:
        """The lowest of `levels_` that counts as liking."""
        return float(self._record.scale.levels[self._record.scale.liked])

    @property
    def user_factors_(self) -> Array:
        """A row for each of `users_`. A pair's score is the two biases plus the product of the two rows of factors."""
        return self._record.factors.users.rows[:-1, 1 : 1 + self._n_factors].copy()

    @property
    def item_factors_(self) -> Array:
        return self._record.factors.items.rows[:-1, 1 : 1 + self._n_factors].copy()

    @property
    def user_biases_(self) -> Array:
        return self._record.factors.users.rows[:-1, 0].copy()

    @property
    def item_biases_(self) -> Array:
        return self._record.factors.items.rows[:-1, 0].copy()

    @property
    def thresholds_(self) -> Array:
        """For each of `users_`, the scores at which the predicted level passes from one of `levels_` to the next."""
        return self._record.factors.thresholds[:-1].copy()

    @property
    def _n_factors(self) -> int:
        return self._record.factors.n_dimensions

    def updated(
        self, new_ratings: Any, *, item_features: Any = None, user_features: Any = None, categorical: Any = ()
    ) -> Self:
        """Return a new model that has taken in new users, items and ratings, without a refit.

        A new rating replaces the same user's old rating of the item. Side tables must list the old ids as well as
        the new, because what features mean is learned from the rows that have ratings.
        """
        record, new = self._record, self._read(new_ratings)
        levels = record.scale.encode_new(new.rating)
        record = record.extended(record.users.extended(new.users), record.items.joined_by(new.items))
        users, items = new.users.positions_in(record.users)[new.user], record.items.encode(new.items.ids)[new.item]
        with Workers(self.n_jobs) as workers:
            record = with_ratings(record, users, items, levels, workers)
        held = len(record.histories.indices)
        if replaced := len(self._record.histories.indices) + len(new) - held:
            warn(f"{counted(replaced, 'new rating')} replaced the same user's earlier rating of the item.")
        of_items = None
        if item_features is not None or user_features is not None:
            tables = {"user_features": (user_features, record.users), "item_features": (item_features, record.items)}
            of_users, of_items = read_side_tables(tables, categorical, like=self._table())
            record = record if of_items is None else self._without_delisted(record, of_items)
            record = with_features(record, Features.of(of_users), Features.of(of_items or self._table()))
        users_held, items_held = counted(len(record.users), "user"), counted(len(record.items), "item")
        return self._with_record(
            record, tables={"items": of_items}, updated=f"to {counted(held, 'rating')} by {users_held} of {items_held}"
        )

    def without(self, users: Ids) -> Self:
        """Return a new model that holds neither these users' ids, nor their ratings, nor their tastes.

        What their ratings taught it about the items stays, mixed with everyone else's, until a refit.
        """
        record = self._record
        with blaming("users"):
            positions = record.users.resolve(users, "user", "error", "nothing to forget")
        positions = np.unique(positions[positions >= 0])
        if record.histories.sizes[positions].sum() == len(record.histories.indices):
            raise InputError("These are all the users who have ratings. Delete the model instead.", argument="users")
        record, forgotten = without_users(record, positions), record.users.take(positions)
        held = f"{counted(len(record.histories.indices), 'rating')} by {counted(len(record.users), 'user')}"
        return self._with_record(
            record, forgotten=forgotten, updated=f"to {held} of {counted(len(record.items), 'item')}"
        )
