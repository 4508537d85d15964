"""An evaluation of rating models: predictions of held-out ratings, and lists that should hold the liked ones."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from thali.data.containers import Ratings
from thali.data.pairs import Pairs
from thali.errors import InputError, collect_notes, counted, warn
from thali.evaluation import metrics
from thali.evaluation.base import Evaluation, given_lists, require_known
from thali.evaluation.metrics import Estimate, Scores, mean
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import pack
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.ratings.base import RatingBase
from thali.selection.top import top_n

_MOST_LISTS = 10_000
_BLOCK_SCORES = 4_000_000
_SHRINKAGE = 5.0  # a user's or item's average counts the overall one as this many ratings


class RatingEvaluation(Evaluation):
    """`scale` is any fitted model's: it gives the levels, and the one from which a rating counts as liking."""

    headlines = ("rmse", "ndcg@")

    @classmethod
    def of(cls, model: RatingBase, train: Ratings | None, test: Ratings, n: int, rng: np.random.Generator) -> Self:
        require_known(model, test.items)
        record = model._record
        if train is None:
            rows, given = record.histories, record.scale.levels[record.histories.data]
            train = Ratings(user=rows.owners(), item=rows.indices, rating=given, users=record.users, items=record.items)
        return cls(train, test, record.scale, n, rng)

    @classmethod
    def score(cls, model: RatingBase, test: Ratings) -> float:
        with collect_notes(quiet=True):  # a fold has users that training lacks
            predictions = model.predict(test.users.decode(test.user), test.items.decode(test.item))
        return -metrics.rmse(predictions - test.rating).value

    def __init__(self, train: Ratings, test: Ratings, scale: Any, n: int, rng: np.random.Generator) -> None:
        self._train, self._scale, self._n = train, scale, n
        self._users, self._items = train.users.extended(test.users), train.items.extended(test.items)
        user, item = test.users.positions_in(self._users)[test.user], test.items.positions_in(self._items)[test.item]
        seen = np.isin(pack(user, item), pack(train.user, train.item))
        if seen.all():
            raise InputError("Every held-out rating is of a pair that is in the training data. Give other ratings.")
        if seen.any():
            warn(f"Left out {counted(int(seen.sum()), 'held-out rating')} of pairs that are in the training data.")
        self._user, self._item, self._rating = user[~seen], item[~seen], test.rating[~seen]
        self.used = f"{counted(len(self._user), 'rating')} by {counted(len(np.unique(self._user)), 'user')}"
        self._liked = self._is_liked(self._rating)
        self._asked = np.sort(rng.permutation(np.unique(self._user[self._liked]))[:_MOST_LISTS])
        liked = Rows.from_pairs(self._user[self._liked], self._item[self._liked], len(self._users))
        self._relevant = liked.take(self._asked)
        self._holders = Rows.from_pairs(train.item, train.user, len(train.items))

    def _is_liked(self, ratings: Array) -> Array:
        levels = self._scale.levels
        return self._scale.encode_new(ratings.clip(levels[0], levels[-1])) >= self._scale.liked

    def liking(self, model: RatingBase) -> tuple[Array, Array]:
        """Return the model's chance that each held-out rating is a liking, and whether it was."""
        chances = model.predict_proba(self._users.decode(self._user), self._items.decode(self._item))
        return chances[:, self._scale.liked :].sum(axis=1), self._liked

    def measure(self, model: RatingBase, **options: Any) -> Scores:
        users, items = self._users.decode(self._user), self._items.decode(self._item)
        scores = self._errors(model.predict(users, items), model.predict_level(users, items))
        scores["calibration"] = metrics.calibration_error(*self.liking(model), self._user)
        if len(self._asked):
            lists = model.recommend(self._users.decode(self._asked), n=self._n, unknown="fallback", **options)
            sizes = np.bincount(self._users.encode(lists["user"]), minlength=len(self._users))[self._asked]
            scores |= self._lists(Rows(starts_of(sizes), self._items.encode(lists["item"])))
        unknown = (self._user >= len(self._train.users)) | (self._item >= len(self._train.items))
        return scores | {"fallbacks": Estimate(float(unknown.sum()))}

    def measure_lists(self, lists: Pairs) -> Scores:
        return (
            self._lists(given_lists(lists, self._users, self._items, self._n).take(self._asked))
            if len(self._asked)
            else {}
        )

    def baselines(self) -> Iterator[tuple[str, Scores]]:
        train, levels = self._train, self._scale.levels
        overall, of_user, of_item = train.rating.mean(), np.zeros(len(self._users)), np.zeros(len(self._items))
        for _ in range(5):
            of_item = _shrunk(train.item, train.rating - overall - of_user[train.user], len(of_item))
            of_user = _shrunk(train.user, train.rating - overall - of_item[train.item], len(of_user))
        averages = (overall + of_user[self._user] + of_item[self._item]).clip(levels[0], levels[-1])
        for name, predictions in ("mean", np.full(len(averages), overall)), ("user and item means", averages):
            yield name, self._errors(predictions, levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, predictions)])
        if len(self._asked):
            yield "popularity", self._lists(self._most_liked())

    def _most_liked(self) -> Rows:
        train = self._train
        likes = np.bincount(train.item, self._is_liked(train.rating), len(train.items)).astype(np.float32)
        histories = Rows(starts_of(np.bincount(train.user, minlength=len(self._users))), train.item)
        found = []
        for block in blocks(len(self._asked), _BLOCK_SCORES // len(likes)):
            rated = histories.take(self._asked[block])
            scores = np.tile(likes, (len(rated), 1))
            scores[rated.owners(), rated.indices] = -np.inf
            found.append(top_n(scores, self._n))
        return Rows.stacked(found)

    def _errors(self, expected: Array, level: Array) -> Scores:
        return {
            "rmse": metrics.rmse(expected - self._rating, self._user),
            "mae": mean(np.abs(expected - self._rating), self._user),
            "nmae": metrics.nmae(level - self._rating, self._scale.levels, self._user),
        }

    def _lists(self, lists: Rows) -> Scores:
        scores = metrics.list_metrics(lists, self._relevant, self._n, self._values)
        wanted = {name: scores[name] for name in scores if name.startswith(("precision", "recall", "ndcg", "value"))}
        return wanted | metrics.catalogue_metrics(lists, len(self._train.items), self._holders, self._n)


def _shrunk(owners: Array, residuals: Array, count: int) -> Array:
    return np.bincount(owners, residuals, count) / (np.bincount(owners, minlength=count) + _SHRINKAGE)


EVALUATION = RatingEvaluation
