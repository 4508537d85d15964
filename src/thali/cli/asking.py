"""Putting a command's question to a saved model, whatever its task."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import thali
from thali.cli.flags import as_flag
from thali.cli.options import Given
from thali.cli.values import parsed
from thali.errors import InputError
from thali.tasks import task_of

_ROWS_IN_BATCH = 100_000


class Question:
    """One query of a saved model, with the flags that were given as its arguments."""

    def __init__(self, path: Path, query: str, flags: Given | None = None) -> None:
        self.model = thali.load(path)
        self.task = task_of(self.model)
        if not hasattr(self.model, query):
            raise InputError(
                f"{path} is a model of {self.task.name}, which cannot answer `{query.replace('_', '-')}`. "
                f"Try `thali {self.task.main_query}`."
            )
        self._method: Callable[..., Any] = getattr(self.model, query)
        self.arguments = self.checked(parsed(flags or {}, self.model))

    def takes(self, name: str) -> bool:
        return name in inspect.signature(self._method).parameters

    def checked(self, flags: Given, allowed: Sequence[str] | None = None) -> Given:
        """Refuse flags that belong to another task: by default, those that the query does not take."""
        for name in flags:
            if not (self.takes(name) if allowed is None else name in allowed):
                raise InputError(f"{as_flag(name)} does not apply to a model of {self.task.name}.", argument=name)
        return flags

    def __call__(self, *subjects: Any, **more: Any) -> Any:
        return self._method(*subjects, **self.arguments, **more)

    def in_batches(
        self, subjects: Sequence[Any], cluster: str | None, convert: Callable[[Any], Any] = lambda some: some
    ) -> Iterator[Any]:
        """Ask for a bounded number of rows at a time, over one connection to any cluster."""
        from thali.model.progress import bar, is_watched

        size = max(_ROWS_IN_BATCH * (1 if cluster is None else 20) // max(self.arguments.get("n", 10), 1), 1)
        with ExitStack() as stack:
            if cluster is not None:
                from thali.cluster.connection import connect

                stack.enter_context(connect(cluster))
            advance = stack.enter_context(bar("Listing", len(subjects), visible=is_watched() and len(subjects) > size))
            for first in range(0, len(subjects), size):
                yield self(convert(subjects[first : first + size]), cluster=cluster)
                advance(size)


def one_of(choices: dict[str, object]) -> None:
    if sum(map(bool, choices.values())) != 1:
        raise InputError(f"Give exactly one of these: {', '.join(choices)}.")


def only_with(flags: Given, file: object, flag: str) -> None:
    if file is None and flags:
        raise InputError(f"{as_flag(min(flags))} says how to read the file of {flag}, and none was given.")


def emit(results: Any, output: Path | None) -> None:
    from thali.cli import output as writing  # Polars loads only inside a command

    writing.emit(results, output)
