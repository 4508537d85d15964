"""The commands that make a model: `fit` and `evaluate` for each task."""

import sys
import time
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import thali
from thali.cli.asking import emit
from thali.cli.flags import LISTING, READING, SETTINGS, as_flag
from thali.cli.options import DATA, Cluster, Destination, Flags, Given, Output
from thali.cli.terminal import note, note_facts
from thali.cli.values import parsed
from thali.errors import InputError, shown
from thali.tasks import TASKS, Task

_DataFile = Annotated[str, Argument(metavar="FILE", help=DATA)]


def _read(task: Task, file: str, reader: Given) -> Any:
    data = task.read(file, **reader)
    note_facts(data.reading.facts)
    return data


def _models(task: Task, names: list[str], settings: Given) -> list[Any]:
    """Make each named model with the settings that it has. A setting that none of them has is an error."""
    from thali.model.settings import check_settings

    known = {name.lower(): name for name in task.models}
    if unknown := [name for name in names if name.lower() not in known]:
        choices = ", ".join(task.models)
        raise InputError(f"There is no model of {task.name} called {shown(unknown[0])}. Choose from {choices}.")
    kinds = [task.model_class(known[name.lower()]) for name in names]
    chosen = [{field.name: settings[field.name] for field in fields(kind) if field.name in settings} for kind in kinds]
    if spare := [name for name in settings if not any(name in own for own in chosen)]:
        raise InputError(
            f"{as_flag(spare[0])} is not a setting of {' or '.join(names)}. Choose its model with --model."
        )
    models = [kind(**own) for kind, own in zip(kinds, chosen, strict=True)]
    for model in models:
        check_settings(model)
    return models


def _fit(task: Task) -> Callable[..., None]:
    def fit(
        file: _DataFile,
        output: Destination,
        model: Annotated[str, Option(metavar="NAME", help=f"{', '.join(task.models)}.")] = task.models[0],
        *,
        reader: Annotated[Given, Flags(*READING, *task.reader_options, "names", "name_column")],
        tables: Annotated[Given, Flags("categorical", *task.fit_options)],
        settings: Annotated[Given, Flags(*SETTINGS, *task.settings)],
        checkpoint: Annotated[
            Path | None, Option(metavar="FILE", help="Save progress here, and resume from it.")
        ] = None,
        cluster: Cluster = None,
    ) -> None:
        from thali.cluster.dataset import ParquetDataset, is_parquet
        from thali.model.progress import compiling_for

        start = time.perf_counter()
        (learner,) = _models(task, [model], settings)
        sharded = cluster is not None and task.reads_shards and is_parquet(Path(file))
        with compiling_for([task.name] if type(learner).__name__ == task.models[0] else [], learner.n_jobs):
            data = ParquetDataset(file, **reader) if sharded else _read(task, file, reader)
            learner.fit(data, **tables, checkpoint=checkpoint, cluster=cluster)
        note_facts((learner._account.reading.facts if sharded else {}) | learner._account.facts)
        learner.save(output)
        note(f"Fitted {type(learner).__name__} in {time.perf_counter() - start:.1f} s and wrote {output}")

    fit.__doc__ = f"Learn from a file of {task.name}."
    return fit


def _evaluate(task: Task) -> Callable[..., None]:
    beside_lists = [] if "value" in task.reader_options else ["worth"]
    beside_lists += ["cooldown", "explore"] if "trending" in task.queries else []

    def evaluate(
        file: _DataFile,
        model: Annotated[
            list[str] | None, Option(metavar="NAME", help=f"{', '.join(task.models)}. Repeat it to compare.")
        ] = None,
        test: Annotated[str | None, Option(metavar="FILE", help="Held-out data, in place of a split.")] = None,
        split: Annotated[
            Literal["random", "time", "last", "replay"] | None,
            Option(help="Hold out at random, the latest, or each user's last basket; or replay the latest events."),
        ] = None,
        folds: Annotated[int, Option(help="More than 1 is cross-validation.")] = 1,
        test_size: Annotated[float, Option(help="The share to hold out.")] = 0.2,
        cutoff: Annotated[str | None, Option(metavar="TIME", help="Hold out what comes from then on.")] = None,
        horizon: Annotated[str | None, Option(metavar="SPAN", help="Hold out only so long, such as 28d.")] = None,
        step: Annotated[
            str | None, Option(metavar="N|SPAN", help="A replay's events or time between updates: 150 or 10min.")
        ] = None,
        lists: Annotated[
            list[Path] | None, Option(metavar="FILE", help="Your own lists (user, item, best first), to compare.")
        ] = None,
        *,
        options: Annotated[Given, Flags(*LISTING, *beside_lists)],
        reader: Annotated[Given, Flags(*READING, *task.reader_options, "names", "name_column")],
        tables: Annotated[Given, Flags("categorical", *task.fit_options)],
        settings: Annotated[Given, Flags(*SETTINGS, *task.settings)],
        output: Output = None,
    ) -> None:
        from thali.evaluation import read_like, side_by_side, verdicts

        models, data = _models(task, model or [task.models[0]], settings), _read(task, file, reader)
        reader.pop("query", None)  # it reads FILE; the held-out data is a file
        stems = [path.stem for path in lists or ()]
        results = thali.evaluate(
            models,
            data,
            test=None if test is None else read_like(data, test, **reader),
            split=split,
            folds=folds,
            test_size=test_size,
            cutoff=cutoff,
            horizon=horizon,
            step=step,
            lists={path.stem if stems.count(path.stem) == 1 else str(path): path for path in lists or ()},
            random_state=settings.get("random_state", 0),
            fit_options=tables,
            **parsed(options),
        )
        emit(side_by_side(results) if output is None and sys.stdout.isatty() else results, output)
        for name, verdict in verdicts(results).items():
            note(f"{name}: {verdict}")

    evaluate.__doc__ = f"Compare models of {task.name} with simple baselines."
    return evaluate


GROUPS = (
    ("fit", "Learn a model from a file.", {name: _fit(task) for name, task in TASKS.items()}),
    (
        "evaluate",
        "Measure models on held-out data, beside baselines.",
        {name: _evaluate(task) for name, task in TASKS.items()},
    ),
)
