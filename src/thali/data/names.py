"""Names for ids: from a column of the data, a mapping or a side file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from thali.data.ids import Id, Vocabulary, as_list, spelling
from thali.data.side import side_table
from thali.data.tables import headers
from thali.data.tables.delimited import DelimitedSheet
from thali.data.tables.roles import Column, Columns, Role
from thali.data.tables.sources import is_file, open_sheet
from thali.data.tables.table import Table
from thali.data.tables.values import factorize, parse_numbers
from thali.errors import InputError, NoDataError, Remark, counted, examples, option, shown, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, run_starts, unpack

_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".gz", ".json", ".jsonl", ".parquet", ".xlsx", ".xls"}
_LEAST_AGREEMENT = 0.8  # the share of rows that should have their id's commonest name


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
    if agreement < _LEAST_AGREEMENT:
        ids, column = (shown(table.labels[table.found[role]]) for role in ("item", "names"))
        text = f"{table.name}: in {1 - agreement:.0%} of the rows, {column} is not the commonest name of their item"
        warn(Remark(text, remedy=f"If {ids} does not hold the items' ids, name their column with {option('item')}."))
    return items.named(names)


def with_names(items: Vocabulary, names: Any, encoding: str | None, column: Columns = None) -> Vocabulary:
    """Name the items from a mapping, or from a `column` of a side table."""
    if names is False or (names is None and column is None):
        return items
    if column is not None and (names is None or isinstance(names, Mapping)):
        raise InputError(f"{option('name_column')} chooses a column of the table that is given as {option('names')}.")
    if isinstance(names, Mapping):
        found = {spelling(key): text for key, name in names.items() if name == name and (text := spelling(name))}
    else:
        found = _read_names(names, items, encoding, column)
    named = items.named(found)
    if nameless := [item for item, name in zip(items, named.names or (), strict=True) if name is None]:
        if len(nameless) == len(items):
            raise InputError(
                f"None of the ids in {option('names')} ({examples(found)}) is in the data ({examples(items)}). "
                "A column of a names file must hold the ids."
            )
        warn(Remark(f"Found no name for {counted(len(nameless), 'id')}", examples(nameless)))
    others = tuple(compress(found, items.positions(list(found)) < 0))
    return replace(named, other_ids=others, other_names=tuple(found[key] for key in others))


def ignored(items: Vocabulary, ignore: Sequence[Id], earlier: Sequence[Id] = ()) -> Array:
    """Return the positions, ascending, of the items whose id or name is in `ignore`, or was `earlier`."""
    if unknown := [spelling(value) for value in ignore if not items.matching(value)]:
        warn(Remark(f"Was told to ignore {counted(len(unknown), 'item')} that the data lacks", examples(unknown)))
    unwanted = np.unique(np.array([at for value in (*ignore, *earlier) for at in items.matching(value)], np.int32))
    if len(unwanted) == len(items) and not earlier:
        raise NoDataError(f"{option('ignore')} lists every item, so no data is left.")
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


def _read_names(source: Any, items: Vocabulary, encoding: str | None, column: Columns) -> dict[str, str]:
    sheet = open_sheet(source, encoding=encoding, name=option("names"))
    if column is None and isinstance(sheet, DelimitedSheet) and (found := _split_at_first_space(sheet, items)):
        return found
    table = side_table(sheet, items, {"names": Role(None, headers.NAME if column is None else ())})
    if column is not None:
        chosen = [table.position("name_column", part) for part in as_list(column)]
    else:
        chosen = [table.found["names"]] if "names" in table else _telling_columns(table)
    return _commonest(*table.ids("id"), _joined(table, chosen))[0]


def _joined(table: Table, positions: list[int]) -> pl.Series:
    return pl.select(pl.concat_str(list(map(table.text, positions)), separator=", ", ignore_nulls=True)).to_series()


def _telling_columns(table: Table) -> list[int]:
    """Choose the first column of words that tells most items apart, or else a few that do so best together."""
    others = [at for at in table.spare() if not table.columns[at].dtype.is_nested()]
    if not others:
        raise InputError(f"{table.name} needs a column of ids and a column of names, but has only one.")
    texts = [at for at in others if len(parse_numbers(table.columns[at])[1])] or others[:1]
    words = [at for at in texts if 2 * table.text(at).str.contains(r"^\d").sum() < table.text(at).count()] or texts
    variety = {at: table.text(at).n_unique() for at in words}
    enough = len(table) / 2
    chosen = [next((at for at in words if variety[at] > enough), max(words, key=variety.__getitem__))]
    while len(chosen) < min(len(texts), 3) and (known := _joined(table, chosen).n_unique()) <= enough:
        variety = {at: _joined(table, [*chosen, at]).n_unique() for at in texts if at not in chosen}
        if max(variety.values()) < 1.1 * known:
            break
        chosen.append(max(variety, key=variety.__getitem__))
    if chosen != texts[:1]:
        text = f"{table.name}: made names from {examples(table.labels[at] for at in chosen)}"
        warn(Remark(text, remedy=f"{option('name_column')} chooses other columns."))
    return chosen


def _split_at_first_space(sheet: DelimitedSheet, items: Vocabulary) -> dict[str, str] | None:
    """Read lines such as `12 Night light, white`, where that finds more ids than the sheet's own cells do."""
    pairs = [parts for line in sheet.lines() if len(parts := line.split(maxsplit=1)) == 2]
    by_space = int((items.positions([key for key, _ in pairs[:100]]) >= 0).sum())
    by_cell = int((items.positions([row[0] for row in sheet.head if row][:100]) >= 0).sum())
    if by_space > by_cell or (by_space and sheet.form.startswith("space")):
        return {key: name.strip() for key, name in pairs}
    return None
