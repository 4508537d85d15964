"""Reading side tables, whose first column is an id, into features."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from thali.data.containers import Links
from thali.data.features import Features, PairFeatures
from thali.data.ids import Vocabulary, as_list
from thali.data.tables import headers
from thali.data.tables.roles import Role, Roles, filled, is_number, locate, looks_like_header, match_roles
from thali.data.tables.sheet import Sheet
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.data.tables.times import TimeError, parse_times
from thali.data.tables.values import as_ids, factorize, parse_numbers
from thali.errors import InputError, counted, examples, shown, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, run_starts, unpack
from thali.numerics.rows import Rows
from thali.numerics.sorting import stable_sort

_UNIT = r"^\s*\p{Sc}|[\p{Sc}%]\s*$"  # of a price or a share
_MOST_DEVIATIONS = 5.0  # a number is clipped here, so that one outlier cannot steer its item's prior


class _Coded(NamedTuple):
    """One column of a side table as entries of a sparse matrix."""

    rows: Array
    columns: Array
    values: Array
    labels: list[str]
    is_category: bool


def side_table(sheet: Sheet, known: Vocabulary, roles: Roles) -> Table:
    """Open a table whose first column holds ids. A row that starts with a known id is never a header."""
    roles = {"id": Role(0, (), required=True), **roles}
    if sheet.header is not None or not sheet.head:
        header, first = sheet.header, 0
    else:
        widest = max(map(filled, sheet.head))
        starts_known = known.positions([row[0] if row else "" for row in sheet.head]) >= 0
        first = next(at for at, row in enumerate(sheet.head) if starts_known[at] or filled(row) >= min(widest, 2))
        above = [at for at in range(first, int(starts_known.argmax())) if filled(sheet.head[at]) > widest / 2]
        first = above[0] if above else first
        row, below = sheet.head[first], sheet.head[first + 1 :]
        is_header = not starts_known[first] and (not is_number(row[0]) or looks_like_header(row, below))
        header, first = (row, first + 1) if is_header else (None, first)
    if header and header[0] in ("", "index") and len(header) > 1 and headers.plain(header[1]) in (*headers.ITEM, "id"):
        roles["id"] = Role(1, (), required=True)  # behind a frame's row numbers
    return Table(sheet, roles, (header, first))


def read_side_tables(tables: Mapping[str, tuple[Any, Vocabulary]], categorical: Any) -> list[Features | None]:
    """Read each argument's table, given as (table or None, the ids that it describes)."""
    opened = {
        name: side_table(open_sheet(table, name=f"{name}="), known, {})
        for name, (table, known) in tables.items()
        if table is not None
    }
    _check_categorical(list(opened.values()), categorical)
    return [_features(opened[name], tables[name][1], categorical) if name in opened else None for name in tables]


def read_pair_features(data: Any, links: Links, categorical: Any = ()) -> PairFeatures:
    """Read a table whose first two columns are a source and a target."""
    sheet = open_sheet(data, name="pair_features=")
    roles = {"source": Role(None, headers.SOURCE, True), "target": Role(None, headers.TARGET, True)}
    table = Table(sheet, roles, locate(sheet, roles, None))
    ends = []
    for role, side in (("source", links.nodes), ("target", links.targets or links.nodes)):
        ids, positions = table.ids(role)
        ends.append(np.append(ids.positions_in(side), np.int32(-1))[positions].astype(np.int64))
    keep = table.complete_rows({"source in the graph": ends[0] >= 0, "target in the graph": ends[1] >= 0})
    source, target = ends[0], ends[1] + (len(links.nodes) if links.bipartite else 0)
    if not links.directed:
        source, target = np.minimum(source, target), np.maximum(source, target)
    pairs, positions = np.unique(pack(source[keep], target[keep]), return_inverse=True)
    owners = np.full(len(table), -1)
    owners[keep] = positions
    rows, columns, _ = _encode(table, owners, len(pairs), categorical)
    return PairFeatures(*unpack(pairs), rows, columns)


def _category_columns(table: Table, categorical: Any) -> dict[Any, int]:
    wanted = [] if categorical is None else as_list(categorical)
    return {given: at for given in wanted for at in match_roles(table.labels, {"": Role(given, ())}).values()}


def _check_categorical(tables: Sequence[Table], categorical: Any) -> None:
    found = {given for table in tables for given in _category_columns(table, categorical)}
    if missing := [given for given in ([] if categorical is None else as_list(categorical)) if given not in found]:
        labels = examples((label for table in tables for label in table.labels), 12) or "none"
        raise InputError(f"categorical= names {examples(missing)}, but the side tables' columns are: {labels}.")


