"""Checking the rows of `put_items` and `put_users`."""

import datetime
import json
import math
from collections.abc import Mapping
from itertools import compress
from numbers import Integral
from typing import Any

import polars as pl

from thali.data.side import put_rows
from thali.errors import InputError, blaming, collect_notes, examples, shown
from thali.events import EventModel
from thali.live.errors import BadRowError
from thali.live.intake import as_known, as_number, as_text, as_user, check_new_items
from thali.live.known import catalogue, knows_user


def checked_put(table: Any, side: str, model: EventModel) -> tuple[list[dict[str, Any]], set[str]]:
    """Return the rows, whose ids are under `side`, with their values as JSON. Return the ids that are new too."""
    with blaming("rows"), collect_notes(quiet=True):
        rows = _checked_rows(table, side, model)
        places = {row[side]: place for place, row in enumerate(rows)}
        if side == "user":
            new = {user: place for user, place in places.items() if not knows_user(model, user)}
        else:
            new = dict(compress(places.items(), catalogue(model).positions(list(places)) < 0))
            check_new_items(new, model, "rows")
        if rows:
            model._put(rows, f"{side}s")  # what a model refuses must not reach the store
    return rows, set(new)


def _checked_rows(rows: Any, side: str, model: EventModel) -> list[dict[str, Any]]:
    if isinstance(rows, Mapping):
        rows = rows["rows"] if rows.keys() == {"rows"} else [rows]
        if not isinstance(rows, list):
            raise InputError(f'"rows" must be a list such as [{{"{side}": 7, "tier": "gold"}}].', argument="rows")
    elif isinstance(rows, pl.DataFrame) and side in rows.columns:
        rows = rows.to_dicts()
    elif not isinstance(rows, list):
        frame = put_rows(None, rows, model._like().ids[side]).to_frame()
        rows = frame.rename({frame.columns[0]: side}).to_dicts()
    checked = []
    for place, row in enumerate(rows):
        if not isinstance(row, Mapping) or row.get(side) is None:
            has = f", but has {examples(row, 6)}" if isinstance(row, Mapping) and row else ""
            raise BadRowError(f'Row {place} needs the field "{side}"{has}.', "rows", (place, side))
        cells: dict[str, Any] = {side: None}  # the id comes first
        for name, value in row.items():
            try:
                cells[as_text(name)] = _id(value, side, model) if name == side else _cell(value)
            except ValueError as error:
                raise BadRowError(f"{shown(name)} in row {place} {error}.", "rows", (place, str(name)[:80])) from None
        checked.append(cells)
    return checked


def _id(value: Any, side: str, model: EventModel) -> str:
    if not (text := as_text(value)):
        raise ValueError("is blank")
    if side == "user" and as_user(text, model) is None:
        raise ValueError("stands for nobody")
    return as_known(text, side, model)


def _cell(value: Any, is_nested: bool = False) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        if "\0" in value or value.encode(errors="replace").decode() != value:
            raise ValueError("holds a character that is not text")
        return value
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, list | tuple) and not is_nested:
        return [_cell(each, True) for each in value]
    if isinstance(value, Integral) and abs(int(value)) < 2**63:
        return int(value)
    if hasattr(value, "__float__"):
        return None if math.isnan(value) else as_number(value)
    raise ValueError(
        f"must be text, a number, true, false or a list of them, but got {json.dumps(value, default=str):.60}"
    )
