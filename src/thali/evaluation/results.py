"""The table of results: each model's and baseline's figures, and their paired differences."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from thali.data.pairs import Pairs
from thali.errors import collect_notes
from thali.evaluation.base import Evaluation
from thali.evaluation.metrics import Estimate, Scores, difference, mean

VERSUS = " vs "
NO_OPTIONS = ", no options"


def model_scores(evaluation: Evaluation, name: str, model: Any, options: Mapping[str, Any]) -> dict[str, Scores]:
    """Measure a fitted model and its variants. With list options, the model without them is measured too."""
    with collect_notes(quiet=True):  # unknown ids are counted as fallbacks
        plain = evaluation.measure(model)
        variants = {f"{name}, {way}": scores for way, scores in evaluation.variants(model).items()}
        ruled = evaluation.measure(model, **options) if options else None
    plain = plain | _differences(evaluation, plain, variants)
    if ruled is None:
        return {name: plain} | variants
    others = {name + NO_OPTIONS: plain}
    return {name: ruled | _differences(evaluation, ruled, others)} | others | variants


def with_baselines(
    evaluation: Evaluation, models: Mapping[str, dict[str, Scores]], lists: Mapping[str, Pairs]
) -> dict[str, Scores]:
    """Add the baselines and the caller's lists, and each model's differences from them and from the first model.

    Baselines follow no list option, so it is the model without options that is compared with them.
    """
    scores = {name: found for entries in models.values() for name, found in entries.items()}
    rivals = {name + " (lists)" * (name in scores): evaluation.measure_lists(pairs) for name, pairs in lists.items()}
    for name, found in evaluation.baselines():
        rivals[name + " (baseline)" * (name in scores or name in rivals)] = found
    first, *_ = plain = [name + NO_OPTIONS * (name + NO_OPTIONS in entries) for name, entries in models.items()]
    for name in plain:
        others = rivals if name == first else rivals | {first: scores[first]}
        scores[name] = scores[name] | _differences(evaluation, scores[name], others)
    return scores | rivals


def _differences(evaluation: Evaluation, own: Scores, others: Mapping[str, Scores]) -> Scores:
    return {
        f"{metric}{VERSUS}{name}": difference(own[metric], scores[metric])
        for metric in evaluation.compared
        for name, scores in others.items()
        if metric in own and metric in scores
    }


def as_table(folds: Iterable[dict[str, Scores]]) -> pl.DataFrame:
    estimates: dict[tuple[str, str], list[Estimate]] = {}
    for fold in folds:
        for model, scores in fold.items():
            for metric, estimate in scores.items():
                estimates.setdefault((model, metric), []).append(estimate)
    rows = [(model, metric, *_over_folds(metric, found)) for (model, metric), found in estimates.items()]
    schema = {"model": pl.String, "metric": pl.String, "value": pl.Float64, "standard_error": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _over_folds(metric: str, folds: list[Estimate]) -> tuple[float, float | None]:
    if len(folds) == 1:
        return folds[0][:2]
    value, spread, _ = mean(np.array([fold.value for fold in folds]))
    if VERSUS not in metric:
        return value, spread
    # A few folds may agree by chance, so a difference is never surer than their own cases allow.
    errors = [fold.standard_error for fold in folds if fold.standard_error is not None]
    return value, max(spread or 0, float(np.linalg.norm(errors)) / len(errors)) if errors else None


def side_by_side(results: pl.DataFrame) -> pl.DataFrame:
    """Turn results into text for a person: a row for each metric, and a column for each model."""
    cells = [written(metric, value, error) for _, metric, value, error in results.iter_rows()]
    table = results.with_columns(cell=pl.Series(cells)).pivot("model", index="metric", values="cell").fill_null("")
    return table.sort(pl.col("metric").str.contains(VERSUS), maintain_order=True)


def written(metric: str, value: float, error: float | None) -> str:
    """Spell a figure with its error. Sums of money may be large, and then have fewer decimals."""
    decimals = 0 if metric == "fallbacks" else 4 if max(abs(value), error or 0) < 10 else 2
    text = f"{value:{'+' if VERSUS in metric else ''},.{decimals}f}"
    if error is None or not error > 1e-9:
        return text
    return f"{text} ± {error:,.{max(1 - math.floor(math.log10(error)), 0)}f}"
