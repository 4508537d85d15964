"""Reading side tables, whose first column is an id, into labelled columns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from thali.data.containers import Links
from thali.data.features import PairFeatures, encode
from thali.data.ids import Vocabulary, as_list
from thali.data.items import ColumnKind, SideColumn, SideTable
from thali.data.tables import headers
from thali.data.tables.roles import Role, Roles, filled, is_number, locate, looks_like_header, match_roles
from thali.data.tables.sheet import Sheet
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.data.tables.times import TimeError, parse_times
from thali.data.tables.values import as_ids, factorize, parse_numbers
from thali.errors import InputError, Remark, counted, examples, option, shown, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, run_starts, unpack
from thali.numerics.rows import Rows

_UNIT = r"^\s*\p{Sc}\s*|\s*[\p{Sc}%]\s*$"  # of a price or a share
_DATE = r"\d\d?[-/. ]+(\d\d?|[[:alpha:]]{3,})[-/., ]+\d\d|\d,? \d{4}"  # some part of every spelling
_SAMPLE = 200
_THOUSANDS = {",": r"^[-+]?\d{1,3}(,\d{3})+\.\d+$", ".": r"^[-+]?\d{1,3}(\.\d{3})+,\d+$"}  # as 1,299.99 shows
_DECIMALS = {",": r"\.(\d{1,2}|\d{4,})$", ".": r",\d{1,2}$"}  # as 12.50 shows, for the 1,299 beside it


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


def read_side_tables(
    tables: Mapping[str, tuple[Any, Vocabulary]], categorical: Any, like: SideTable | None = None
) -> list[SideTable | None]:
    """Read each argument's table, given as (table or None, the ids that it describes).

    Columns that were text in the table `like` stay so.
    """
    opened = {
        name: side_table(open_sheet(table, name=option(name)), known, {})
        for name, (table, known) in tables.items()
        if table is not None
    }
    _check_categorical(list(opened.values()), categorical)
    if like is not None:
        categorical = [*as_list(categorical or ()), *(column.label for column in like.columns if column.kind == "text")]
    return [_labelled(opened[name], tables[name][1], categorical) if name in opened else None for name in tables]


def read_pair_features(data: Any, links: Links, categorical: Any = ()) -> PairFeatures:
    """Read a table whose first two columns are a source and a target."""
    sheet = open_sheet(data, name=option("pair_features"))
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
    rows, columns, _ = encode(_columns(table, owners, len(pairs), categorical), len(pairs))
    return PairFeatures(*unpack(pairs), rows, columns)


def _category_columns(table: Table, categorical: Any) -> dict[Any, int]:
    wanted = [] if categorical is None else as_list(categorical)
    return {given: at for given in wanted for at in match_roles(table.labels, {"": Role(given, ())}).values()}


def _check_categorical(tables: Sequence[Table], categorical: Any) -> None:
    found = {given for table in tables for given in _category_columns(table, categorical)}
    if missing := [given for given in ([] if categorical is None else as_list(categorical)) if given not in found]:
        labels = examples((label for table in tables for label in table.labels), 12) or "none"
        raise InputError(
            f"{option('categorical')} names {examples(missing)}, but the side tables' columns are: {labels}.",
            argument="categorical",
        )


def _labelled(table: Table, known: Vocabulary, categorical: Any) -> SideTable:
    ids, owners = table.ids("id")
    table.complete_rows({"id": owners >= 0})
    absent = np.flatnonzero(known.positions_in(ids) < 0)
    if len(absent) == len(known):
        raise InputError(
            f"{table.name}: none of its ids ({examples(ids)}) is in the data ({examples(known)}). "
            "The first column must hold the ids."
        )
    if len(absent):
        warn(
            Remark(
                f"{table.name} has no row for {counted(len(absent), 'id')}", examples(known.ids[at] for at in absent)
            )
        )
    return SideTable(ids, _columns(table, owners, len(ids), categorical))


def _columns(table: Table, owners: Array, n_owners: int, categorical: Any) -> tuple[SideColumn, ...]:
    """Read every other column. An owner with several rows gets all their categories, and its first row's numbers."""
    if repeats := int((owners >= 0).sum()) - n_owners:
        warn(f"{table.name}: {counted(repeats, 'row')} repeat an id. Their categories are joined; first numbers stand.")
    codes, columns = set(_category_columns(table, categorical).values()), []
    for at, (label, column) in enumerate(zip(table.labels, table.columns, strict=True)):
        if at in table.found.values() or not label or not table.is_used(at):
            continue
        if (column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype).is_nested():
            warn(f"{table.name}: left out {shown(label)}, which holds nested records.")
        elif at not in codes and (found := _numbers(table, at)):
            columns.append(_number_column(label, *found, owners, n_owners))
        else:
            columns.append(_text_column(label, column, owners, n_owners))
    return tuple(columns)


