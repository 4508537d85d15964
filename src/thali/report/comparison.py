"""A fitted model beside the baselines on held-out data: the table that `evaluate` would give, laid out for the page."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from thali.errors import NoDataError, Note, collect_notes, stored
from thali.evaluation.base import Evaluation, evaluation_of, require_rows
from thali.evaluation.replay import NEVER_UPDATED, Replay, can_replay
from thali.evaluation.results import NO_OPTIONS, VERSUS, as_table, model_scores, with_baselines, written
from thali.evaluation.runs import has_stream
from thali.evaluation.slates import cut_impressions
from thali.evaluation.verdict import Match, against_baselines, fitted_models, matches, verdict
from thali.numerics.streams import generator
from thali.report.glossary import BASELINES, Metric, metric_named
from thali.tasks import task_of


class Bar(NamedTuple):
    name: str
    text: str
    share: float  # of the longest
    is_model: bool


class Contest(NamedTuple):
    """One metric's figures: the model's first, and then the baselines'."""

    name: str
    metric: Metric
    bars: list[Bar]


@dataclass(frozen=True)
class Comparison:
    evaluation: Evaluation
    results: pl.DataFrame
    model: str
    notes: list[Note]  # on held-out rows that were left out

    @cached_property
    def plain(self) -> str:
        """The name of the model's figures with no list options."""
        return self.model + NO_OPTIONS * (self.model + NO_OPTIONS in self.results["model"])

    @cached_property
    def deciding(self) -> list[Match]:
        return against_baselines(self.results, self.plain)

    @property
    def verdict(self) -> str:
        return verdict(self.deciding)

    @property
    def accuracy(self) -> list[Match]:
        return [match for match in self.deciding if not match.is_money]

    @property
    def money(self) -> list[Match]:
        return [match for match in self.deciding if match.is_money]

    @property
    def of_options(self) -> list[Match]:
        return [match for match in matches(self.results, self.model) if match.other == self.plain]

    @property
    def of_updates(self) -> list[Match]:
        return [match for match in matches(self.results, self.plain) if match.other.endswith(NEVER_UPDATED)]

    def contests(self, compared: list[Match]) -> list[Contest]:
        return [self._contest(match.metric) for match in compared]

    @property
    def other_contests(self) -> list[Contest]:
        shown = {match.metric for match in self.deciding}
        metrics = self.results.filter(model=self.plain)["metric"]
        return [self._contest(metric) for metric in metrics if metric not in shown and VERSUS not in metric]

    @property
    def baselines(self) -> dict[str, str]:
        return {name: BASELINES[name] for name in self.results["model"] if name in BASELINES}

    @property
    def left_out(self) -> str:
        return " ".join(map(stored, self.notes))

    def _contest(self, metric: str) -> Contest:
        rows, models = self.results.filter(metric=metric).rows(), fitted_models(self.results)
        if self.plain != self.model and not metric.startswith("value@"):  # the options have their own section
            rows = [row for row in rows if row[0] != self.model]
        longest = max(value for _, _, value, _ in rows)
        names = {self.model: f"{self.model}, with the options"} if self.plain != self.model else {}
        bars = [
            Bar(
                names.get(name, name),
                written(metric, value, error),
                value / longest if value > 0 else 0,
                name in models,
            )
            for name, _, value, error in rows
        ]
        return Contest(metric, metric_named(metric), bars)


def comparisons(
    model: Any, test: Any, impressions: Any, value: str | None, n: int, options: Mapping[str, Any]
) -> tuple[Comparison, Comparison | None]:
    """Compare the model as it is and, if the test data carries on its log in time, in a replay."""
    name, task = type(model).__name__, evaluation_of(task_of(model))
    with collect_notes() as notes:
        test = task.unseen(model, require_rows(model._read(test)))
        extras = {} if impressions is None else {"impressions": cut_impressions(impressions, model._events(), test)[1]}
        evaluation = task.of(model, None, test, n, generator(0), **extras)
        evaluation.count_value(model, value)

    def compared(evaluation: Evaluation, options: Mapping[str, Any], notes: list[Note]) -> Comparison:
        scores = with_baselines(evaluation, {name: model_scores(evaluation, name, model, options)}, {})
        return Comparison(evaluation, as_table([scores]), name, notes)

    replay = None
    if has_stream(model) and can_replay(model._events(), test):
        with suppress(NoDataError):
            replay = Replay.of(model, None, test, n, generator(0), **extras)
    return compared(evaluation, options, notes), None if replay is None else compared(replay, {}, [])
