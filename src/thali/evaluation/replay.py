"""A replay: the held-out log is given to a model step by step, and lists are asked for just before each step."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.engine.snapshots import as_numbers
from thali.errors import InputError, NoDataError, counted, option
from thali.evaluation import metrics
from thali.evaluation.base import Evaluation
from thali.evaluation.event_lists import recommended
from thali.evaluation.event_splits import closing_times, step_numbers
from thali.evaluation.fading import FadingCounts, Stream
from thali.evaluation.metrics import Estimate, Scores
from thali.evaluation.slates import MOST_SLATES, Slates, known_times
from thali.evaluation.splits import span_of
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows

NEVER_UPDATED = "never updated"
_MOST_STEPS, _TUNING_STEPS = 300, 100
_LONGEST_STEP = 150  # events, by default


class Replay(Evaluation):
    """A user who acts in a step, stranger or not, is offered new items, against the first that they choose."""

    headlines = ("ndcg@", "slate_mrr")

    @classmethod
    def of(
        cls,
        model: Any,
        train: Events | None,
        test: Events,
        n: int,
        rng: np.random.Generator,
        impressions: Any = None,
        step: Any = None,
    ) -> Self:
        past = model._events()
        if not can_replay(past, test):
            raise InputError(
                f"{option('split', 'replay')} needs times, and held-out events that come later.", argument="split"
            )
        return cls(model, past, test, n, rng, impressions, step)

    def __init__(
        self, model: Any, past: Events, test: Events, n: int, rng: np.random.Generator, impressions: Any, step: Any
    ) -> None:
        self._test, self._impressions, self._n = test, impressions, n
        self._users, self._items = past.users.extended(test.users), past.items.extended(test.items)
        self._n_known, self._times = len(past.users), _times(test)
        slates = Slates.of(model, test, impressions, self._users, self._items, rng)
        self._items = self._items if slates is None else slates.items

        earlier, later = (_goal_rows(model, log) for log in (past, test))
        columns = zip(self._columns(past, earlier), self._columns(test, later), strict=True)
        user, item, basket, time = map(np.concatenate, columns)
        stream = self._stream = Stream(user, item, basket, time, len(self._items))
        self._rows = np.append(np.full(len(earlier), -1), later)  # each event's row in the held-out log

        first = len(earlier) + int(np.searchsorted(time[len(earlier) :], _times(past).max()))
        cuts = self._cuts(first, step)
        self._steps = stream.steps(cuts, _MOST_STEPS, rng)
        if not self._steps:
            raise NoDataError("No held-out event is of a kind to predict, and on an item that is new to its user.")
        self._wanted = Rows.stacked([each.wanted for each in self._steps])
        self._asked = user[np.concatenate([each.events for each in self._steps])]
        self._slates, self._slate_steps = self._slates_in_steps(slates, rng)

        size = max((len(time) - first) // (len(cuts) - 1), 1)
        tuning = stream.cuts(max(len(earlier) - len(later), len(earlier) // 2), len(earlier), size)
        self._fading = FadingCounts.tuned(stream, stream.steps(tuning, _TUNING_STEPS, rng), n)
        steps = f"{counted(len(self._steps), 'step')} of about {counted(size, 'event')}"
        self.used = f"{counted(len(self._asked), 'list')} in {steps}"
        self.used += "" if self._slates is None else f", and {counted(len(self._slates), 'list')} that users were shown"

    def _columns(self, log: Events, rows: Array) -> tuple[Array, Array, Array, Array]:
        user = np.append(log.users.positions_in(self._users), -1)[log.user[rows]]
        return user, log.items.positions_in(self._items)[log.item[rows]], step_numbers(log)[rows], _times(log)[rows]

    def _cuts(self, first: int, step: Any) -> Array:
        """Cut the held-out events into steps of so many events, or of a span of time."""
        stream, count = self._stream, len(self._stream.time)
        if step is None:
            step = int(np.clip((count - first) // _MOST_STEPS, 1, _LONGEST_STEP))
        if isinstance(step, Integral) or str(step).isdecimal():
            check_value("step", int(step), int, least=1)
            return stream.cuts(first, count, int(step))
        assert self._test.time is not None
        periods = stream.time[first:] // span_of("step", step, self._test.time)
        return np.append(first + np.unique(periods, return_index=True)[1], count)

    def _slates_in_steps(self, slates: Slates | None, rng: np.random.Generator) -> tuple[Slates | None, Array]:
        """Choose among the slates that were shown during the steps, and return the step of each."""
        if slates is None:
            return None, np.zeros(0, int)
        moments = np.append(self._stream.time, np.inf)
        starts, stops = moments[np.array([step[:2] for step in self._steps]).T]
        step = np.searchsorted(starts, slates.times, "right") - 1
        chosen = np.sort(rng.permutation(np.flatnonzero((step >= 0) & (slates.times < stops[step])))[:MOST_SLATES])
        return (slates.take(chosen) if len(chosen) else None), step[chosen]

    def measure(self, model: Any, **options: Any) -> Scores:
        return self._replayed(self._updates(model), options)

    def variants(self, model: Any) -> dict[str, Scores]:
        return {NEVER_UPDATED: self._replayed(repeat(model), {})}

    def baselines(self) -> Iterator[tuple[str, Scores]]:
        scores = self._list_scores(self._fading.lists(self._steps, self._n))
        if self._slates is not None:
            scores |= self._slates.measure(self._fading_slate_scores(self._slates))
        yield "fading counts", scores | {"half_life": Estimate(float(self._fading.half_life))}

    def _fading_slate_scores(self, slates: Slates) -> Array:
        """Score each slate by the half-life that has best ordered those of earlier steps, and at first the lists'."""
        owners, stops = slates.rows.owners(), [step.start for step in self._steps]
        items = np.split(slates.pairs()[1], np.searchsorted(self._slate_steps[owners], np.arange(1, len(stops))))
        scores = np.array(
            [
                np.concatenate([shares[shown] for shares, shown in zip(counts.shares(stops), items, strict=True)])
                for counts in [self._fading, *FadingCounts.choices(self._stream, stops[0])]
            ]
        )
        so_far = np.cumsum([np.append(0, slates.reciprocal_ranks(each)) for each in scores], axis=1)
        best = so_far[:, np.searchsorted(self._slate_steps, self._slate_steps)].argmax(axis=0)
        return scores[best[owners], np.arange(len(owners))]

    def _updates(self, model: Any) -> Iterator[Any]:
        """Yield the model as it stands before each step: it knows all that happened earlier, and nothing else."""
        moments = self._stream.time[[step.start for step in self._steps]]
        events = _batches(self._test, self._times, moments)
        shown = self._impressions
        impressions = repeat(None) if shown is None else _batches(shown, known_times(shown, self._test), moments)
        for batch, slates in zip(events, impressions, strict=False):
            if slates is not None:
                model = model.updated(batch, impressions=slates)
            elif batch is not None:
                model = model.updated(batch)
            yield model

    def _replayed(self, models: Iterable[Any], options: dict[str, Any]) -> Scores:
        lists, slate_scores = [], []
        has_slates = self._slates is not None and not options
        for at, (step, model) in enumerate(zip(self._steps, models, strict=False)):
            rows = self._rows[step.events]
            lists.append(recommended(model, self._test, rows, self._items, n=self._n, repeats="never", **options))
            if has_slates:
                slate_scores.append(self._shown_in(at).scored_by(model))
        scores = self._list_scores(Rows.stacked(lists))
        if self._slates is not None and has_slates:
            scores |= self._slates.measure(np.concatenate(slate_scores))
        return scores | {"fallbacks": Estimate(float((self._asked >= self._n_known).sum()))}

    def _shown_in(self, step: int) -> Slates:
        assert self._slates is not None
        return self._slates.take(np.flatnonzero(self._slate_steps == step))

    def _list_scores(self, lists: Rows) -> Scores:
        scores = metrics.list_metrics(lists, self._wanted, self._n, self._values, self._asked)
        return scores | metrics.catalogue_metrics(lists, len(self._items), None, self._n)


def can_replay(past: Events, test: Events) -> bool:
    if past.time is None or test.time is None:
        return False
    times = as_numbers(test.time)
    return bool(np.median(times) >= as_numbers(past.time).max() and np.ptp(times))


def _times(log: Events) -> Array:
    times = closing_times(log)
    assert isinstance(times, pl.Series)
    return as_numbers(times)


def _goal_rows(model: Any, log: Events) -> Array:
    rows = np.flatnonzero(model._is_goal(log))
    return rows[np.argsort(_times(log)[rows], kind="stable")]


def _batches(data: Any, times: Array, moments: Array) -> Iterator[Any]:
    """Yield, for each moment, the rows that came before it and since the last, or None if there are none."""
    order = np.argsort(times, kind="stable")
    for rows in np.split(order, np.searchsorted(times[order], moments))[:-1]:
        yield data._subset(np.sort(rows)) if len(rows) else None
