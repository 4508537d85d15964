"""The commands that learn: `fit` and `evaluate`, each for the three tasks, and `update`."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import thali
from thali.catalogue import MODELS
from thali.cli import reading, settings
from thali.cli.options import Cluster, Count, ModelFile, Output, writable
from thali.cli.queries import open_model
from thali.cli.reading import reader_arguments, table_arguments
from thali.cli.settings import build_models
from thali.cli.terminal import note

_DataFile = Annotated[
    Path, Argument(metavar="FILE", help="Text, JSON Lines, Parquet or a workbook; gzip too.", readable=False)
]
_Destination = Annotated[
    Path, Option("-o", "--output", metavar="MODEL", help="The .thali file to write.", callback=writable())
]

_OPTIONS: dict[str, tuple[type, type, type]] = {
    "baskets": (reading.BasketReading, reading.BasketTables, settings.BasketSettings),
    "ratings": (reading.RatingReading, reading.RatingTables, settings.RatingSettings),
    "links": (reading.LinkReading, reading.LinkTables, settings.LinkSettings),
}


def _say(facts: dict[str, str]) -> None:
    for name, fact in facts.items():
        note(f"  {name}: {fact}")


def _read(task: str, file: Path, options: Any) -> Any:
    data = getattr(thali, f"read_{task}")(file, **reader_arguments(options))
    _say(data.reading.facts)
    return data


def _with_options(task: str, command: Callable[..., None], summary: str) -> Callable[..., None]:
    command.__annotations__ |= dict(zip(("reader", "tables", "chosen"), _OPTIONS[task], strict=True))
    command.__doc__ = summary
    return command


def _fit(task: str) -> Callable[..., None]:
    def fit(
        file: _DataFile,
        output: _Destination,
        model: Annotated[str, Option(metavar="NAME", help=f"{', '.join(MODELS[task])}.")] = MODELS[task][0],
        *,
        reader: Any,
        tables: Any,
        chosen: Any,
        checkpoint: Annotated[
            Path | None, Option(metavar="FILE", help="Save progress here, and resume from it.")
        ] = None,
        cluster: Cluster = None,
    ) -> None:
        from thali.cluster.dataset import ParquetDataset, is_parquet

        start = time.perf_counter()
        (learner,) = build_models(task, [model], chosen)
        sharded = cluster is not None and task != "links" and is_parquet(file)
        data = ParquetDataset(file, **reader_arguments(reader)) if sharded else _read(task, file, reader)
        learner.fit(data, **table_arguments(tables), checkpoint=checkpoint, cluster=cluster)
        _say((learner._account.reading.facts if sharded else {}) | learner._account.facts)
        learner.save(output)
        note(f"Fitted {type(learner).__name__} in {time.perf_counter() - start:.1f} s and wrote {output}")

    return _with_options(task, fit, f"Learn from a file of {task}.")


def _evaluate(task: str) -> Callable[..., None]:
    def evaluate(
        file: _DataFile,
        model: Annotated[
            list[str] | None, Option(metavar="NAME", help=f"{', '.join(MODELS[task])}. Repeat it to compare.")
        ] = None,
        test: Annotated[Path | None, Option(metavar="FILE", help="Held-out data, in place of a split.")] = None,
        split: Annotated[Literal["random", "time"], Option(help="Hold out at random, or the latest.")] = "random",
        folds: Annotated[int, Option(help="More than 1 is cross-validation.")] = 1,
        test_size: Annotated[float, Option(help="The share to hold out.")] = 0.2,
        n: Count = 10,
        *,
        reader: Any,
        tables: Any,
        chosen: Any,
        output: Output = None,
    ) -> None:
        from thali.cli.output import emit
        from thali.evaluation.comparison import side_by_side
        from thali.evaluation.trials import read_like

        models = build_models(task, model or [MODELS[task][0]], chosen)
        data = _read(task, file, reader)
        held_out = None if test is None else read_like(data, test, **reader_arguments(reader))
        plan = {"split": split, "folds": folds, "test_size": test_size, "n": n, "random_state": chosen.random_state}
        results = thali.evaluate(models, data, test=held_out, fit_options=table_arguments(tables), **plan)
        emit(side_by_side(results) if output is None and sys.stdout.isatty() else results, output)

    return _with_options(task, evaluate, f"Compare models of {task} with simple baselines.")


def update(
    model_file: ModelFile,
    file: _DataFile,
    output: _Destination,
    reader: reading.RatingReading,
    tables: reading.RatingTables,
) -> None:
    """Take new ratings into a rating model, with no refit."""
    model = open_model(model_file, "updated")
    model.updated(_read("ratings", file, reader), **table_arguments(tables)).save(output)
    note(f"Wrote {output}")


GROUPS = (
    ("fit", "Learn a model from a file.", {task: _fit(task) for task in MODELS}),
    ("evaluate", "Measure models on held-out data, beside baselines.", {task: _evaluate(task) for task in MODELS}),
)
