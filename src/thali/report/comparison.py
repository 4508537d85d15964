"""A model beside simple baselines on held-out data, and what that comes to in words."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

from thali.errors import collect_notes, stored
from thali.evaluation.base import Evaluation, evaluation_of, quietly_measured
from thali.evaluation.metrics import Estimate
from thali.model.base import Model
from thali.numerics.streams import generator
from thali.report.glossary import BASELINES, Metric, metric_named
from thali.tasks import task_of

Outcome = Literal["ahead", "level", "behind"]
_CLEAR = 2  # standard errors of a difference


@dataclass(frozen=True)
class Contest:
    """One metric's figures: the model's first, and then the baselines'."""

    name: str
    figures: dict[str, Estimate]

    @property
    def metric(self) -> Metric:
        return metric_named(self.name)

    @property
    def own(self) -> Estimate:
        return next(iter(self.figures.values()))

    @property
    def best_baseline(self) -> str | None:
        return max([*self.figures][1:], key=lambda name: self._merit(self.figures[name]), default=None)

    @property
    def outcome(self) -> Outcome | None:
        """How the model stands to the best baseline. Their errors are taken as independent, which is cautious."""
        if self.best_baseline is None:
            return None
        errors = self.own.standard_error, self.figures[self.best_baseline].standard_error
        if None in errors or abs(self.lead) <= _CLEAR * math.hypot(*filter(None, errors)):
            return "level"
        return "ahead" if self.lead > 0 else "behind"

    @property
    def lead(self) -> float:
        own, *others = map(self._merit, self.figures.values())
        return own - max(others)

    def _merit(self, figure: Estimate) -> float:
        return {"higher": figure.value, "lower": -figure.value, "nearer 1": -abs(figure.value - 1)}[self.metric.best]


@dataclass(frozen=True)
class Comparison:
    evaluation: Evaluation
    contests: list[Contest]
    notes: list[str]  # on held-out rows that were left out

    @classmethod
    def of(cls, model: Model[Any], test: Any) -> Self:
        with collect_notes() as notes:
            evaluation = evaluation_of(task_of(model)).of(model, None, test, 10, generator(0))
        evaluation.check_held_out()
        own = quietly_measured(evaluation, model)
        entrants = {type(model).__name__: own, **dict(evaluation.baselines())}
        contests = [
            Contest(metric, {name: scores[metric] for name, scores in entrants.items() if metric in scores})
            for metric in own
        ]
        return cls(evaluation, contests, list(map(stored, notes)))

    @cached_property
    def headlines(self) -> list[Contest]:
        """The contests that decide the verdict."""
        return [
            each for name in self.evaluation.headlines for each in self.contests if each.name == name and each.outcome
        ]

    @property
    def others(self) -> list[Contest]:
        return [each for each in self.contests if each not in self.headlines]

    @property
    def baselines(self) -> dict[str, str]:
        return {name: BASELINES.get(name, "") for each in self.contests for name in [*each.figures][1:]}

    @property
    def verdict(self) -> str:
        outcomes = {each.outcome for each in self.headlines}
        if outcomes == {"ahead"}:
            return "The model beats the simple baselines."
        if outcomes == {"behind"}:
            return "The model does worse than a simple baseline."
        if outcomes == {"ahead", "level"}:
            return "The model beats the simple baselines in part, and the rest is too close to call."
        if "ahead" in outcomes:
            return "The result is mixed: the model beats the simple baselines in part, and loses to one elsewhere."
        if "behind" in outcomes:
            return "The model does not beat the simple baselines, and in part does worse."
        if outcomes and all(each.lead > 0 for each in self.headlines):
            return "The model scores better than the simple baselines, but by too little to be sure on this much data."
        return "This data does not show that the model beats the simple baselines."
