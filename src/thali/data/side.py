"""Reading side tables, which have a row for each id, into labelled columns."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from thali.data.containers import Links
from thali.data.features import PairFeatures, encode
from thali.data.ids import Vocabulary, as_list, is_one
from thali.data.items import ColumnKind, SideColumn, SideTable
from thali.data.tables import headers
from thali.data.tables.roles import Role, Roles, filled, is_number, locate, looks_like_header, match_roles
from thali.data.tables.sheet import Sheet
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.data.tables.times import TimeError, parse_times
from thali.data.tables.values import MISSING_WORDS, as_ids, factorize, parse_numbers
from thali.errors import InputError, NoDataError, Remark, counted, examples, option, shown, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, run_starts, unpack
from thali.numerics.rows import Rows

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CAD|AUD|NZD|CHF|JPY|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|SGD|HKD|KRW"
_UNIT = rf"^\s*({_CURRENCY})\s*|\s*({_CURRENCY}|kr\.?|zł|%)\s*$"  # of a price or a share
_SHEET_ERROR = r"^\s*(#[A-Z/0_]+[!?]|Err:\d+)\s*$"  # such as #DIV/0!
_TAGS = re.compile(r".*(tags?|keywords|labels|categories|genres|collections|topics|colou?rs|sizes)")
_DATE = r"\d\d?[-/. ]+(\d\d?|[[:alpha:]]{3,})[-/., ]+\d\d|\d,? \d{4}"  # some part of every spelling
_SAMPLE = 200
_ID_SAMPLE = 5000
_THOUSANDS = {",": r"^[-+]?\d{1,3}(,\d{3})+\.\d+$", ".": r"^[-+]?\d{1,3}(\.\d{3})+,\d+$"}  # as 1,299.99 shows
_DECIMALS = {",": r"\.(\d{1,2}|\d{4,})$", ".": r",\d{1,2}$"}  # as 12.50 shows, for the 1,299 beside it


def side_table(sheet: Sheet, known: Vocabulary, roles: Roles) -> Table:
    """Open a table about some ids. A row that starts with a known id is never a header."""
    if sheet.header is not None or not sheet.head:
        header, first = sheet.header, 0
    else:
        widest = max(map(filled, sheet.head))
        starts_known = known.positions([row[0] if row else "" for row in sheet.head]) >= 0
        first = next(at for at, row in enumerate(sheet.head) if starts_known[at] or filled(row) >= min(widest, 2))
        above = [at for at in range(first, int(starts_known.argmax())) if filled(sheet.head[at]) > widest / 2]
        first = above[0] if above else first
        row, below = sheet.head[first], sheet.head[first + 1 :]
        is_header = (known.positions(row) < 0).all() if not starts_known.any() else not starts_known[first]
        is_header = is_header and (not is_number(row[0]) or looks_like_header(row, below))
        header, first = (row, first + 1) if is_header else (None, first)
    table = Table(sheet, {"id": Role(0, (), required=True)}, (header, first))
    table.found = {"id": _id_column(table, known)}
    table.found |= match_roles(
        ["" if at in table.found.values() else one for at, one in enumerate(table.labels)], roles
    )
    return table


def _id_column(table: Table, known: Vocabulary) -> int:
    """Return the first column that holds the known ids or, if they are all new, the one that is headed like ids."""
    words = headers.plain_row(table.labels)
    columns = [at for at in range(len(words)) if table.is_plain(at)] or [0]
    is_row_number = table.has_header and len(columns) > 1 and words[columns[0]] in headers.ROW_NUMBERS
    named = [
        at
        for at in range(len(words))
        if words[at] in (*headers.ITEM_IDS, *headers.USER_IDS, "item", "user", "node", "id")
    ]
    named.sort(key=lambda at: at not in columns)
    columns = columns[1:] if is_row_number and named else columns
    held = {}
    for at in columns:
        cells = table.columns[at].head(_ID_SAMPLE).to_list() if at not in named and named else None
        # A stock count may pass for a small id, so an unnamed column must hold little else, and few repeats.
        if cells is not None and not (known.positions([str(cell).strip() for cell in cells]) >= 0).any():
            continue
        ids, positions = factorize(table.columns[at])
        is_key = at == columns[0] or at in named or len(ids) > max((positions >= 0).sum() / 2, 1)
        held[at] = int((known.adopted(ids).positions_in(known) >= 0).sum()) * is_key
        if held[at] >= 0.9 * min(len(known), len(ids)) and held[at] and (at in named or not named):
            break
    most = max(held.values(), default=0)
    holders = [at for at, count in held.items() if most and count >= 0.9 * most]
    is_numeric = all(str(one).isdecimal() for one in known.ids[:100])
    if is_numeric and named and len(table) < _ID_SAMPLE and not set(named) & set(holders) and most < len(known) / 2:
        return named[0]  # a few new products, whose price happens to be an old one's id
    return next(iter(holders + named + columns))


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


def put_rows(table: SideTable | None, rows: Any, known: Vocabulary, *, whole: bool = False) -> SideTable:
    """Return a table, which may be None, with the fields of some rows changed, or with `whole` rows replaced.

    A field that a row lacks stays as it is, and one that is None or blank is cleared. Ids and columns may be new.
    """
    table = SideTable(known.take(np.zeros(0, np.int64)), ()) if table is None else table
    rows = [rows] if isinstance(rows, Mapping) and any(map(is_one, rows.values())) else rows
    try:
        sheet = open_sheet(rows, name="The rows")
        source = side_table(sheet, table.ids if len(table.ids) else known, {})
    except NoDataError:
        return table
    ids, owners = factorize(source["id"])
    if (owners < 0).any() and len(lacking := source.stated(np.flatnonzero(owners < 0))) and not sheet.is_file:
        raise source.error(lacking[0], "it has no id")
    old = {column.label: column for column in table.columns}
    keys, labels = list(source.labels), list(old)
    source.labels = [label if (at := headers.labelled(labels, label)) is None else labels[at] for label in keys]
    columns, given = [], {}
    are_records = isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows)
    for at in (at for at, label in enumerate(source.labels) if label and at != source.found["id"]):
        stating = _last_to_state(keys[at], rows, owners) if are_records else owners
        if (column := _changed(source, at, stating, len(ids), old.get(source.labels[at]))) is not None:
            columns.append(column)
            given[column.label] = np.isin(np.arange(len(ids)), stating)
    ids = (table.ids if len(table.ids) else known).adopted(ids)
    return table.put(SideTable(ids, tuple(columns)), None if whole else given)


def _last_to_state(key: str, rows: Sequence[Mapping[str, Any]], owners: Array) -> Array:
    """Return the owners of only those rows that are the last to give an id this field. Changes come in order."""
    last = {owner: at for at, (row, owner) in enumerate(zip(rows, owners.tolist(), strict=True)) if key in row}
    return np.where(np.isin(np.arange(len(rows)), list(last.values())), owners, -1)


def _changed(table: Table, at: int, owners: Array, n_owners: int, old: SideColumn | None) -> SideColumn | None:
    """Read new cells as the column's old ones were read."""
    if not table.is_used(at) or (old and old.kind != "text" and _is_missing(table.columns[at])):
        return None if old is None else old.take(np.full(n_owners, -1)).compacted()
    has_tags = old is not None and old.kind == "text" and bool((old.cells.sizes > 1).any())
    new = _column(table, at, owners, n_owners, is_text=old is not None and old.kind == "text", has_tags=has_tags)
    if old is None or (new is not None and new.kind == old.kind and new.vectors.shape[1] == old.vectors.shape[1]):
        return new
    row = int(table.columns[at].is_not_null().arg_max() or 0)
    holds = f"vectors of {old.vectors.shape[1]} numbers" if old.kind == "vector" else f"a {old.kind} in each cell"
    raise InputError(
        f"{table.name}: {shown(old.label)} holds {holds}, unlike new ones such as {shown(table.columns[at][row])}."
    )