def _numbers(table: Table, at: int) -> tuple[ColumnKind, Array] | None:
    """Return a column of numbers or dates as numbers, and None for any other."""
    column = table.columns[at]
    if column.dtype.is_nested():
        return None
    if column.dtype == pl.String and _is_plainly_text(column):
        return None
    if not column.dtype.is_temporal():
        numbers, bad = parse_numbers(_without_units(column) if column.dtype == pl.String else column)
        if not len(bad):
            return "number", numbers
        if len(bad) < np.isfinite(numbers).sum() / 4:
            text = f"{table.name}: read {shown(table.labels[at])} as categories, because a cell is not a number"
            warn(Remark(text, f"{shown(column[int(bad[0])])} on {table.place(bad[0])}"))
            return None
    with suppress(TimeError):
        times = parse_times(column, None)
        if times.dtype in (pl.Date, pl.Datetime):
            return "date", times.dt.epoch("ms").cast(pl.Float64).to_numpy() / 1000
        return "number", times.to_physical().cast(pl.Float64).to_numpy()
    return None


def _is_plainly_text(column: pl.Series) -> bool:
    """Tell from a sample that a column holds neither numbers nor dates, since failing to parse it all is slow."""
    sample = column.drop_nulls()
    sample = sample.gather_every(len(sample) // _SAMPLE + 1)
    return len(parse_numbers(_without_units(sample))[1]) > max(len(sample) / 2, 2 * sample.str.contains(_DATE).sum())


def _without_units(column: pl.Series) -> pl.Series:
    """Take off currency and percent signs, and the marks between thousands where the column shows which those are."""
    column = column.str.replace(_UNIT, "")
    for mark, pattern in _THOUSANDS.items():
        if column.str.contains(f"{pattern}|{_DECIMALS[mark]}").any():
            is_grouped = column.str.contains(rf"^[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([^{mark}\d]\d+)?$")
            return column.str.replace_all(mark, "", literal=True).zip_with(is_grouped.fill_null(False), column)
    return column


def _number_column(label: str, kind: ColumnKind, numbers: Array, owners: Array, n_owners: int) -> SideColumn:
    rows = np.flatnonzero(~np.isnan(numbers) & (owners >= 0))
    holders, firsts = np.unique(owners[rows], return_index=True)
    values, positions = np.unique(numbers[rows[firsts]], return_inverse=True)
    return SideColumn(label, kind, Rows.from_pairs(holders, positions, n_owners), (), values)


def _text_column(label: str, column: pl.Series, owners: Array, n_owners: int) -> SideColumn:
    lists = column if isinstance(column.dtype, pl.List) else as_ids(column).cast(pl.String).str.split("|")
    cells = (
        pl.DataFrame({"owner": owners, "tag": lists}).filter(pl.col("owner") >= 0).explode("tag", empty_as_null=False)
    )
    tags, codes = factorize(cells["tag"])
    keys = np.sort(pack(cells["owner"].to_numpy(), codes)[codes >= 0])
    keys = keys[run_starts(keys)]  # np.unique hashes, which takes half of the time of `with_items`
    return SideColumn(label, "text", Rows.from_keys(keys, n_owners), tuple(map(str, tags)), np.zeros(0))
