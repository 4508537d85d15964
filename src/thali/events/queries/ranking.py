"""Ordering a given list, such as search results."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thali.data.ids import as_list
from thali.data.tables import headers
from thali.data.tables.roles import Role, match_roles
from thali.data.tables.sources import open_sheet
from thali.engine.candidates import Candidates
from thali.errors import InputError, shown
from thali.events.features.requests import Requests
from thali.events.features.slate import NUMBERS
from thali.events.queries.asking import is_table
from thali.events.queries.scoring import Scorer
from thali.events.record import EventRecord
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows


def listed_items(items: Any, labels: tuple[str, ...]) -> tuple[list[Any], Array]:
    """Return the ids of a list or of a table, and items x `labels` numbers, with NaN where it has none."""
    if not is_table(items):
        ids = as_list(items)
        return ids, np.full((len(ids), len(labels)), np.nan)
    columns = _columns(items)
    names = list(columns)
    found = match_roles(names, {"item": Role(None, headers.EVENT_ITEM)})
    if "item" not in found:
        raise InputError(f"A table of items needs a column 'item', but this has {shown(names)}.")
    ids = columns[names[found["item"]]]
    numbers = np.full((len(ids), len(labels)), np.nan)
    for column, label in zip(numbers.T, labels, strict=True):
        if (at := headers.labelled(names, label)) is not None:
            try:
                column[:] = [np.nan if cell in (None, "") else float(cell) for cell in columns[names[at]]]
            except (TypeError, ValueError) as error:
                raise InputError(f"The column {shown(label)} must hold numbers: {error}.") from error
    return ids, numbers


def _columns(table: Any) -> dict[str, list[Any]]:
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        return {
            str(label): [row.get(label) for row in table]
            for label in dict.fromkeys(key for row in table for key in row)
        }
    sheet = open_sheet(table, name="items")
    labels = sheet.header or next(iter(sheet.head), [])
    return {
        label: column.to_list() for label, column in zip(labels, sheet.columns(0 if sheet.header else 1), strict=False)
    }


def log_chances_of(record: EventRecord, requests: Requests, items: Array, numbers: Array, at: float | None) -> Array:
    """Score one request's items. An unknown one, -1, is scored as an item of which nothing is known."""
    rows, scorer = Rows.one(np.where(items < 0, record.log.n_items, items).astype(np.int32)), Scorer.of(record, at)
    if record.slate_engine is None:
        return scorer.given(scorer.with_stand_ins(requests), rows).data
    candidates = Candidates.given(requests, rows)
    candidates.computed[NUMBERS] = numbers
    return record.slate_engine.log_chances(candidates).data
