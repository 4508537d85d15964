"""Names for ids: from a column of the data, a mapping or a side file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from thali.data.ids import Ids, Vocabulary, as_list, spelling
from thali.data.side import side_table
from thali.data.tables import headers
from thali.data.tables.delimited import DelimitedSheet
from thali.data.tables.roles import Column, Role
from thali.data.tables.sources import is_file, open_sheet
from thali.data.tables.table import Table
from thali.data.tables.values import factorize, parse_numbers
from thali.errors import InputError, NoDataError, counted, examples, shown, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, run_starts, unpack

_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".gz", ".json", ".jsonl", ".parquet", ".xlsx", ".xls"}


def name_role(names: Any) -> Role:
    """Return the role of a column of names. Text is a column's name, unless it is or looks like a file's."""
    column: Column = names if names is None or isinstance(names, int) else False
    if isinstance(names, str) and not (is_file(names) or Path(names).suffix.lower() in _SUFFIXES or "/" in names):
        column = names
    return Role(column, headers.NAME)


def named_by_column(items: Vocabulary, positions: Array, table: Table) -> Vocabulary:
    """Name the items from the table's column of names, if it has one. Its rows are the items at `positions`."""
    if "names" not in table:
        return items
    names, agreement = _commonest(items, positions, table["names"])
    if agreement < 0.8:
        ids, column = (shown(table.labels[table.found[role]]) for role in ("item", "names"))
        warn(
            f"{table.name}: in {1 - agreement:.0%} of the rows, {column} is not the commonest name of their {ids}. "
            "If those are not the items' ids, name the right column with item=."
        )
    return items.named(names)


def with_names(items: Vocabulary, names: Any, encoding: str | None) -> Vocabulary:
    """Name the items from a mapping or a side table."""
    if names is None or names is False:
        return items
    if isinstance(names, Mapping):
        found = {spelling(key): text for key, name in names.items() if name == name and (text := spelling(name))}
    else:
        found = _read_names(names, items, encoding)
    named = items.named(found)
    if nameless := [item for item, name in zip(items, named.names or (), strict=True) if name is None]:
        if len(nameless) == len(items):
            raise InputError(
                f"None of the ids in names= ({examples(found)}) is in the data ({examples(items)}). "
                "The first column of a names file must hold the ids."
            )
        warn(f"names= has no name for {counted(len(nameless), 'id')} ({examples(nameless)}).")
    return named


def ignored(items: Vocabulary, item: Array, ignore: Ids | None) -> Array | None:
    """Mark the entries of `item` whose id or name is in `ignore`, or return None if there are none."""
    matches = {spelling(value): items.matching(value) for value in as_list(() if ignore is None else ignore)}
    if unknown := [text for text, positions in matches.items() if not positions]:
        warn(f"ignore= lists {counted(len(unknown), 'item')} that the data lacks ({examples(unknown)}).")
    if not any(matches.values()):
        return None
    unwanted = np.isin(item, [at for positions in matches.values() for at in positions])
    if unwanted.all():
        raise NoDataError("ignore= lists every item, so no data is left.")
    return unwanted


def _commonest(ids: Vocabulary, positions: Array, column: pl.Series) -> tuple[dict[str, str], float]:
    """Return each id's commonest name, and the share of the rows that have it."""
    names, codes = factorize(column)
    known = (positions >= 0) & (codes >= 0)
    keys, counts = np.unique(pack(positions[known], codes[known]), return_counts=True)
    owners, codes = unpack(keys)
    order = np.lexsort((-counts, owners))
    best = order[run_starts(owners[order])]
    found = dict(zip(map(str, ids.take(owners[best])), map(str, names.take(codes[best])), strict=True))
    return found, counts[best].sum() / counts.sum() if len(counts) else 1.0


def _read_names(source: Any, items: Vocabulary, encoding: str | None) -> dict[str, str]:
    sheet = open_sheet(source, encoding=encoding, name="names=")
    if isinstance(sheet, DelimitedSheet) and (found := _split_at_first_space(sheet, items)):
        return found
    table = side_table(sheet, items, {"names": Role(None, headers.NAME)})
    if "names" not in table:
        others = [at for at in range(len(table.columns)) if at != table.found["id"] and table.is_used(at)]
        if not others:
            raise InputError(f"{sheet.name} needs a column of ids and a column of names, but has only one.")
        table.found["names"] = next((at for at in others if len(parse_numbers(table.columns[at])[1])), others[0])
    return _commonest(*table.ids("id"), table["names"])[0]


def _split_at_first_space(sheet: DelimitedSheet, items: Vocabulary) -> dict[str, str] | None:
    """Read lines such as `12 Night light, white`, where that finds more ids than the sheet's own cells do."""
    pairs = [parts for line in sheet.lines() if len(parts := line.split(maxsplit=1)) == 2]
    by_space = int((items.positions([key for key, _ in pairs[:100]]) >= 0).sum())
    by_cell = int((items.positions([row[0] for row in sheet.head if row][:100]) >= 0).sum())
    if by_space > by_cell or (by_space and sheet.form.startswith("space")):
        return {key: name.strip() for key, name in pairs}
    return None
