"""The base class of rating models: `fit`, the learned arrays, and changes with no refit."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from thali.data.containers import Ratings
from thali.data.features import Features
from thali.data.files import PathLike
from thali.data.ids import Id, Ids, as_list
from thali.data.items import SideTable
from thali.data.later import refuse_text
from thali.data.side import read_side_tables
from thali.engine.snapshots import as_numbers
from thali.errors import InputError, blaming, collect_notes, counted, warn
from thali.model.run import Run
from thali.model.settings import check_settings
from thali.numerics.arrays import Array
from thali.numerics.threads import Workers
from thali.ratings.fit.ease import EasePlan
from thali.ratings.fit.observed import Observed
from thali.ratings.fit.source import RatingMatrix, RatingSource, open_ratings
from thali.ratings.fit.spectrum import Spectrum
from thali.ratings.fit.stages import fit_record
from thali.ratings.predictions import RatingQueries
from thali.ratings.queries.cold_items import with_item_table
from thali.ratings.queries.forgetting import without_users
from thali.ratings.queries.updates import are_outdated, with_outliers, with_ratings, with_times
from thali.ratings.queries.user_effects import with_user_table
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

    def _ease_plan(self) -> EasePlan:
        return EasePlan()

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
                lambda run: self._build(source, features, of_users, of_items, run),
                reading,
                inputs,
                checkpoint,
                items=of_items,
            )

    def _build(
        self,
        source: RatingSource,
        features: list[Features | None],
        of_users: SideTable | None,
        of_items: SideTable | None,
        run: Run,
    ) -> RatingRecord:
        def learn(matrix: RatingMatrix, spectrum: Spectrum) -> Factors:
            return self._learn(matrix, spectrum, features, run)

        record, aside = fit_record(source, self.liked, self._ease_plan(), learn, run)
        if aside is not None:
            record = with_outliers(record, source.users, source.items, aside, run.workers)
        if (ratings := source.ratings) is not None and (times := _times(ratings)) is not None:
            if aside is not None:  # its users and items now come last
                users, items = ratings.users.positions_in(record.users), ratings.items.positions_in(record.items)
                times = times[np.lexsort((items[ratings.item], users[ratings.user]))]
            record = replace(record, times=times)
        record = record if of_users is None else with_user_table(record, of_users)
        return with_item_table(record, of_items)

    def _table(self, side: str = "items") -> SideTable | None:
        if side != "users":
            return super()._table(side)
        return None if self._record.user_features is None else self._record.user_features.table

    def _record_with(self, table: SideTable) -> RatingRecord:
        """Unrated items that only the old table listed are dropped."""
        record = self._record
        if (old := self._table()) is not None:
            is_delisted = (record.items.positions_in(old.ids) >= 0) & (record.items.positions_in(table.ids) < 0)
            record = record.of_items(np.flatnonzero(~is_delisted | (record.item_counts() > 0)))
        return with_item_table(record, table)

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
        self, new_ratings: Any = None, *, item_features: Any = None, user_features: Any = None, categorical: Any = ()
    ) -> Self:
        """Return a new model that has taken in new users, items and ratings, without a refit.

        A new rating replaces the same user's rating of the item, unless it is dated before that. The rows of a side
        table are added to those that the model has, or replace them, and a row alone adds a user or an item.
        """
        record, new = self._record, None if new_ratings is None else self._read(new_ratings)
        of_users, of_items = self._tables_with(user_features, item_features, categorical)
        if of_users is not None:
            record = with_user_table(record, of_users)
        if new is not None and len(new):
            record = self._with_ratings(record, new)
        if of_items is not None:
            record = with_item_table(record, of_items)
        return self._with_record(record, tables={"items": of_items}, holds=_size(record), latest=new)

    def _with_ratings(self, record: RatingRecord, new: Ratings) -> RatingRecord:
        levels, held = record.scale.encode_new(new.rating), len(record.histories.indices)
        record = record.extended(record.users.appended(new.users), record.items.joined_by(new.items))
        users, items = new.users.positions_in(record.users)[new.user], record.items.encode(new.items.ids)[new.item]
        times = _times(new)
        kept = np.flatnonzero(~are_outdated(record, users, items, times))
        with Workers(self.n_jobs) as workers:
            later = with_ratings(record, users[kept], items[kept], levels[kept], workers)
        if outdated := len(new) - len(kept):
            warn(f"Left out {counted(outdated, 'rating')} older than the same user's rating of the item.")
        if replaced := held + len(kept) - len(later.histories.indices):
            warn(f"{counted(replaced, 'new rating')} replaced the same user's earlier rating of the item.")
        return with_times(later, record, users, items, times)

    def _tables_with(self, of_users: Any, of_items: Any, categorical: Any) -> list[SideTable | None]:
        """Return each side's table with the given rows put in, or None where none are given."""
        given = {"users": of_users, "items": of_items}
        if not as_list(categorical or ()):
            return [None if rows is None else self._put(rows, side, whole=True) for side, rows in given.items()]
        named = {f"{side[:-1]}_features": (rows, self._ids[side]) for side, rows in given.items()}
        read = read_side_tables(named, categorical, like=self._table())
        if read[1] is not None:
            refuse_text("items", self._listed_ids.adopted(read[1].ids), self._listed_ids)
        return [_merged(self._table(side), table) for side, table in zip(given, read, strict=True)]

    def without(self, users: Ids) -> Self:
        """Return a new model without these users' ids, ratings, tastes and rows of the user table.

        The items that only they rated go too, and their part of every count and pair. What stays is their small part in
        the learned weights of items that many others rated, and in the priors.
        """
        record, table = self._record, self._table()
        with blaming("users"):
            positions = record.users.resolve(users, "user", "error", "nothing to forget")
        positions = np.unique(positions[positions >= 0])
        if record.histories.sizes[positions].sum() == len(record.histories.indices):
            raise InputError("These are all the users who have ratings. Delete the model instead.", argument="users")
        is_listed = np.zeros(len(record.items), bool) if table is None else record.items.positions_in(table.ids) >= 0
        with Workers(self.n_jobs) as workers:
            record = with_item_table(without_users(record, positions, is_listed, workers), table)
        return self._with_record(record, holds=_size(record))


def _merged(old: SideTable | None, new: SideTable | None) -> SideTable | None:
    """A column that is now read in another way starts afresh."""
    if old is None or new is None:
        return new
    kinds = {column.label: column.kind for column in new.columns}
    kept = tuple(column for column in old.columns if kinds.get(column.label, column.kind) == column.kind)
    return SideTable(old.ids, kept).put(new)


def _times(ratings: Ratings) -> Array | None:
    if ratings.time is None:
        return None
    return np.nan_to_num(as_numbers(ratings.time)).clip(0, np.iinfo(np.uint32).max).astype(np.uint32)


def _size(record: RatingRecord) -> str:
    users, items = counted(len(record.users), "user"), counted(len(record.items), "item")
    return f"{counted(len(record.histories.indices), 'rating')} by {users} of {items}"
