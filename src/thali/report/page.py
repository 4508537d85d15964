"""The report's page."""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping, Sized
from importlib.resources import files
from typing import Any

import thali
from thali.data.files import PathLike, check_writable, replacing
from thali.data.ids import is_one
from thali.errors import InputError, import_extra, option
from thali.evaluation.results import VERSUS, written
from thali.evaluation.runs import has_stream, list_options
from thali.evaluation.verdict import NOT_CAUSAL
from thali.model.base import Model
from thali.model.settings import check_value
from thali.report import plots
from thali.report.comparison import comparisons
from thali.report.findings import findings_of
from thali.report.findings.base import Card
from thali.report.glossary import HEADINGS, metric_named
from thali.tasks import task_of

# In inches. At its narrowest each is shown at a pixel to the point or more, so that its text stays readable.
_MAP_SIZES = {"wide": (10.4, 7.0), "medium": (5.6, 6.0), "narrow": (3.45, 5.6)}
_LONGEST_RULE = 8
_PLAIN = {"None": "the default", "True": "yes", "False": "no"}


def write(
    model: Model[Any],
    path: PathLike,
    *,
    test: Any = None,
    impressions: Any = None,
    value: str | None = None,
    n: int = 10,
    **options: Any,
) -> None:
    """Write one self-contained page about a fitted model. With held-out `test` data, it is compared with baselines.

    The other arguments need `test`, and are as for `thali.evaluate`. An event model is also replayed through it.
    """
    jinja2 = import_extra("jinja2", "report")
    import_extra("matplotlib", "report")
    check_writable(path)
    check_value("n", n, int, least=1)
    task, account, options = task_of(model), model._account, list_options(model, options)
    if test is None and (options or value is not None or impressions is not None):
        name = next(iter(options), "value" if impressions is None else "impressions")
        raise InputError(f"{option(name)} is judged on held-out data, so it needs {option('test')}.", argument=name)
    if impressions is not None and not has_stream(model):
        raise InputError(f"{option('impressions')} are for an event model.", argument="impressions")
    comparison, replay = (None, None) if test is None else comparisons(model, test, impressions, value, n, options)
    evaluation, findings = comparison and comparison.evaluation, findings_of(model)
    template = files("thali.report").joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        model=type(model).__name__,
        source=account.reading.facts.get("file", f"the {task.name}"),
        size=" and ".join(f"{len(ids):,} {role}" for role, ids in model._ids.items()),
        things="items" if "items" in model._ids else "nodes",
        version=thali.__version__,
        fitted_on=account.fitted_at[:10],
        comparison=comparison,
        replay=replay,
        value=value,
        options={
            name.replace("_", " "): "some" if name == "exclude_pairs" else _described(given)
            for name, given in options.items()
        },
        not_causal=NOT_CAUSAL,
        metric_named=metric_named,
        difference=lambda match: written(VERSUS, match.own_value - match.other_value, match.error),
        calibration=_picture(plots.calibration(evaluation, model))
        if isinstance(evaluation, plots.StatesLiking)
        else None,
        reading=_plain(account.reading.facts),
        notes=account.reading.notes + account.notes,
        fit=_plain(model._settings() | account.facts),
        progress=_picture(plots.plot_progress(model)) if any(len(p) > 2 for p in account.traces.values()) else None,
        maps=dict(zip(_MAP_SIZES, map(_picture, plots.maps(findings, _MAP_SIZES.values())), strict=True)),
        dimensions=findings.dimensions(),
        relations=findings.relations(),
        examples=findings.examples(),
        explained=_explained,
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _plain(facts: Mapping[str, Any]) -> dict[str, str]:
    """Reword settings and facts for someone who does not read Python."""
    return {
        name.removeprefix("n_").replace("_", " "): (
            ", ".join(map(str, value)) if isinstance(value, list | tuple) else _PLAIN.get(str(value), str(value))
        )
        for name, value in facts.items()
    }


def _described(rule: Any) -> str:
    """Word a list option. It may name thousands of items, so a long one is only counted."""
    if is_one(rule):
        return str(rule)
    if isinstance(rule, Mapping) and len(rule) <= _LONGEST_RULE:
        return ", ".join(f"{name} {_described(part)}" for name, part in rule.items())
    if isinstance(rule, list | tuple) and len(rule) <= _LONGEST_RULE:
        return ", ".join(map(_described, rule))
    return f"{len(rule):,} entries" if isinstance(rule, Sized) else "as given"


def _explained(cards: Iterable[Card]) -> str:
    """Say what the headings of some cards mean."""
    headings = dict.fromkeys(heading for card in cards for heading in card.lists)
    return " ".join(HEADINGS[heading] for heading in headings if heading in HEADINGS)


def _picture(figure: Any) -> str:
    """Return an SVG data address. Its text is left for the browser to draw, whose fonts cover more scripts."""
    import matplotlib

    drawing = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "thali"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
