"""An evaluation of event models: each user's list, against what they did next."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.ids import Vocabulary
from thali.data.pairs import Pairs
from thali.engine.snapshots import as_numbers, decay
from thali.errors import InputError, counted, option, warn
from thali.evaluation import metrics
from thali.evaluation.base import Evaluation, given_lists
from thali.evaluation.metrics import Estimate, Scores
from thali.evaluation.splits import SplitPlan, random_splits, time_splits
from thali.events.event_model import EventModel, Repeats
from thali.events.fit.coding import people_return
from thali.events.record.history import History
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import find, pack, run_starts
from thali.numerics.rows import Rows
from thali.selection.top import top_entries

_MOST_LISTS = 10_000
_LEAST_KNOWN = 0.1  # of the test period's users
_TRENDING, _USUAL = 0.25, 1.5  # the baselines' half-lives, in periods
_USUAL_STEPS = 8.0  # the same, for a log with no times

Lister = Callable[[Array, Repeats], Rows]  # (users, repeats) -> their lists


class EventEvaluation(Evaluation):
    """Three questions: a user's next basket, the repeats in it, and all the later items that are new to them."""

    headlines = ("ndcg@10", "repeat_ndcg@10", "new_ndcg@10")

    @classmethod
    def of(cls, model: EventModel, train: Events | None, test: Events, n: int, rng: np.random.Generator) -> Self:
        return cls(model._record, test, n, rng)  # the record holds all of the training log

    @classmethod
    def parts(cls, data: Events, plan: SplitPlan, rng: np.random.Generator) -> Iterator[tuple[Events, Events]]:
        steps = data._steps()
        step = np.arange(len(steps) - 1).repeat(np.diff(steps))
        is_ordered = data.time is not None or data.position is not None
        has_steps = people_return(data.user[steps[:-1]])
        forward = "time" if data.time is not None else "last"
        split = plan.split or (forward if is_ordered and has_steps else "random")
        if split == "time":
            folds = list(time_splits(replace(plan, split="time"), _closing_times(data, step)))
            train, test = (np.setdiff1d(data.user[rows], -1) for rows in folds[-1])
            if plan.split is None and np.isin(test, train).mean() < _LEAST_KNOWN:
                warn("Few of the latest users were seen earlier, so each user's last basket is held out instead.")
                split = "last"
        if split == "last":
            if not is_ordered:
                raise InputError(f"{option('split', 'last')} needs a column of times or positions.", argument="split")
            folds = list(_last_steps(data.user, step, plan.folds))
        elif split == "random":
            by_basket = data.basket is not None and has_steps
            groups = step if by_basket else np.unique(pack(data.user, data.item), return_inverse=True)[1]
            folds = list(random_splits(groups, plan.folds, plan.test_size, rng))
        for train, test in folds:
            yield data._subset(train), data._subset(test)

    def __init__(self, record: Any, test: Events, n: int, rng: np.random.Generator) -> None:
        self._n, self._history, self._clock = n, record.evidence.history, record.evidence.clock
        self._users: Vocabulary = record.users
        self._n_items, self._items = record.evidence.n_items, record.items.extended(test.items)
        steps = test._steps()
        step = np.arange(len(steps) - 1).repeat(np.diff(steps))
        user = np.append(test.users.positions_in(self._users), -1)[test.user]
        self._strangers = int((test.users.positions_in(self._users) < 0).sum())
        counts = user >= 0
        if test.kinds is not None and len(record.coding.kinds):
            kinds = test.kinds.positions_in(record.coding.kinds)
            counts &= ((kinds >= 0) & (kinds < record.coding.n_goals))[test.event]
        if not counts.any():
            raise InputError("No held-out event is of a user in the training data, and of a kind to predict.")
        user, step, item = user[counts], step[counts], test.items.positions_in(self._items)[test.item][counts]

        is_next = np.ones(len(user), bool)
        self._is_one_step = record.coding.has_steps and (test.time is not None or test.position is not None)
        if self._is_one_step:
            firsts = run_starts(user)
            is_next = step == step[firsts][firsts.cumsum() - 1]
        self._had = _distinct(self._history.items.where(self._history.is_goal).keys(), self._history.n_people)
        is_repeat = find(self._had.keys(), pack(user, item)) >= 0
        is_asked = np.isin(user, rng.permutation(np.unique(user))[:_MOST_LISTS])
        questions: dict[Repeats, Array] = {"mix": is_next}
        if (is_next & is_repeat).any():
            questions |= {"only": is_next & is_repeat, "never": ~is_repeat}
        self._wanted = {
            repeats: _distinct(pack(user, item)[rows & is_asked], len(self._users))
            for repeats, rows in questions.items()
            if (rows & is_asked).any()
        }
        self._has_repeats = len(questions) > 1
        self._holders = Rows.from_pairs(self._had.indices, self._had.owners(), self._n_items)
        asked = counted(int(np.count_nonzero(self._wanted["mix"].sizes)), "user")
        self.used = f"what {asked} took {'next' if self._is_one_step else 'besides'}"
        is_seen = is_repeat
        if self._clock.period and test.time is not None:
            latest = self._history.time[self._history.starts[user + 1] - 1]
            is_seen = is_seen & (as_numbers(test.time)[counts] <= latest)
        is_certain = not record.evidence.has_repeats or (self._clock.period and test.time is not None)
        self._was_trained_on = is_seen.mean() > 0.5 if is_certain else is_seen.all()

    def check_held_out(self) -> None:
        if self._was_trained_on:
            raise InputError("The held-out events are ones that the model was trained on. Give later events.")

    def measure(self, model: EventModel) -> Scores:
        calibration: Scores = {}

        def lists(users: Array, repeats: Repeats) -> Rows:
            found = model.recommend(self._users.decode(users), n=self._n, repeats=repeats)
            sizes = np.bincount(self._users.encode(found["user"]), minlength=len(self._users))[users]
            rows = Rows(starts_of(sizes), self._items.encode(found["item"]))
            if repeats == "mix" and self._is_one_step and "probability" in found:
                hits = (find(self._wanted["mix"].take(users).keys(), rows.keys()) >= 0).sum()
                calibration.update({"expected/hits": Estimate(found["probability"].sum() / hits)} if hits else {})
            return rows

        return self._scores(lists) | calibration | {"fallbacks": Estimate(float(self._strangers))}

    def measure_lists(self, lists: Pairs) -> Scores:
        given = given_lists(lists, self._users, self._items, len(self._items))
        return self._scores(lambda users, repeats: self._kept(given.take(users), users, repeats))

    def baselines(self) -> Iterator[tuple[str, Scores]]:
        history, clock = self._history, self._clock
        sellers = trending = np.bincount(history.item, history.is_goal, self._n_items)
        yield "best sellers", self._scores(lambda users, repeats: self._general(sellers, users, repeats))
        if clock.period:
            fresh = decay(clock.now - history.time, _TRENDING * clock.period)
            trending = np.bincount(history.item, history.is_goal * fresh, self._n_items)
            yield "trending", self._scores(lambda users, repeats: self._general(trending, users, repeats))
        if self._has_repeats:
            yield "your usual", self._scores(lambda users, repeats: self._usual(trending, users, repeats))

    def _scores(self, lister: Lister) -> Scores:
        scores: Scores = {}
        for repeats, wanted in self._wanted.items():
            users = np.flatnonzero(wanted.sizes)
            lists = lister(users, repeats).head(self._n)
            found = metrics.list_metrics(lists, wanted.take(users), self._n)
            if repeats == "mix":
                scores |= found | metrics.catalogue_metrics(lists, self._n_items, self._holders, self._n)
            else:
                prefix = "repeat" if repeats == "only" else "new"
                scores |= {f"{prefix}_{name}": found[name] for name in found if name.startswith(("ndcg", "recall"))}
        return scores

    def _kept(self, lists: Rows, users: Array, repeats: Repeats) -> Rows:
        if repeats == "mix":
            return lists
        is_repeat = find(self._had.take(users).keys(), pack(lists.owners(), lists.indices.clip(0))) >= 0
        return lists.where((is_repeat & (lists.indices >= 0)) == (repeats == "only"))

    def _general(self, scores: Array, users: Array, repeats: Repeats) -> Rows:
        """Rank by one score for everyone. Where nobody repeats, what a user has had is left out."""
        had = self._had.take(users)
        if repeats == "only":
            return self._best(Rows(had.starts, had.indices, scores[had.indices]))
        repeats = repeats if self._has_repeats else "never"
        starts = starts_of(np.minimum(self._n + had.sizes * (repeats == "never"), len(scores)))
        places = np.arange(starts[-1]) - starts[:-1].repeat(np.diff(starts))
        return self._kept(Rows(starts, np.argsort(-scores, kind="stable").astype(np.int32)[places]), users, repeats)

    def _usual(self, trending: Array, users: Array, repeats: Repeats) -> Rows:
        """Rank a user's own items by their decayed counts, and fill up with what is trending."""
        new = self._general(trending, users, "never")
        if repeats == "never":
            return new
        own = self._history.take(users)
        keys, entries = np.unique(own.items.keys()[own.is_goal], return_inverse=True)
        counts = np.bincount(entries, self._freshness(own)[own.is_goal], len(keys))
        counts *= 1 + 1e-3 * trending[keys.astype(np.int32)] / trending.max()  # breaks ties
        usual = self._best(Rows.from_keys(keys, len(users), counts))
        return usual if repeats == "only" else usual.beside(new)

    def _freshness(self, own: History) -> Array:
        if self._clock.period:
            return decay(self._clock.now - own.time, _USUAL * self._clock.period)
        steps = own.opens.cumsum()
        return decay((steps[own.starts[1:] - 1].repeat(own.items.sizes) - steps) * self._clock.ordered, _USUAL_STEPS)

    def _best(self, scored: Rows) -> Rows:
        starts, entries = top_entries(scored.data.astype(np.float32), scored.starts, self._n)
        return Rows(starts, scored.indices[entries])


def _closing_times(log: Events, step: Array) -> pl.Series | None:
    """Give each row its basket's latest time, so that a cut keeps baskets whole and trains on nothing later."""
    if log.time is None:
        return None
    return pl.DataFrame({"step": step, "time": log.time}).select(pl.max("time").over("step"))["time"]


def _distinct(keys: Array, n_rows: int) -> Rows:
    return Rows.from_keys(np.unique(keys), n_rows)


def _last_steps(user: Array, step: Array, folds: int) -> Iterator[tuple[Array, Array]]:
    """Hold out each user's last step, and in earlier folds the ones before it. A user's first step always trains."""
    firsts = run_starts(user)
    person = firsts.cumsum() - 1
    back = step[np.append(firsts[1:], True)][person] - step
    may_go = (user >= 0) & (step > step[firsts][person])
    for fold in range(folds - 1, -1, -1):
        if not (held := may_go & (back == fold)).any():
            raise InputError(f"No user has more than {fold + 1} baskets or events, so none can be held out.")
        yield np.flatnonzero(~may_go | (back > fold)), np.flatnonzero(held)


EVALUATION = EventEvaluation
