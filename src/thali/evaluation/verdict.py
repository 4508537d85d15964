"""What a table of results comes to, in words. The command and the report both take their verdict from here."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import polars as pl

from thali.evaluation.metrics import FEWEST_GROUPS
from thali.evaluation.results import NO_OPTIONS, VERSUS

Outcome: TypeAlias = Literal["ahead", "too close to call", "behind", "too little data"]

TOO_LITTLE = (
    "There is too little data to compare the model with the baselines: "
    f"that takes at least {FEWEST_GROUPS} held-out users, baskets or links."
)
NOT_CAUSAL = (
    "This is no causal lift: it values what people went on to choose without seeing these lists. "
    "Only an experiment shows what a list earns."
)
_CLEAR = 2  # paired standard errors
_LOWER_IS_BETTER = ("rmse",)


@dataclass(frozen=True)
class Match:
    """A model against one other on one metric."""

    metric: str
    other: str
    own_value: float
    other_value: float
    error: float | None  # of the difference

    @property
    def lead(self) -> float:
        return (self.own_value - self.other_value) * (-1 if self.metric in _LOWER_IS_BETTER else 1)

    @property
    def outcome(self) -> Outcome:
        if self.error is None:
            return "too little data"
        if abs(self.lead) <= max(_CLEAR * self.error, 1e-9):  # or rounding would part equal lists
            return "too close to call"
        return "ahead" if self.lead > 0 else "behind"

    @property
    def is_money(self) -> bool:
        return self.metric.startswith("value@")

    @property
    def change(self) -> str:
        """Word the difference: "12% higher"."""
        gap = self.own_value - self.other_value
        if not gap:
            return "the same"
        share = 100 * abs(gap / self.other_value) if self.other_value else 0
        size = f"{share:,.{int(share < 1)}f}%" if share else f"{abs(gap):.3g}"
        return f"{size} {'higher' if gap > 0 else 'lower'}"


def matches(results: pl.DataFrame, model: str) -> list[Match]:
    values = {(name, metric): value for name, metric, value, _ in results.iter_rows()}
    found = []
    for _, name, difference, error in results.filter(model=model).iter_rows():
        metric, _, other = name.partition(VERSUS)
        if other:
            found.append(Match(metric, other, values[model, metric], values[model, metric] - difference, error))
    return found


def fitted_models(results: pl.DataFrame) -> list[str]:
    """Tell the models from the baselines, which have no fallbacks."""
    return results.filter(metric="fallbacks")["model"].to_list()


def against_baselines(results: pl.DataFrame, model: str) -> list[Match]:
    """Return, for each metric, the match that decides it: a model is ahead only if it is ahead of every baseline."""
    models, by_metric = fitted_models(results), dict[str, list[Match]]()
    for match in matches(results, model):
        if match.other not in models:
            by_metric.setdefault(match.metric, []).append(match)
    return [
        min(same, key=lambda match: (match.outcome != "behind", match.outcome == "ahead", match.lead))
        for same in by_metric.values()
    ]


def verdict(deciding: list[Match]) -> str:
    judged = [match for match in deciding if match.outcome != "too little data" and not match.is_money]
    outcomes = {match.outcome for match in judged}
    if not deciding:
        return "This model keeps too few counts to rebuild the baselines. Fit it again, or use evaluate."
    if not outcomes:
        return TOO_LITTLE
    if outcomes == {"ahead"}:
        return "The model beats the baselines."
    if outcomes == {"behind"}:
        return "The model loses to a baseline."
    if outcomes == {"ahead", "too close to call"}:
        return "The model beats the baselines in part, and the rest is too close to call."
    if "ahead" in outcomes:
        return "The result is mixed: the model beats the baselines in part, and loses to one elsewhere."
    if "behind" in outcomes:
        return "The model loses to a baseline in part, and beats them nowhere."
    if all(match.lead > 0 for match in judged):
        return "The model scores better than the baselines, but by too little to be sure on this much data."
    return "This data does not show that the model beats the baselines."


def verdicts(results: pl.DataFrame) -> dict[str, str]:
    """Say how each model in the results of `thali.evaluate` stands to the baselines, and what list options change."""
    sentences = {}
    for model in fitted_models(results):
        if deciding := against_baselines(results, model):
            sentences[model] = [verdict(deciding)]
        elif deciding := [match for match in matches(results, model) if match.other == model + NO_OPTIONS]:
            sentences[model] = [f"With the options: {'; '.join(map(_effect, deciding))}."]
        if any(match.is_money for match in deciding) and model + NO_OPTIONS not in results["model"]:
            sentences[model].append(f"Value is measured offline. {NOT_CAUSAL}")
    return {model: " ".join(parts) for model, parts in sentences.items()}


def _effect(match: Match) -> str:
    doubt = "" if match.outcome in ("ahead", "behind") else f" ({match.outcome})"
    return f"{match.metric} is {match.change}{doubt}"
