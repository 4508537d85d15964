"""Reading side tables, which have a row for each id, into labelled columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from thali.data.containers import Links
from thali.data.features import PairFeatures, encode
from thali.data.ids import Vocabulary, as_list, is_one
from thali.data.items import SideColumn, SideTable
from thali.data.side_columns import read_changes, read_column
from thali.data.tables import headers
from thali.data.tables.roles import Role, Roles, filled, is_number, locate, looks_like_header, match_roles
from thali.data.tables.sheet import Sheet
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.data.tables.values import factorize
from thali.errors import InputError, NoDataError, Remark, counted, examples, option, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, unpack

_ID_SAMPLE = 5000
_OWN_NAMES = ("item", "user", "node")
_ID_NAMES = {*headers.ITEM_IDS, *headers.USER_IDS, *_OWN_NAMES, "id"}


def side_table(sheet: Sheet, known: Vocabulary, roles: Roles) -> Table:
    """Open a table about some ids. A row that has a known id is never a header."""
    if sheet.header is not None or not sheet.head:
        header, first = sheet.header, 0
    else:
        widest = max(map(filled, sheet.head))
        has_known = known.positions([row[0] if row else "" for row in sheet.head]) >= 0
        if not has_known.any():  # the ids are in another column
            has_known = np.array([(known.positions(row) >= 0).any() for row in sheet.head])
        first = next(at for at, row in enumerate(sheet.head) if has_known[at] or filled(row) >= min(widest, 2))
        above = [at for at in range(first, int(has_known.argmax())) if filled(sheet.head[at]) > widest / 2]
        first = above[0] if above else first
        row, below = sheet.head[first], sheet.head[first + 1 :]
        is_header = not has_known[first] and (not is_number(row[0]) or looks_like_header(row, below))
        header, first = (row, first + 1) if is_header else (None, first)
    table = Table(sheet, {"id": Role(0, (), required=True)}, (header, first))
    table.found = {"id": _id_column(table, known)}
    _fill_variants(table)
    labels = ["" if at == table.found["id"] else label for at, label in enumerate(table.labels)]
    table.found |= match_roles(labels, roles)
    return table


def _id_column(table: Table, known: Vocabulary) -> int:
    """Return the first column that holds the known ids or, if they are all new, the one that is headed like ids."""
    words = headers.plain_row(table.labels)
    columns = [at for at in range(len(words)) if table.is_plain(at)] or [0]
    is_row_number = table.has_header and len(columns) > 1 and words[columns[0]] in headers.ROW_NUMBERS
    named = [at for at, word in enumerate(words) if word in _ID_NAMES]
    named.sort(key=lambda at: at not in columns)
    for at in (at for at in named if table.columns[at].dtype == pl.String):  # '007 keeps its zeros in a spreadsheet
        table.columns[at] = table.columns[at].str.replace(r"^'(\d{3,})$", "$1")
    columns = columns[1:] if is_row_number and named else columns
    held = {}
    for at in columns:
        cells = table.columns[at].head(_ID_SAMPLE).to_list() if at not in named and named else None
        if cells is not None and not (known.positions([str(cell).strip() for cell in cells]) >= 0).any():
            continue
        ids, positions = factorize(table.columns[at])
        # A stock count may pass for a small id, so a later column with no such name must seldom repeat.
        is_key = at == columns[0] or at in named or len(ids) > max((positions >= 0).sum() / 2, 1)
        held[at] = int((known.adopted(ids).positions_in(known) >= 0).sum()) * is_key
        if held[at] >= 0.9 * min(len(known), len(ids)) and held[at] and (at in named or not named):
            break
    most = max(held.values(), default=0)
    holders = [at for at, count in held.items() if count > 0.9 * most]
    if not set(holders) & set(likely := named or columns[:1]):  # a rank may pass for more small ids than the table has
        holders = [at for at in likely if held.get(at, 0) > most / 2] + holders
    if most < len(known) / 2:  # a few new products, whose price or parent may happen to be an old one's id
        is_numeric = all(str(one).isdecimal() for one in known.ids[:100]) and not set(named) & set(holders)
        holders = [at for at in named if is_numeric or table.labels[at] in _OWN_NAMES] + holders
    return next(iter(holders + named + columns))


def _fill_variants(table: Table) -> None:
    """Where a product's title stands only on the first row of its variants, so do its other fields."""
    titles = table.spare_named(headers.NAME) if table.found["id"] and table.is_plain(0) else None
    if titles is None or (is_first := table.text(0).is_first_distinct()).all():
        return
    if not table.text(titles).is_not_null().equals(is_first):
        return
    firsts = is_first.arg_true().gather(is_first.cum_sum() - 1)
    own = table.labels[table.found["id"]].partition(" ")[0] + " "  # such as Variant Price, beside Variant SKU
    for at in table.spare() if table.text(0).gather(firsts).equals(table.text(0)) else ():
        if table.is_plain(at) and not table.labels[at].startswith(own) and not table.text(at).filter(~is_first).count():
            table.columns[at] = table.columns[at].gather(firsts)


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
        if (column := read_changes(source, at, stating, len(ids), old.get(source.labels[at]))) is not None:
            columns.append(column)
            given[column.label] = np.isin(np.arange(len(ids)), stating)
    ids = (table.ids if len(table.ids) else known).adopted(ids)
    return table.put(SideTable(ids, tuple(columns)), None if whole else given)


def _last_to_state(key: str, rows: Sequence[Mapping[str, Any]], owners: Array) -> Array:
    """Return the owners of only those rows that are the last to give an id this field. Changes come in order."""
    last = {owner: at for at, (row, owner) in enumerate(zip(rows, owners.tolist(), strict=True)) if key in row}
    return np.where(np.isin(np.arange(len(rows)), list(last.values())), owners, -1)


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
        if (found := read_column(table, at, owners, n_owners, is_text=at in codes)) is not None:
            columns.append(found)
    return tuple(columns)
