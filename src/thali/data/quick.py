"""A short cut for small batches of clean events, on which Polars would spend 10 ms in planning alone.

It has no rules of its own. Whatever `read_events` would clean, drop, fill in or warn of is left to that.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain
from types import NoneType
from typing import Any
from unicodedata import is_normalized

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.event_ids import is_repeat, row_hashes
from thali.data.events import event_roles, in_order
from thali.data.ids import Vocabulary, id_series
from thali.data.reading import Choice, Like, Reading, following
from thali.data.tables.headers import plain
from thali.data.tables.placeholders import SUSPECTS
from thali.data.tables.roles import match_roles
from thali.data.tables.times import as_moment, unix_second
from thali.numerics.arrays import Array

_MOST_ROWS = 2000
_ROLES = {"user", "item", "time", "basket", "event", "weight", "id", "context"}
_UNUSED = {"value", "list", "slot", "price", "unitprice", "place", "line"}
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


class _UncleanError(Exception):
    pass


def read_clean_events(data: Any, like: Like) -> Events | None:
    """Read a short list of dicts or a small Polars frame as `read_events` would, or return None."""
    try:
        return _read(_columns(data), like)
    except _UncleanError:
        return None


def _require(is_clean: object) -> None:
    if not is_clean:
        raise _UncleanError


def _columns(data: Any) -> dict[str, Any]:
    _require(isinstance(data, list | pl.DataFrame) and 0 < len(data) <= _MOST_ROWS)
    if isinstance(data, pl.DataFrame):
        return {column.name: column if column.dtype == pl.Datetime else column.to_list() for column in data}
    _require(set(map(type, data)) == {dict})
    labels = dict.fromkeys(chain.from_iterable(data))
    columns = {label: [row.get(label) for row in data] for label in labels}
    if "context" in columns and all(cell is None or type(cell) is dict for cell in columns["context"]):
        cells = [cell or {} for cell in columns.pop("context")]
        columns |= {f"context.{key}": [cell.get(key) for cell in cells] for key in set().union(*cells)}
    return {label: cells for label, cells in columns.items() if cells.count(None) < len(cells)}


@lru_cache(maxsize=64)
def _labels_of_roles(labels: tuple[Any, ...], choices: tuple[tuple[str, Choice], ...]) -> dict[str, str] | None:
    if not all(type(label) is str for label in labels):
        return None
    roles = following(Like(Reading(choices=choices)), event_roles())
    found = {role: labels[at] for role, at in match_roles(labels, roles).items()}
    spare = {plain(label) for label in labels if label not in found.values() and not label.startswith("context.")}
    is_plain = {role.partition(" ")[0] for role in found} <= _ROLES and "time of day" not in found and spare <= _UNUSED
    return found if is_plain and "item" in found and plain(found.get("id", "")) != "eventhash" else None


def _read(columns: dict[str, Any], like: Like) -> Events:
    labels = _labels_of_roles(tuple(columns), like.reading.choices) or {}
    _require(labels and not any(map(like.get, ("merge_case", "placeholders", "counted baskets"))))
    cells = {role: columns[label] for role, label in labels.items()}
    blank = [None] * len(cells["item"])
    users, user = _numbered(cells.get("user", blank), like.ids.get("user"))
    items, item = _numbered(cells["item"], like.ids.get("item"))
    _require(item.min() >= 0 and not any(items.matching(fee) for fee in like.reading.ignored))
    log: dict[str, Any] = {"user": user, "item": item, "users": users, "items": items}
    if "basket" in cells:
        orders, log["basket"] = _numbered(cells["basket"], None)
        log["baskets"] = id_series("", orders.ids)
    if user.min() < 0:  # a guest needs a basket, and a blank in a customer's order would be filled in
        _require("basket" in log and log["basket"][user < 0].min() >= 0)
        _require(not np.isin(log["basket"][user < 0], log["basket"][user >= 0]).any())
    if "event" in cells:
        log["kinds"], log["event"] = _numbered(cells["event"], None)
        _require(log["event"].min() >= 0)
    if "time" in cells:
        log["time"] = _times(cells["time"], like)
    if "weight" in cells:
        _require(set(map(type, cells["weight"])) <= {int, float, NoneType})
        _require(all(0 < weight < 1e18 for weight in cells["weight"] if weight is not None))
        log["weight"] = np.array([weight or 1 for weight in cells["weight"]], np.float64)
    context = {}
    for number, name in enumerate(like.reading.context, 1):
        values, positions = _numbered(cells.get(f"context {number}", blank), None)
        _require("basket" not in log or positions.min() >= 0 or positions.max() < 0)
        context[name] = (Vocabulary(tuple(map(str, values))), positions)
    events = Events(**log, context=context)
    if "id" in cells:
        is_unique = len(_distinct(cells["id"])) == len(events) - cells["id"].count(None)
        texts = ["" if one is None else str(one) for one in cells["id"]]
        _require(is_unique or len(set(texts)) == len(set(zip(texts, user.tolist(), strict=True))))
        events = Events(**log, context=context, id=row_hashes(texts, events, labels["id"]))
        _require(is_unique or not is_repeat(events).any())
    return in_order(events)


def _distinct(cells: Any) -> set[Any]:
    """Return ids that are all integers, or all text that no cleaning would change."""
    _require(isinstance(cells, list))
    kinds = set(map(type, cells)) - {NoneType}
    _require(kinds <= {int} or kinds == {str})
    distinct = {*cells} - {None}
    if kinds == {str}:
        text = "\n".join(["", *distinct, ""])
        _require(text.count("\n") == len(distinct) + 1 and text.replace("\n", "").isprintable())
        _require(is_normalized("NFC", text) and not any(end in text for end in ("\n ", " \n", "\n\n", ".0\n", ".00")))
    elif kinds:
        _require(min(distinct) >= -(2**63) and max(distinct) < 2**63)
    return distinct


def _numbered(cells: Sequence[Any], known: Vocabulary | None) -> tuple[Vocabulary, Array]:
    """Number ids in the order that `factorize` gives them."""
    ids = sorted(_distinct(cells))
    if suspects := list(map(str, SUSPECTS.intersection(ids))):
        _require(known is not None and known.positions(suspects).min() >= 0)
    if all(type(one) is str and one.isdecimal() for one in ids):
        ids.sort(key=len)
    places, vocabulary = dict(zip(ids, range(len(ids)), strict=True)) | {None: -1}, Vocabulary(tuple(ids))
    positions = np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))
    return (vocabulary if known is None else known.adopted(vocabulary)), positions


def _times(cells: list[Any] | pl.Series, like: Like) -> pl.Series:
    if isinstance(cells, pl.Series):
        _require(not cells.has_nulls())
        return cells
    if like.get("plain times"):
        _require(set(map(type, cells)) <= {int, float} and all(abs(cell) < 2**53 for cell in cells))
        return pl.Series(np.array(cells))
    is_whole = set(map(type, cells)) == {int}
    if is_whole and unix_second(min(cells)) == unix_second(max(cells)) == 1:
        return pl.Series((np.array(cells) * 10**6).view("M8[us]"))
    moments: list[Any] = list(map(as_moment, cells))
    _require(None not in moments and min(moments).year >= 1980)  # earlier ones may be dates such as 202601311405
    return pl.Series(np.array([(moment - _EPOCH) // _MICROSECOND for moment in moments]).view("M8[us]"))
