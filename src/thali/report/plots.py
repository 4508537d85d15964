"""The report's plots. Each returns a Matplotlib figure, and leaves pyplot's state alone."""

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import polars as pl

from thali.errors import InputError, collect_notes, examples, import_extra, shown
from thali.evaluation.base import evaluation_of
from thali.evaluation.metrics import reliability
from thali.evaluation.verdict import fitted_models
from thali.model.base import Model
from thali.numerics.arrays import Array
from thali.numerics.streams import generator
from thali.report.findings import findings_of
from thali.report.findings.base import Findings
from thali.report.glossary import metric_named
from thali.report.layout import embed, groups
from thali.tasks import task_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ACCENT, _GREY = "#b4500e", "#a79f93"
_COLOURS = (
    "#d9822b",
    "#3f7cac",
    "#5a9e58",
    "#c8553d",
    "#8e6bb0",
    "#2a9d9a",
    "#c9a227",
    "#c86b98",
    "#7a8450",
    "#8d6e63",
)
_MAPPED, _MOST_LABELS, _LABEL_EMS = 400, 60, 14
_FONT, _SMALL_WIDTH = 10.5, 3.45  # points; inches, at which a plot is readable on a phone


def _figure(width: float, height: float, rows: int = 1) -> tuple["Figure", Any]:
    figure = import_extra("matplotlib.figure", "report").Figure((width, height), layout="constrained")
    axes = figure.subplots(rows, squeeze=False)[:, 0]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _ems(letter: str) -> float:
    """Bound a letter's width. The browser draws it, in a font that Matplotlib may lack."""
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.25 if unicodedata.category(letter) == "So" else 1.02  # an emoji is wider still
    return 0.98 if letter in "MWmw@%" else 0.4 if letter in " .,'Iijlt" else 0.76 if letter.isupper() else 0.64


def _short(label: str) -> str:
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    fitting = int(np.searchsorted(np.cumsum(list(map(_ems, label))), _LABEL_EMS))
    return label if len(label) <= fitting + 1 else label[:fitting] + "\u2026"


def plot_progress(model: Model[Any]) -> "Figure":
    """Plot each measure that the fit followed."""
    if not (traces := model._account.traces):
        raise InputError(f"This {type(model).__name__} was fitted in one step, so it has no progress to plot.")
    figure, axes = _figure(_SMALL_WIDTH, 0.5 + 1.7 * len(traces), len(traces))
    for each, (measure, points) in zip(axes, traces.items(), strict=True):
        each.plot(*zip(*points, strict=True), color=_ACCENT, marker="o" if len(points) < 30 else None, markersize=3)
        each.set_title(textwrap.fill(measure[0].upper() + measure[1:], 36), loc="left", fontsize=10)
        each.xaxis.get_major_locator().set_params(integer=True)
    axes[-1].set_xlabel("step")
    return figure


def plot_map(model: Model[Any]) -> "Figure":
    """Map the 400 commonest items or nodes, so that those the model finds alike are close. Area is popularity."""
    return next(maps(findings_of(model), [(10.4, 7.0)]))


def maps(findings: Findings, sizes: Iterable[tuple[float, float]]) -> Iterator["Figure"]:
    """Draw one map at several sizes, in inches, each with as many labels as fit."""
    chosen = findings.commonest(_MAPPED)
    points, counts = embed(findings.vectors[chosen]), findings.counts[chosen]
    points = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    colours = np.array(_COLOURS)[groups(points, len(_COLOURS))]
    for width, height in sizes:
        figure = import_extra("matplotlib.figure", "report").Figure((width, height))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 72 * width), ylim=(0, 72 * height))  # in points, as text is
        placed = 18 + points * (72 * np.array([width, height]) - 40)
        axes.scatter(
            *placed.T, s=width * (1.5 + 19 * counts / max(counts.max(), 1)), c=colours, alpha=0.55, linewidths=0
        )
        axes.set_axis_off()
        _label(axes, placed, [_short(findings.labels[at]) for at in chosen], 72 * width)
        yield figure


def _label(axes: Any, points: Array, labels: list[str], width: float) -> None:
    """Label the points in order, passing over any whose label would touch another."""
    taken: list[tuple[float, float, float]] = []
    for (x, y), label in zip(points, labels, strict=True):
        reach = _FONT * (sum(map(_ems, label)) + 0.6) / 2  # half its width
        x = min(max(x, reach), width - reach)
        if len(taken) < _MOST_LABELS and all(abs(x - a) > reach + r or abs(y - b) > 1.5 * _FONT for a, b, r in taken):
            taken.append((x, y, reach))
            axes.text(x, y + 5, label, ha="center", fontsize=_FONT, parse_math=False)


def plot_comparison(results: pl.DataFrame, metric: str) -> "Figure":
    """Plot one metric from the results of `thali.evaluate`, with whiskers of two standard errors."""
    rows = results.filter(pl.col("metric") == metric)
    if rows.is_empty():
        known = examples(results["metric"].unique(maintain_order=True), 20)
        raise InputError(f"The results have no metric {shown(metric)}. They have {known}.")
    figure, (axes,) = _figure(5, 0.8 + 0.4 * len(rows))
    fitted = {results["model"][0], *fitted_models(results)}
    colours = [_ACCENT if name in fitted else _GREY for name in rows["model"]]
    bars = axes.barh(range(len(rows)), rows["value"], xerr=2 * rows["standard_error"].fill_null(0), color=colours)
    axes.bar_label(bars, fmt="%.3f", padding=3, fontsize=9)
    axes.set_yticks(range(len(rows)), [_short(name) for name in rows["model"]], parse_math=False)
    axes.invert_yaxis()
    axes.margins(x=0.16)
    axes.set_xlabel(f"{metric} ({metric_named(metric).best} is better)")
    return figure


@runtime_checkable
class StatesLiking(Protocol):
    """An evaluation of models that give the chance that a person likes an item."""

    def liking(self, model: Any) -> tuple[Array, Array]:
        """Return that chance for each held-out rating, and whether it was a liking."""


def plot_calibration(model: Model[Any], test: Any) -> "Figure":
    """Plot how often held-out ratings were likings, against the chance that a rating model gave."""
    if not issubclass(kind := evaluation_of(task_of(model)), StatesLiking):
        raise InputError(f"Calibration is plotted for rating models, and this is a {type(model).__name__}.")
    with collect_notes(quiet=True):  # unknown ids are counted as fallbacks
        evaluation = kind.of(model, None, model._read(test), 10, generator(0))
    return calibration(evaluation, model)


def calibration(evaluation: StatesLiking, model: Any) -> "Figure":
    with collect_notes(quiet=True):  # unknown ids are predicted as typical ones
        chances, shares, counts = reliability(*evaluation.liking(model))
    figure, (axes,) = _figure(_SMALL_WIDTH, 3.0)
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle="--", label="perfect")
    errors = 2 * np.sqrt(chances * (1 - chances) / counts)
    axes.errorbar(chances, shares, errors, color=_ACCENT, marker="o", markersize=4, label=type(model).__name__)
    axes.set(xlabel=f"predicted chance of {model.liked_:g} or more", ylabel="share that were", xlim=(0, 1), ylim=(0, 1))
    axes.legend(frameon=False)
    return figure
