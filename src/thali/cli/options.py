"""Arguments and options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from thali.data.files import check_writable
from thali.errors import InputError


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
Count = Annotated[int, Option("-n", "--n", help="The length of a list.")]
Seed = Annotated[int, Option("--random-state", "--seed", help="The seed of all random draws.")]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run a fit or a batch on Ray: 'local' or a cluster's address.")
]
Unknown = Annotated[Literal["error", "fallback"], Option(help="What to do if the query's one subject is unknown.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="For text that is not UTF-8, UTF-16 or cp1252.")]
Relation = Annotated[str | None, Option(metavar="ID", help="Which relation, if the graph has several.")]

_SEVERAL = "Repeat it, separate ids by commas, or name a file with one on each line."


@dataclass
class Listing:
    n: Count = 10
    candidates: Annotated[list[str] | None, Option(metavar="ID", help=f"List only these. {_SEVERAL}")] = None
    exclude: Annotated[list[str] | None, Option(metavar="ID", help=f"Never list these. {_SEVERAL}")] = None
    diversity: Annotated[float, Option(help="From 0 (the best) to 1 (the most varied).")] = 0.0


def given(options: Any) -> dict[str, Any]:
    """Return a group's options that have a value, as keyword arguments."""
    return {name: value for name, value in vars(options).items() if value is not None}


def _protect_inputs(values: dict[str, Any]) -> None:
    if (output := values.get("output")) is None:
        return
    for name, value in values.items():
        may_be_path = isinstance(value, Path) or name in ("names", "candidates", "exclude")
        paths = (value if isinstance(value, list) else [value]) if may_be_path and value else []
        if name not in ("output", "model_file") and output.resolve() in (Path(path).resolve() for path in paths):
            raise InputError(f"{output} is also an input, which the output would destroy. Choose another name.")


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a group of options as one dataclass argument, and show Typer the group's fields."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call(**values: Any) -> None:
        from thali.model.progress import announcing_compilation

        _protect_inputs(values)
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        with announcing_compilation():
            command(**values)

    call.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call
