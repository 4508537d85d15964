"""The errors and the warning that thali raises, and the wording that they share."""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import islice
from types import FrameType, ModuleType
from typing import Any, TypeAlias


class InputError(ValueError):
    """Data, a setting or a model file cannot be used. The message says where, why and what to do.

    `argument` is the name of the argument at fault, where there is one.
    """

    def __init__(self, *message: object, argument: str | None = None) -> None:
        super().__init__(*message)
        self.argument = argument


class UnknownIdError(InputError):
    """The user, item or node that a query is about was not in the training data."""


class NoDataError(InputError):
    """The input has no usable row. If it `has_rows`, each of them lacks something."""

    def __init__(self, *message: object, has_rows: bool = False) -> None:
        super().__init__(*message)
        self.has_rows = has_rows


class DataWarning(UserWarning):
    """Something was dropped, merged, guessed or answered by a fallback."""


class MissingExtraError(ImportError):
    """A feature needs an optional dependency that is not installed."""


@contextmanager
def blaming(argument: str) -> Iterator[None]:
    """Attribute an InputError from this block to an argument, unless it names one already."""
    try:
        yield
    except InputError as error:
        error.argument = error.argument or argument
        raise


def _as_keyword(name: str, value: object) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


OPTION_SPELLING: ContextVar[Callable[[str, object], str]] = ContextVar("option spelling", default=_as_keyword)


def option(name: str, value: object = None) -> str:
    """Name an argument in a message as the caller would type it: `layout='lists'`, or `--layout lists`."""
    return OPTION_SPELLING.get()(name, value)


@dataclass(frozen=True)
class Remark:
    """A warning in parts. A model keeps only the `text`: examples may be private, and remedies go stale."""

    text: str  # with no full stop
    example: str = ""
    remedy: str = ""  # whole sentences
    outcome: str = ""  # the rest of the first sentence

    def __str__(self) -> str:
        example = f" ({self.example})" if self.example else ""
        return f"{self.text}{example}{self.outcome}. {self.remedy}".rstrip()


@dataclass(frozen=True)
class Tally:
    """A warning that counts something, in parts, so that those of a data set's pieces can be added up."""

    start: str
    count: int
    noun: str
    end: str = ""
    example: str = ""
    outcome: str = ""
    remedy: str = ""

    def __str__(self) -> str:
        example = f" ({self.example})" if self.example else ""
        return f"{self.start} {counted(self.count, self.noun)}{self.end}{example}{self.outcome}. {self.remedy}".rstrip()


Note: TypeAlias = str | Remark | Tally
_NOTEBOOKS: ContextVar[tuple[list[Note], ...]] = ContextVar("notebooks", default=())
_IS_QUIET: ContextVar[bool] = ContextVar("is quiet", default=False)


@contextmanager
def collect_notes(*, quiet: bool = False) -> Iterator[list[Note]]:
    """Gather what this thread warns of, with no warnings if `quiet`. Unlike `catch_warnings`, it is thread-safe."""
    notes: list[Note] = []
    token = _NOTEBOOKS.set((*_NOTEBOOKS.get(), notes))
    quietness = _IS_QUIET.set(quiet or _IS_QUIET.get())
    try:
        yield notes
    finally:
        _IS_QUIET.reset(quietness)
        _NOTEBOOKS.reset(token)


def added_up(notes: Iterable[Note]) -> list[Note]:
    """Give each note once. Tallies of one thing become one, with the first example."""
    kinds: dict[Note, list[Any]] = {}
    for note in notes:
        kinds.setdefault(replace(note, count=0, example="", remedy="") if isinstance(note, Tally) else note, []).append(
            note
        )
    return [
        replace(same[0], count=sum(note.count for note in same)) if isinstance(kind, Tally) else kind
        for kind, same in kinds.items()
    ]


def stored(note: Note) -> str:
    """Word a note as a model keeps it: with its counts, and nothing quoted from the data."""
    return note if isinstance(note, str) else str(replace(note, example="", remedy=""))


def warn(note: Note) -> None:
    """Issue a DataWarning that points at the first caller outside thali."""
    for notes in _NOTEBOOKS.get():
        notes.append(note)
    if _IS_QUIET.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("thali", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(str(note), DataWarning, stacklevel=level)


def shown(value: object) -> str:
    """Quote a user's value for a message: short, and with control characters escaped."""
    text = repr(str(value)) if isinstance(value, str) else str(value)
    return text if len(text) <= 80 else f"{text[:76]}...{text[-1]}"


def examples(values: Iterable[object], most: int = 3) -> str:
    """Quote the first few values: `'a', 'b', 'c', ...`."""
    first = list(islice(values, most + 1))
    return ", ".join([shown(value) for value in first[:most]] + ["..."] * (len(first) > most))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Spell a count with its noun: `1 row`, `1,204 rows`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that holds it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs thali's '{extra}' extra ({error.name} is missing). "
            f'In a clone of thali, run: pip install ".[{extra}]"'
        ) from error
