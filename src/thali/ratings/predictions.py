"""The queries of every rating model: predictions and lists. Ids end here."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Unpack

import numpy as np
import polars as pl

from thali.data.ids import Id, Ids, Unknown, Vocabulary, as_list, is_one
from thali.errors import InputError, blaming, counted, examples, option, shown, warn
from thali.model.base import Model
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.ratings.queries.lists import BLOCK_PAIRS, Requests, audience_of, expected_ratings, lists_for, recommendations
from thali.ratings.queries.reasons import contributions
from thali.ratings.queries.similarity import search_vectors, similarities
from thali.ratings.queries.tastes import folded_tastes
from thali.ratings.queries.updates import newcomer
from thali.ratings.record.fitted import RatingRecord
from thali.selection.lists import pick
from thali.selection.options import BatchArguments, ListArguments, ListOptions, list_query


@dataclass(kw_only=True, eq=False)
class RatingQueries(Model[RatingRecord]):
    _record_type: ClassVar[Any] = RatingRecord

    @property
    def _ids(self) -> dict[str, Vocabulary]:
        return {"users": self._record.users, "items": self._record.items}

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
        disliking it and by closeness to what they disliked. `rating` is the expected rating.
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
        self,
        ratings: Mapping[Any, float],
        *,
        context: Mapping[str, Any] | None = None,
        unknown: Unknown = "error",
        **arguments: Unpack[ListArguments],
    ) -> pl.DataFrame:
        """Return the best items for someone new, from their `{item: rating}`: item, score, rating.

        `context` gives their cells of the user table, such as `{"age": 25}`. An unknown value counts as a blank.
        """
        record, history, features = self._record, self._history(ratings, unknown), self._features(context)
        options, requests = self._options(arguments), Requests(history, folded_tastes(record, history), features)
        lists = lists_for(record, requests, newcomer(record, history, features), np.zeros(1, np.int32), options)
        return pl.DataFrame(self._columns(lists))

    def _features(self, context: Mapping[str, Any] | None) -> Array | None:
        if context is not None and not isinstance(context, Mapping):
            problem = f"context must be a mapping such as {{'age': 25}}, but got {shown(context)}."
            raise InputError(problem, argument="context")
        if not context:
            return None
        if (table := self._record.user_features) is None:
            problem = f"{option('context')} reads the user table, and this model has none"
            raise InputError(f"{problem}. Fit or update it with {option('user_features')}.", argument="context")
        return table.of_context(context)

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
        scores = similarities(record, position) if position >= 0 else record.ease.counts / record.ease.counts.max()
        best = pick(scores[None], options, record.variety, linear=True)
        return self._scored(best.indices, best.values)

    @list_query
    def explain(
        self, user: Id, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]
    ) -> pl.DataFrame:
        """Return the user's likes that raise this item's score, and what each adds to its log: item, score, rating."""
        record = self._record
        person = record.users.resolve_one(user, "user", unknown, "nothing to explain")
        with blaming("item"):
            target = record.items.resolve_one(item, "item", unknown, "nothing to explain")
        options = self._options(arguments)
        history = record.history_of(np.array([person]))
        history = history.where(history.data >= record.scale.disliked)
        scores = np.full((1, len(record.items)), -np.inf, np.float32)
        if target >= 0 and len(history.indices):
            effects = contributions(record, person, history, target)
            reasons = (effects > 0) & (history.indices != target) & (history.data >= record.scale.liked)
            scores[0, history.indices[reasons]] = np.log(effects[reasons])
        best = pick(scores, options, record.variety)
        ratings = record.scale.levels[history.data[np.searchsorted(history.indices, best.indices)]]
        return self._scored(best.indices, np.exp(best.data), rating=ratings)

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

    def _scored(self, positions: Array, scores: Array | None, **more: Array) -> pl.DataFrame:
        items = self._record.items
        columns = {"item": items.decode(positions), "score": np.asarray(scores, np.float64), **more}
        return pl.DataFrame(columns | items.name_column(positions))
