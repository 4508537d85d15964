"""Event models: each user's list, against what they did next."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from thali.data.containers import Events
from thali.data.pairs import Pairs
from thali.errors import InputError, counted
from thali.evaluation import metrics
from thali.evaluation.base import Evaluation, given_lists, require_known
from thali.evaluation.event_baselines import Counts, Repeats, counting_baselines
from thali.evaluation.event_lists import recommended
from thali.evaluation.event_splits import event_folds, is_ordered, step_numbers, unseen_events, users_return
from thali.evaluation.metrics import Estimate, Scores
from thali.evaluation.slates import MOST_SLATES, Slates
from thali.evaluation.splits import SplitPlan
from thali.numerics.arrays import Array
from thali.numerics.keys import find, pack, run_starts
from thali.numerics.rows import Rows

_MOST_LISTS = 10_000
_MOST_STRANGERS = 2_000


class _Cases(NamedTuple):
    """Some users, each with their first held-out row and the items that their list should hold."""

    users: Array
    rows: Array
    wanted: Rows
    repeats: Repeats


class EventEvaluation(Evaluation):
    """It asks for a user's next basket, the repeats in it, their later new items, and a stranger's first basket."""

    headlines = ("ndcg@", "repeat_ndcg@", "new_ndcg@", "slate_mrr")

    @classmethod
    def of(
        cls, model: Any, train: Events | None, test: Events, n: int, rng: np.random.Generator, impressions: Any = None
    ) -> Self:
        require_known(model, test.items)
        return cls(model, test, n, rng, impressions)

    @classmethod
    def parts(cls, data: Events, plan: SplitPlan, rng: np.random.Generator) -> Iterator[tuple[Events, Events]]:
        for train, test in event_folds(data, plan, rng):
            yield data._subset(train), data._subset(test)

    @classmethod
    def unseen(cls, model: Any, test: Events) -> Events:
        return unseen_events(model, test)

    def __init__(self, model: Any, test: Events, n: int, rng: np.random.Generator, impressions: Any) -> None:
        past = self._past = model._events()
        self._test, self._n, self._was_goal = test, n, model._is_goal(past)
        self._users, self._items = past.users.extended(test.users), past.items.extended(test.items)
        self._slates = Slates.of(model, test, impressions, self._users, self._items, rng)
        if self._slates is not None:
            self._slates = self._slates.take(np.sort(rng.permutation(len(self._slates))[:MOST_SLATES]))
            self._users, self._items = self._slates.users, self._slates.items
        pairs = pack(past.user, past.item)[self._was_goal & (past.user >= 0)]
        self._had = Rows.from_keys(np.unique(pairs), len(self._users))
        self._holders = Rows.from_pairs(self._had.indices, self._had.owners(), len(past.items))
        self._is_one_step = users_return(past) and is_ordered(test)
        self._cases = self._choose_cases(np.flatnonzero(model._is_goal(test) & (test.user >= 0)), rng)
        self._has_repeats = "repeat_" in self._cases
        self.used = (
            f"what {counted(len(self._cases[''].users), 'user')} chose {'next' if self._is_one_step else 'besides'}"
        )
        self.used += "" if self._slates is None else f", and {counted(len(self._slates), 'list')} that they were shown"

    def _choose_cases(self, rows: Array, rng: np.random.Generator) -> dict[str, _Cases]:
        """Sort the held-out goal rows into cases, by the prefix of their metrics."""
        test = self._test
        user = test.users.positions_in(self._users)[test.user[rows]]
        keys = pack(user, test.items.positions_in(self._items)[test.item[rows]])
        is_known = user < len(self._past.users)
        if not is_known.any():
            raise InputError("No held-out event is of a user in the training data, and of a kind to predict.")
        firsts, step = run_starts(user), step_numbers(test)[rows]
        is_next = (step == step[firsts][firsts.cumsum() - 1]) | (not self._is_one_step)
        is_repeat = find(self._had.keys(), keys) >= 0
        is_asked = np.isin(user, rng.permutation(np.unique(user[is_known]))[:_MOST_LISTS])
        is_stranger = np.isin(user, rng.permutation(np.unique(user[~is_known]))[:_MOST_STRANGERS])

        def cases(marked: Array, repeats: Repeats) -> _Cases:
            users, first = np.unique(user[marked], return_index=True)
            wanted = Rows.from_keys(np.unique(keys[marked]), len(self._users)).take(users)
            return _Cases(users, rows[marked][first], wanted, repeats)

        found = {"": cases(is_asked & is_next, "mix")}
        if (is_asked & is_next & is_repeat).any():
            found["repeat_"] = cases(is_asked & is_next & is_repeat, "only")
            found["new_"] = cases(is_asked & ~is_repeat, "never")
        found["stranger_"] = cases(is_stranger & is_next, "mix")
        return {prefix: each for prefix, each in found.items() if len(each.users)}

    def measure(self, model: Any, **options: Any) -> Scores:
        def ask(cases: _Cases) -> Rows:
            return recommended(model, self._test, cases.rows, self._items, n=self._n, repeats=cases.repeats, **options)

        scores = self._scores(ask)
        if self._slates is not None and not options:
            scores |= self._slates.measure(self._slates.scored_by(model))
        strangers = (self._test.users.positions_in(self._past.users) < 0).sum()
        return scores | {"fallbacks": Estimate(float(strangers))}

    def measure_lists(self, lists: Pairs) -> Scores:
        given = given_lists(lists, self._users, self._items, len(self._items))

        def kept(cases: _Cases) -> Rows:
            own = given.take(cases.users)
            is_repeat = find(self._had.take(cases.users).keys(), own.keys()) >= 0
            return own if cases.repeats == "mix" else own.where(is_repeat == (cases.repeats == "only"))

        return self._scores(kept)

    def baselines(self) -> Iterator[tuple[str, Scores]]:
        for name, counts in counting_baselines(self._past, self._was_goal, self._had, len(self._items)):
            if name == "your usual" and not self._has_repeats:
                continue
            scores = self._scores(partial(self._counted_lists, counts))
            if self._slates is not None:
                scores |= self._slates.measure(counts.scores(*self._slates.pairs()))
            yield name, scores

    def _counted_lists(self, counts: Counts, cases: _Cases) -> Rows:
        """Where nobody repeats, what a user has had is left out."""
        return counts.lists(cases.users, cases.repeats if self._has_repeats else "never", self._n)

    def _scores(self, lists_for: Callable[[_Cases], Rows]) -> Scores:
        scores: Scores = {}
        for prefix, cases in self._cases.items():
            lists = lists_for(cases).head(self._n)
            found = metrics.list_metrics(lists, cases.wanted, self._n, self._values)
            if prefix:
                scores |= {prefix + name: found[name] for name in found if name.startswith(("ndcg", "recall"))}
                continue
            scores |= found | metrics.catalogue_metrics(lists, len(self._past.items), self._holders, self._n)
            hits = (find(cases.wanted.keys(), lists.keys()) >= 0).sum()
            if self._is_one_step and lists.values is not None and hits:
                scores["expected/hits"] = Estimate(float(lists.values.sum() / hits))
        return scores


EVALUATION = EventEvaluation
