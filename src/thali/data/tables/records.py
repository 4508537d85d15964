"""Records, nested or flat, as a sheet."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import polars as pl

from thali.data.tables.headers import ORDER, plain
from thali.data.tables.nested import flat_rows, is_nested
from thali.data.tables.roles import Roles, match_roles
from thali.data.tables.sheet import FrameSheet, Sheet, to_series
from thali.data.trackers import field_at, is_tracked, tracked_fields
from thali.numerics.memory import require_memory

_TRACKED = ("user", "item", "name", "event", "time", "basket")
_FLAT = {str, int, float, bool, type(None)}
_GROWTH = 20  # of a frame's memory, as Python objects


def from_records(
    rows: Sequence[Mapping[str, Any]], roles: Roles | None, name: str, form: str, *, is_file: bool = False
) -> Sheet:
    """For a reader with `roles`, nested fields become columns, and a list of products becomes a row for each."""
    if roles is not None and "item" in roles and "rating" not in roles and is_tracked(rows):
        rows = _tracked(rows, roles)
    elif roles is not None and not _FLAT.issuperset(map(type, chain.from_iterable(row.values() for row in rows))):
        rows = _flattened(rows, roles) if any(is_nested(value) for row in rows for value in row.values()) else rows
    keys = sorted(dict.fromkeys(chain.from_iterable(rows)), key=lambda key: "." in str(key))
    frame = pl.DataFrame({str(key): to_series([row.get(key) for row in rows]) for key in keys})
    return FrameSheet(frame, name, form, is_file=is_file)


def with_records_opened(sheet: Sheet, roles: Roles | None) -> Sheet:
    """Open a frame's nested columns, if the reader needs what is inside them."""
    if roles is None or not isinstance(sheet, FrameSheet) or sheet.header is None:
        return sheet
    frame = sheet.frame
    at = match_roles(frame.columns, roles).get("item") if "user" in roles and "rating" not in roles else None
    if at is not None and frame.dtypes[at] in (pl.List(pl.String), pl.List(pl.Int64)):  # an event about several items
        frame = frame.explode(frame.columns[at], empty_as_null=True)
        sheet = FrameSheet(frame, sheet.name, sheet.form, is_file=sheet.is_file)
    nested = [label for label, dtype in frame.schema.items() if pl.Struct in (dtype, getattr(dtype, "inner", None))]
    if not nested:
        return sheet
    found = match_roles([label for label in frame.columns if label not in nested], roles)
    wanted = {name for name, role in roles.items() if role.required or role.earlier or isinstance(role.given, str)}
    if wanted <= found.keys() and not is_tracked(frame.head(1).to_dicts()):
        return sheet
    require_memory(_GROWTH * frame.estimated_size(), f"Reading {sheet.name}")
    return from_records(frame.to_dicts(), roles, sheet.name, sheet.form, is_file=sheet.is_file)


def _tracked(events: Sequence[Mapping[str, Any]], roles: Roles) -> list[dict[str, Any]]:
    paths = [path for role in roles.values() for path in (role.given, *role.earlier) if isinstance(path, str)]
    rows = []
    for _, _, row, fields in tracked_fields(events):
        usual = {label: row[label] for label in _TRACKED} | {"event_id": row["id"], "quantity": row["weight"]}
        chosen = {path: field_at(fields, path) for path in paths if path not in usual}
        rows.append(usual | {path: value for path, value in chosen.items() if value is not None})
    has_quantities = any(row["quantity"] for row in rows)
    return [row | {"quantity": row["quantity"] or 1} for row in rows] if has_quantities else rows


def _flattened(records: Sequence[Mapping[str, Any]], roles: Roles) -> list[dict[str, Any]]:
    rows = []
    for record in records:
        has_item = "item" in match_roles([key for key in record if not is_nested(record[key])], roles)
        lines = flat_rows(record, by_product=not has_item)
        is_order = not has_item and "id" in record and not any(plain(key) in ORDER for key in record)
        rows += [line | {"order id": record["id"]} for line in lines] if is_order else lines
    return rows