def _is_missing(column: pl.Series) -> bool:
    return column.dtype == pl.String and column.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS).all()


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
    ids = known.adopted(ids) if all(type(one) is str for one in known.ids[:1]) else ids
    table.complete_rows({"id": owners >= 0})
    absent = np.flatnonzero(known.positions_in(ids) < 0)
    if len(absent) == len(known):
        raise InputError(
            f"{table.name}: none of its ids ({examples(ids)}) is in the data ({examples(known)}). "
            "One of its columns must hold the ids."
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
    for at, label in enumerate(table.labels):
        if at in table.found.values() or not label or not table.is_used(at):
            continue
        if (found := _column(table, at, owners, n_owners, is_text=at in codes)) is not None:
            columns.append(found)
    return tuple(columns)


def _column(
    table: Table, at: int, owners: Array, n_owners: int, *, is_text: bool, has_tags: bool = False
) -> SideColumn | None:
    label, column = table.labels[at], table.columns[at]
    if (column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype).is_nested():
        warn(f"{table.name}: left out {shown(label)}, which holds nested records.")
        return None
    if not is_text and (vectors := _vectors(column)) is not None:
        rows = np.flatnonzero(np.isfinite(vectors).all(axis=1) & (owners >= 0))
        holders, firsts = np.unique(owners[rows], return_index=True)
        cells = Rows.from_pairs(holders, np.arange(len(holders)), n_owners)
        return SideColumn(label, "vector", cells, (), np.zeros(0), vectors[rows[firsts]])
    if not is_text and (found := _numbers(table, at)):
        return _number_column(label, *found, owners, n_owners)
    return _text_column(label, column, owners, n_owners, has_tags=has_tags)


def _vectors(column: pl.Series) -> Array | None:
    """Return lists of fractions, all of one length, as a matrix whose blank rows are NaN. Text may spell them."""
    if column.dtype == pl.String and column.drop_nulls().head(1).str.contains(r"^\[\s*-?\d*\.\d.*,.*\]$").all():
        column = column.str.strip_chars("[] ").replace("", None).str.split(",")
    if column.dtype == pl.List(pl.String) and column.head(_SAMPLE).list.join(" ").str.contains(r"\d\.\d").any():
        numbers = column.list.eval(pl.element().str.strip_chars().cast(pl.Float32, strict=False))
        column = numbers if numbers.list.drop_nulls().list.len().equals(column.list.len()) else column
    if not isinstance(column.dtype, pl.List) or not column.dtype.inner.is_float():
        return None
    sizes = column.list.len().fill_null(0).to_numpy()
    if len(widths := np.unique(sizes[sizes > 0])) != 1 or widths[0] < 2:
        return None
    vectors = np.full((len(column), widths[0]), np.nan, np.float32)
    vectors[sizes > 0] = column.filter(sizes > 0).list.to_array(int(widths[0])).to_numpy()
    return vectors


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
    column = column.str.replace(_SHEET_ERROR, "").str.replace_all(_UNIT, "")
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


def _text_column(label: str, column: pl.Series, owners: Array, n_owners: int, *, has_tags: bool) -> SideColumn:
    lists = column
    if not isinstance(column.dtype, pl.List):
        texts, word = as_ids(column).cast(pl.String), headers.plain(label)
        if word in headers.NAME and word != "description" and not has_tags:
            lists = texts.str.split("\x1f")  # a title is whole, whatever is in it
        elif has_tags or _TAGS.fullmatch(word) or _lists_tags(texts):
            lists = texts.str.replace_all(r"[,;]", "|").str.split("|")
        else:
            lists = texts.str.split("|")
    cells = (
        pl.DataFrame({"owner": owners, "tag": lists}).filter(pl.col("owner") >= 0).explode("tag", empty_as_null=False)
    )
    tags, codes = factorize(cells["tag"])
    keys = np.sort(pack(cells["owner"].to_numpy(), codes)[codes >= 0])
    keys = keys[run_starts(keys)]  # np.unique hashes, which takes half of the time of `with_items`
    return SideColumn(label, "text", Rows.from_keys(keys, n_owners), tuple(map(str, tags)), np.zeros(0))


def _lists_tags(texts: pl.Series) -> bool:
    """Tell `gift, sale` from `Paris, France`: tags are few, and stand both first and later, or alone."""
    cells = [cell for cell in texts.drop_nulls().head(_ID_SAMPLE).to_list() if len(cell) < 200]
    lists = [[tag.strip() for tag in re.split("[,;]", cell)] for cell in cells]
    firsts, later = {tags[0] for tags in lists}, [tag for tags in lists for tag in tags[1:]]
    return len(later) > 1 and sum(tag in firsts for tag in later) > len(later) / 2
