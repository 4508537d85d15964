"""The readers' options and the side tables, as flags."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from thali.cli.options import Encoding, given
from thali.errors import InputError


def _column(role: str) -> Any:
    return Option(metavar="COLUMN", help=f"The column of {role}.")


def _table(content: str) -> Any:
    return Option(metavar="FILE", help=f"A side table of {content}.")


@dataclass(kw_only=True)
class _Text:
    sep: Annotated[str | None, Option(help="The separator, if it is not found.")] = None
    encoding: Encoding = None
    header: Annotated[bool | None, Option(help="Whether the first row is a header, if it is not found.")] = None


@dataclass(kw_only=True)
class _Times(_Text):
    time: Annotated[str | None, _column("times. Any COLUMN is a name, a number from 1, or 'none'")] = None
    day_first: Annotated[bool | None, Option(help="Whether 01/02/2026 is 1 February.")] = None


@dataclass(kw_only=True)
class CartReading(_Times):
    basket: Annotated[str | None, _column("orders, or customers")] = None
    item: Annotated[str | None, _column("items")] = None
    quantity: Annotated[str | None, _column("quantities; 0 or less is no purchase")] = None
    layout: Annotated[Literal["lists", "order-lines", "one-hot"] | None, Option(help="What a row is.")] = None


@dataclass(kw_only=True)
class RatingPairs(_Text):
    user: Annotated[str | None, _column("users")] = None
    item: Annotated[str | None, _column("items")] = None


@dataclass(kw_only=True)
class _LinkPairs(_Text):
    source: Annotated[str | None, _column("sources")] = None
    target: Annotated[str | None, _column("targets")] = None
    relation: Annotated[str | None, _column("relations")] = None


@dataclass(kw_only=True)
class _Ratings(RatingPairs, _Times):
    rating: Annotated[str | None, _column("ratings")] = None


@dataclass(kw_only=True)
class _Links(_LinkPairs, _Times):
    value: Annotated[str | None, _column("1 (a link), 0 or -1 (none) and blank (unknown)")] = None


@dataclass(kw_only=True)
class _Names:
    names: Annotated[str | None, Option(metavar="FILE", help="A file of ids and names, or a column of names.")] = None


@dataclass(kw_only=True)
class BasketReading(_Names, CartReading):
    pass


@dataclass(kw_only=True)
class RatingReading(_Names, _Ratings):
    pass


@dataclass(kw_only=True)
class LinkReading(_Names, _Links):
    directed: Annotated[bool | None, Option(help="Whether links have a direction.")] = None
    bipartite: Annotated[bool | None, Option(help="Whether sources and targets are two kinds of node.")] = None


# A command that opens a model learns its task only then, so it has the flags of each.
@dataclass(kw_only=True)
class PairReading(_LinkPairs, RatingPairs):
    pass


@dataclass(kw_only=True)
class HeldOutReading(_Links, _Ratings, CartReading):
    pass


_OF_TASK = {"baskets": BasketReading, "ratings": RatingReading, "links": LinkReading}
_COLUMNS = {"basket", "item", "quantity", "user", "rating", "source", "target", "relation", "value", "time", "names"}


def _position(text: str) -> str | int:
    return int(text) - 1 if text.isdecimal() and int(text) else text


def reader_arguments(reading: _Text) -> dict[str, Any]:
    arguments = given(reading)
    for name in _COLUMNS & arguments.keys():
        arguments[name] = False if arguments[name] == "none" else _position(arguments[name])
    return arguments


def only_with(reading: _Text, file: Path | None, flag: str) -> None:
    if file is None and (spare := given(reading)):
        raise InputError(f"--{min(spare)} says how to read the file of {flag}, and none was given.")


def arguments_for(task: str, reading: _Text) -> dict[str, Any]:
    """Like `reader_arguments`, but a flag of another task is an error."""
    if spare := given(reading).keys() - {field.name for field in fields(_OF_TASK[task])}:
        raise InputError(f"--{min(spare)} does not apply to a model of {task}.")
    return reader_arguments(reading)


@dataclass(kw_only=True)
class _Tables:
    categorical: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A side table's column whose numbers are codes. Repeat it.")
    ] = None


@dataclass(kw_only=True)
class BasketTables(_Tables):
    item_features: Annotated[Path | None, _table("items")] = None


@dataclass(kw_only=True)
class RatingTables(BasketTables):
    user_features: Annotated[Path | None, _table("users")] = None


@dataclass(kw_only=True)
class LinkTables(_Tables):
    node_features: Annotated[Path | None, _table("nodes")] = None
    target_features: Annotated[Path | None, _table("a bipartite graph's targets")] = None
    pair_features: Annotated[Path | None, _table("pairs of nodes")] = None


def table_arguments(tables: _Tables) -> dict[str, Any]:
    return given(tables) | ({"categorical": list(map(_position, tables.categorical))} if tables.categorical else {})