def _features(table: Table, known: Vocabulary, categorical: Any) -> Features:
    ids, owners = table.ids("id")
    table.complete_rows({"id": owners >= 0})
    absent = np.flatnonzero(known.positions_in(ids) < 0)
    if len(absent) == len(known):
        raise InputError(
            f"{table.name}: none of its ids ({examples(ids)}) is in the data ({examples(known)}). "
            "The first column must hold the ids."
        )
    if len(absent):
        warn(f"{table.name} has no row for {counted(len(absent), 'id')} ({examples(known.ids[at] for at in absent)}).")
    return Features(ids, *_encode(table, owners, len(ids), categorical))


def _encode(table: Table, owners: Array, n_owners: int, categorical: Any) -> tuple[Rows, tuple[str, ...], Array]:
    """Code every other column. An owner with several rows gets all their categories, and its first row's numbers."""
    if repeats := int((owners >= 0).sum()) - n_owners:
        warn(f"{table.name}: {counted(repeats, 'row')} repeat an id. Their categories are joined; first numbers stand.")
    keys, values, labels, kinds = [np.zeros(0, np.int64)], [np.zeros(0)], list[str](), list[bool]()
    for part in _coded_columns(table, set(_category_columns(table, categorical).values())):
        owned = owners[part.rows] >= 0
        keys.append(pack(owners[part.rows], part.columns + len(labels))[owned])
        values.append(part.values[owned])
        labels += part.labels
        kinds += [part.is_category] * len(part.labels)
    order, entries = stable_sort(np.concatenate(keys))
    order, entries = order[run_starts(entries)], entries[run_starts(entries)]
    rows = Rows.from_keys(entries, n_owners, np.concatenate(values)[order].astype(np.float32))
    return rows, tuple(labels), np.array(kinds, bool)


def _coded_columns(table: Table, categorical: set[int]) -> Iterator[_Coded]:
    useless = []
    for at, (label, column) in enumerate(zip(table.labels, table.columns, strict=True)):
        if at in table.found.values() or not label or not table.is_used(at):
            continue
        if (column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype).is_nested():
            warn(f"{table.name}: left out {shown(label)}, which holds nested records.")
            continue
        numbers = None if at in categorical else _numbers(table, at)
        coded = _code_categories(label, column) if numbers is None else _code_numbers(label, numbers)
        if coded.labels:
            yield coded
        else:
            useless.append(label)
    if useless:
        warn(f"{table.name}: left out {examples(useless, 6)}, whose values are all alike or hardly repeat.")


def _numbers(table: Table, at: int) -> Array | None:
    """Return a column of numbers or dates as numbers, and None for any other."""
    column = table.columns[at]
    if column.dtype.is_nested():
        return None
    if not column.dtype.is_temporal():
        numbers, bad = parse_numbers(column.str.replace(_UNIT, "") if column.dtype == pl.String else column)
        if not len(bad):
            return numbers
        if len(bad) < np.isfinite(numbers).sum() / 4:
            value = f"{shown(column[int(bad[0])])} on {table.place(bad[0])}"
            warn(f"{table.name}: read {shown(table.labels[at])} as categories, because {value} is not a number.")
            return None
    with suppress(TimeError):
        return parse_times(column, None).to_physical().cast(pl.Float64).to_numpy()
    return None


def _code_numbers(label: str, numbers: Array) -> _Coded:
    rows = np.flatnonzero(~np.isnan(numbers))
    values = numbers[rows]
    is_flag = bool(np.isin(values, (0, 1)).all())
    if is_flag:
        rows, values = rows[values == 1], values[values == 1]
    varies = 0 < len(rows) < len(numbers) if is_flag else values.min() < values.max()
    if varies and not is_flag:
        values = values / np.abs(values).max()  # squares of huge numbers would overflow
        values = np.clip((values - values.mean()) / values.std(), -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    return _Coded(rows, np.zeros(len(rows), np.int64), values, [label] if varies else [], is_flag)


def _code_categories(label: str, column: pl.Series) -> _Coded:
    lists = column if isinstance(column.dtype, pl.List) else as_ids(column).cast(pl.String).str.split("|")
    cells = pl.DataFrame({"tag": lists}).with_row_index().explode("tag")
    tags, codes = factorize(cells["tag"])
    counts = np.bincount(codes[codes >= 0], minlength=len(tags))
    # A value seen once tells nothing about any other id, and in a column of titles the few repeats are accidents.
    shared = np.append((counts > 1) & (counts[counts > 1].sum() > counts.sum() / 10), False)
    keep = shared[codes]
    labels = [f"{label}={tags.ids[at]}" for at in np.flatnonzero(shared)]
    return _Coded(
        cells["index"].to_numpy()[keep], (np.cumsum(shared) - 1)[codes[keep]], np.ones(keep.sum()), labels, True
    )
