"""The report's page."""

import base64
import io
import warnings
from importlib.resources import files
from typing import Any

import thali
from thali.data.files import PathLike, check_writable, replacing
from thali.errors import import_extra
from thali.evaluation import as_table, side_by_side
from thali.numerics.streams import generator
from thali.report import plots
from thali.review.trial import quietly_measured, read_for
from thali.tasks import task_of


def write(model: Any, path: PathLike, *, test: Any = None) -> None:
    """Write one self-contained page about a fitted model. With held-out `test` data, it is compared with baselines."""
    jinja2 = import_extra("jinja2", "report")
    import_extra("matplotlib", "report")
    check_writable(path)
    task, account = task_of(model), model._account
    findings = task.findings.of(model)
    template = files("thali.report").joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        model=type(model).__name__,
        task=task.name,
        version=thali.__version__,
        account=account,
        settings=model._settings(),
        comparison=None if test is None else _comparison(model, read_for(model, test)),
        progress=_picture(plots.plot_progress(model)) if account.traces else None,
        dimensions=findings.dimensions(),
        relations=findings.relations(),
        map=_picture(plots.plot_map(model)),
        examples=findings.examples(),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _comparison(model: Any, test: Any) -> dict[str, Any]:
    trial = task_of(model).trial.of(model, None, test, 10, generator(0))
    results = as_table([{type(model).__name__: quietly_measured(trial, model), **dict(trial.baselines())}])
    figures = [plots.plot_comparison(results, metric) for metric in trial.headlines if metric in results["metric"]]
    table = side_by_side(results)
    return {
        "held_out": test.reading.facts.get("read", ""),
        "pictures": list(map(_picture, figures)),
        "calibration": _picture(plots.plot_calibration(model, test)) if hasattr(trial, "liking") else None,
        "header": table.columns,
        "rows": table.rows(),
    }


def _picture(figure: Any) -> str:
    """Return an SVG data address. Its text is left for the browser to draw, whose fonts cover more scripts."""
    import matplotlib

    drawing = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "thali"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
