"""The report's page."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

import thali
from thali.data.files import PathLike, check_writable, replacing
from thali.errors import import_extra
from thali.model.base import Model
from thali.report import plots
from thali.report.comparison import Comparison
from thali.report.findings import findings_of
from thali.report.findings.base import Card
from thali.report.glossary import HEADINGS
from thali.tasks import task_of

_MAP_SIZES = {"wide": (8.0, 5.6), "narrow": (3.6, 5.6)}  # in inches
_PLAIN = {"None": "the default", "True": "yes", "False": "no"}
# Files of format 1 keep each note's advice to the programmer, such as "If not, pass header=False."
_ADVICE = re.compile(r"(?<=\.) [^.]*\b[a-z_]+=[^.]*\.$")


def write(model: Model[Any], path: PathLike, *, test: Any = None) -> None:
    """Write one self-contained page about a fitted model. With held-out `test` data, it is compared with baselines."""
    jinja2 = import_extra("jinja2", "report")
    import_extra("matplotlib", "report")
    check_writable(path)
    task, account = task_of(model), model._account
    comparison = None if test is None else Comparison.of(model, model._read(test))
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
        calibration=_picture(plots.calibration(evaluation, model))
        if isinstance(evaluation, plots.StatesLiking)
        else None,
        reading=_plain(account.reading.facts),
        notes=[_ADVICE.sub("", note) for note in account.reading.notes + account.notes],
        fit=_plain(model._settings() | account.facts),
        progress=_picture(plots.plot_progress(model)) if account.traces else None,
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
