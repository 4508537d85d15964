"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Argument, Option

from thali.cli.flags import ARGUMENTS, FLAGS, READING, as_argument
from thali.cli.passwords import unmasked
from thali.data.files import check_writable
from thali.errors import InputError
from thali.tasks import TASKS


def writable(*suffixes: str) -> Callable[[Path | None], Path | None]:
    """Make the check of an output option, so that a bad path is refused before any work."""

    def check(path: Path | None) -> Path | None:
        if path is not None:
            if suffixes and path.suffix.lower() not in suffixes:
                raise InputError(f"Cannot tell which format {path} should have. End its name in {', '.join(suffixes)}.")
            check_writable(path)
        return path

    return check


_TABLE = writable(".csv", ".jsonl", ".ndjson", ".parquet")
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .thali file.", readable=False)]
Output = Annotated[
    Path | None, Option("-o", "--output", metavar="FILE", help="Write .csv, .jsonl or .parquet.", callback=_TABLE)
]
Destination = Annotated[
    Path, Option("-o", "--output", metavar="MODEL", help="The .thali file to write.", callback=writable())
]
DATA = "Text, JSON Lines, Parquet or a workbook; gzip too."
Count = Annotated[int, Option("-n", "--n", help="The length of a list.")]
Seed = Annotated[int, Option("--random-state", "--seed", help="The seed of all random draws.")]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run a fit or a batch on Ray: 'local' or a cluster's address.")
]

Given: TypeAlias = dict[str, Any]
# A command that opens a model learns its task only then, so it has the flags of each. A model knows its graph's kind.
ANY_READER = (
    *READING,
    *(name for task in TASKS.values() for name in task.reader_options if name not in ("directed", "bipartite")),
)
_MAY_BE_URLS = {"file", "test", "baskets", "baskets_file", "table", "store"}
_MAY_BE_FILES = {*_MAY_BE_URLS, "users", "names", "candidates", "exclude", "cart", "history", "rows"}


class Flags:
    """In `Annotated[Given, Flags(...)]`, some of `FLAGS`. The command gets those that were given, as arguments."""

    def __init__(self, *names: str) -> None:
        self.names = tuple(dict.fromkeys(names))


def _protect_inputs(values: dict[str, Any]) -> None:
    if (output := values.get("output")) is None:
        return
    for name in values.keys() - {"output", "model_file"}:
        for path in values[name] if isinstance(values[name], list) else [values[name]]:
            may_be_file = isinstance(path, Path) or (path and name in _MAY_BE_FILES)
            if may_be_file and output.resolve() == Path(path).resolve():
                raise InputError(f"{output} is also an input, which the output would destroy. Choose another name.")


def _arguments(flags: Given) -> Given:
    return {ARGUMENTS.get(name, name): as_argument(name, value) for name, value in flags.items() if value is not None}


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each flag of a command's groups of `Flags`."""
    groups: dict[str, tuple[str, ...]] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(flags := getattr(parameter.annotation, "__metadata__", [None])[0], Flags):
            groups[parameter.name] = flags.names
            parameters += [parameter.replace(name=name, default=None, annotation=FLAGS[name]) for name in flags.names]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> None:
        from thali.model.progress import announcing_compilation

        _protect_inputs(values)
        values |= {name: unmasked(values[name]) for name in _MAY_BE_URLS & values.keys()}
        given = {group: _arguments({name: values.pop(name) for name in names}) for group, names in groups.items()}
        with announcing_compilation():
            command(**values, **given)

    call.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call
