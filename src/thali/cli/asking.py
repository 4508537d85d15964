"""Putting a command's question to a saved model, whatever its task."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import thali
from thali.cli.flags import as_flag
from thali.cli.options import Given
from thali.errors import InputError, shown
from thali.tasks import task_of

_ROWS_IN_BATCH = 100_000
_CONDITION = re.compile(r"\s*(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.+)", re.DOTALL)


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
        self.arguments = {name: self._parsed(name, value) for name, value in self.checked(flags or {}).items()}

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

    def ids(self, texts: list[str]) -> list[str]:
        """Take each text as one id if the model knows it, else as a file of ids or a list with commas."""
        from thali.data.tables.sources import is_file
        from thali.data.tables.text import read_text

        found = []
        for text in texts:
            if any(ids.encode(text)[0] >= 0 for ids in reversed(self.model._ids.values())):
                found.append(text)
            else:
                found += filter(str.strip, read_text(text).splitlines() if is_file(text) else text.split(","))
        return found

    def _parsed(self, name: str, value: Any) -> Any:
        if name in ("candidates", "exclude", "cart"):
            return self.ids(value)
        if name == "where":
            return self._conditions(value)
        if name == "at_most":
            limits = numbers(value, "--at-most takes COLUMN=N, such as aisle=2")
            return {column: int(limit) if limit.is_integer() else limit for column, limit in limits.items()}
        if name == "boost":
            is_column = len(value) == 1 and "=" not in value[0]
            return value[0] if is_column else numbers(value, "--boost takes one COLUMN, or ID=FACTOR such as tea=2")
        if name == "exclude_pairs":
            from thali.data.pairs import read_subjects_and_items

            return read_subjects_and_items(value, name)  # once, for all the batches
        return value

    def _conditions(self, texts: list[str]) -> dict[str, dict[str, Any]]:
        """A comma separates values, unless the whole text is one that the table has."""
        columns = getattr(self.model._table(), "columns", ())
        where: dict[str, dict[str, Any]] = {}
        for text in texts:
            if not (match := _CONDITION.fullmatch(text)):
                raise InputError(f"--where takes a rule such as aisle=tea,wine or 'price<20', but got {shown(text)}.")
            label, sign, value = match[1], match[2].replace("==", "="), match[3]
            conditions = where.setdefault(label, {})
            if sign in ("=", "!="):
                is_one = "," not in value or any(value.casefold() in column.positions_of_text for column in columns)
                conditions.setdefault(sign, []).extend([value] if is_one else value.split(","))
            elif conditions.setdefault(sign, value) != value:
                raise InputError(f"--where compares {shown(label)} by {sign} twice. Keep one.")
        return where


def numbers(texts: list[str], usage: str) -> dict[str, float]:
    """Read texts of the form NAME=NUMBER."""
    from thali.data.tables.values import parse_number

    found = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not name or (number := parse_number(value)) is None or number != number:
            raise InputError(f"{usage}, but got {shown(text)}.")
        found[name] = number
    return found


def one_of(choices: dict[str, object]) -> None:
    if sum(map(bool, choices.values())) != 1:
        raise InputError(f"Give exactly one of these: {', '.join(choices)}.")


def only_with(flags: Given, file: object, flag: str) -> None:
    if file is None and flags:
        raise InputError(f"{as_flag(min(flags))} says how to read the file of {flag}, and none was given.")


def emit(results: Any, output: Path | None) -> None:
    from thali.cli import output as writing  # Polars loads only inside a command

    writing.emit(results, output)
