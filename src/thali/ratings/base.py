"""Fitting and every query, for all rating models. A model adds its settings and `_train`."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self, Unpack

import numpy as np
import polars as pl

from thali.data.features import Features
from thali.data.files import PathLike
from thali.data.ids import Id, Ids, Unknown, Vocabulary, as_list, is_one
from thali.data.items import SideTable
from thali.data.ratings import read_ratings
from thali.data.side import read_side_tables
from thali.errors import InputError, blaming, collect_notes, counted, examples, shown, warn
from thali.model.base import Model
from thali.model.run import Run
from thali.model.settings import check_settings, check_value
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks
from thali.ratings.fit.choice import ChoicePlan
from thali.ratings.fit.observed import Observed
from thali.ratings.fit.source import RatingMatrix, RatingSource, open_ratings
from thali.ratings.fit.spectrum import Spectrum
from thali.ratings.fit.stages import fit_record
from thali.ratings.queries.cold_start import with_features
from thali.ratings.queries.likeness import likenesses, search_vectors
from thali.ratings.queries.lists import BLOCK_PAIRS, audience_of, expected_ratings, lists_for, recommendations
from thali.ratings.queries.reasons import contributions
from thali.ratings.queries.updates import newcomer, with_outliers, with_ratings, without_unrated, without_users
from thali.ratings.record.factors import Factors
from thali.ratings.record.fitted import RatingRecord
from thali.selection.lists import pick
from thali.selection.options import BatchArguments, ListArguments, ListOptions, list_query


@dataclass(kw_only=True, eq=False)
class RatingBase(Model[RatingRecord]):
    """`liked` is the lowest rating that counts as liking; by default, 70% of the way up the scale."""

    liked: float | None = None

    _record_type: ClassVar[Any] = RatingRecord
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
        record, old = self._record, self._table()
        if old is not None:
            is_delisted = (record.items.positions_in(old.ids) >= 0) & (record.items.positions_in(table.ids) < 0)
            record = without_unrated(record, is_delisted)
        return with_features(record, None, Features.of(table))

    @property
    def _ids(self) -> dict[str, Vocabulary]:
        return {"users": self._record.users, "items": self._record.items}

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

    def predict(self, users: Ids, items: Ids) -> Array:
        """Return each pair's expected rating. A lone user or item is paired with all of the other list.

        An unknown user or item counts as a typical one, with a warning.
        """
        return expected_ratings(self._record, self._record.factors, *self._pairs(users, items))

    def predict_level(self, users: Ids, items: Ids) -> Array:
        """Return each pair's median rating, which is one of `levels_`, and has the least absolute error."""
        record, (users, items) = self._record, self._pairs(users, items)
        result = np.empty(len(users))
        for block in blocks(len(users), BLOCK_PAIRS):
            result[block] = record.scale.levels[
                (record.factors.exceedances(users[block], items[block]) > 0.5).sum(axis=1)
            ]
        return result

    def predict_proba(self, users: Ids, items: Ids) -> Array:
        """Return the probability of each of `levels_` (pairs x levels)."""
        record, (users, items) = self._record, self._pairs(users, items)
        result = np.empty((len(users), len(record.scale)))
        for block in blocks(len(users), BLOCK_PAIRS):
            above = record.factors.exceedances(users[block], items[block])
            result[block] = np.diff(1 - above, prepend=0, append=1)
        return result

    def _pairs(self, users: Ids, items: Ids) -> tuple[Array, Array]:
        left = self._record.users.lookup(users, "user", "predicted as for a typical user")
        with blaming("items"):
            right = self._record.items.lookup(items, "item", "predicted as for a typical item")
        if len(left) != len(right) and not (is_one(users) or is_one(items)):
            sizes = f"{counted(len(left), 'user')} and {counted(len(right), 'item')}"
            raise InputError(f"users and items must be as long as each other, but got {sizes}.", argument="items")
        left, right = np.broadcast_arrays(left, right)
        return left, right

    @list_query
    def recommend(
        self, users: Ids, *, unknown: Unknown = "error", cluster: str | None = None, **arguments: Unpack[BatchArguments]
    ) -> pl.DataFrame:
        """Return the best unrated items for one user or many: user, rank, item, score, rating.

        `score` is the chance of choosing the item next, times the chance of liking it, lowered by the chance of
        disliking it. `rating` is the expected rating.
        An unknown user in a batch gets popular, well-liked items and a warning.
        """
        record = self._record
        users = users if is_one(users) else as_list(users)
        positions = record.users.resolve(users, "user", unknown, "given popular, well-liked items")
        options = self._options(arguments)
        options = options.barring(arguments.get("exclude_pairs"), users, record.items)
        lists = recommendations(positions, options, record, self.n_jobs, cluster)
        owners = record.users.echo(users, positions, lists.owners())
        return pl.DataFrame({"user": owners, "rank": lists.places() + 1, **self._columns(lists)})

    @list_query
    def recommend_for(
        self, ratings: Mapping[Any, float], *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]
    ) -> pl.DataFrame:
        """Return the best items for someone new, from their `{item: rating}`: item, score, rating."""
        record, history = self._record, self._history(ratings, unknown)
        options = self._options(arguments)
        lists = lists_for(record, newcomer(record, history), np.zeros(1, np.int32), history, options)
        return pl.DataFrame(self._columns(lists))

    def _history(self, ratings: Mapping[Any, float], unknown: Unknown) -> Rows:
        record = self._record
        if not hasattr(ratings, "items"):
            raise InputError(f"ratings must map items to ratings, such as {{'Alien': 5}}, but got {shown(ratings)}.")
        pairs = list(ratings.items())
        for item, rating in pairs:
            if not isinstance(rating, Real | np.bool_) or not abs(rating) < 1e300:
                raise InputError(f"The rating of {shown(item)} must be a number, but got {shown(rating)}.")
        ids = [item for item, _ in pairs]
        levels = record.scale.encode_new(np.array([rating for _, rating in pairs], np.float64))
        positions = record.items.resolve_set(ids, "item", unknown, "left out of the ratings")
        known = np.flatnonzero(positions >= 0)[::-1]
        items, lasts = np.unique(positions[known], return_index=True)
        if len(items) < len(known):
            repeats = examples(ids[at] for at in np.delete(known, lasts))
            warn(f"{counted(len(known) - len(items), 'item')} rated twice ({repeats}): the last rating stands.")
        return Rows.one(items, levels[known[lasts]])

    def _columns(self, lists: Rows) -> dict[str, Any]:
        items = self._record.items
        columns = {"item": items.decode(lists.indices), "score": lists.data[:, 0], "rating": lists.data[:, 1]}
        return columns | items.name_column(lists.indices)

    @list_query
    def similar(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items that the same people choose and like: item, score. The fallback is the most rated."""
        record = self._record
        position = record.items.resolve_one(item, "item", unknown, "given the most rated items")
        options = self._options(arguments)
        scores = likenesses(record, position) if position >= 0 else record.choice.counts / record.choice.counts.max()
        best = pick(scores[None], options, record.variety, linear=True)
        return self._scored(best.indices, best.values)

    @list_query
    def explain(
        self, user: Id, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]
    ) -> pl.DataFrame:
        """Return the user's rated items that raise this item's score, and what each adds to its log: item, score."""
        record = self._record
        person = record.users.resolve_one(user, "user", unknown, "nothing to explain")
        with blaming("item"):
            target = record.items.resolve_one(item, "item", unknown, "nothing to explain")
        options = self._options(arguments)
        history = record.history_of(np.array([person]))
        scores = np.full((1, len(record.items)), -np.inf, np.float32)
        if target >= 0 and len(history.indices):
            effects = contributions(record, person, history, target)
            reasons = (effects > 0) & (history.indices != target)
            scores[0, history.indices[reasons]] = np.log(effects[reasons])
        best = pick(scores, options, record.variety)
        return self._scored(best.indices, np.exp(best.data))

    def audience(self, item: Id, *, n: int = 10) -> pl.DataFrame:
        """Return the users, of those who have not rated it, for whom the item scores highest: user, score."""
        record = self._record
        check_value("n", n, int, least=0)
        best = audience_of(record, record.items.require(item, "item"), min(int(n), len(record.users)))
        return pl.DataFrame({"user": record.users.decode(best.indices), "score": best.data.astype(np.float64)})

    def item_vectors(self) -> pl.DataFrame:
        """Return a unit vector for each item, whose cosines rank nearly as `similar` does: item, vector."""
        items, positions = self._record.items, np.arange(len(self._record.items))
        columns = {"item": items.decode(positions), "vector": pl.Series(search_vectors(self._record))}
        return pl.DataFrame(columns | items.name_column(positions))

    def _options(self, arguments: ListArguments) -> ListOptions:
        return ListOptions.of(self._record.items, self._table(), arguments)

    def _scored(self, positions: Array, scores: Array | None) -> pl.DataFrame:
        items = self._record.items
        columns = {"item": items.decode(positions), "score": np.asarray(scores, np.float64)}
        return pl.DataFrame(columns | items.name_column(positions))

    def updated(
        self, new_ratings: Any, *, item_features: Any = None, user_features: Any = None, categorical: Any = ()
    ) -> Self:
        """Return a new model that has taken in new users, items and ratings, without a refit.

        A new rating replaces the same user's old rating of the item. Side tables must list the old ids as well as
        the new, because what features mean is learned from the rows that have ratings.
        """
        record, new = self._record, read_ratings(new_ratings)
        levels = record.scale.encode_new(new.rating)
        # A name stands for its item here, as in a query.
        fresh = new.items.take(np.flatnonzero(record.items.encode(new.items.ids) < 0))
        record = record.extended(record.users.extended(new.users), record.items.extended(fresh))
        users, items = new.users.positions_in(record.users)[new.user], record.items.encode(new.items.ids)[new.item]
        with Workers(self.n_jobs) as workers:
            record = with_ratings(record, users, items, levels, workers)
        held = len(record.histories.indices)
        if replaced := len(self._record.histories.indices) + len(new) - held:
            warn(f"{counted(replaced, 'new rating')} replaced the same user's earlier rating of the item.")
        of_items = None
        if item_features is not None or user_features is not None:
            tables = {"user_features": (user_features, record.users), "item_features": (item_features, record.items)}
            of_users, of_items = read_side_tables(tables, categorical)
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
