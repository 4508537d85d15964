"""A side table's columns as numbers, dates, categories, tags or vectors."""

import re
from contextlib import suppress
from itertools import chain

import numpy as np
import polars as pl

from thali.data.items import ColumnKind, SideColumn
from thali.data.tables import headers
from thali.data.tables.table import Table
from thali.data.tables.times import TimeError, parse_times
from thali.data.tables.values import MISSING_WORDS, as_ids, factorize, parse_numbers
from thali.errors import InputError, Remark, shown, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, run_starts
from thali.numerics.rows import Rows

_UNIT = r"^\s*({0})\s*|\s*({0}|%)\s*$"  # of a price or a share
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CAD|AUD|CHF|JPY|CNY|INR|KRW|SEK|NOK|DKK|CZK|HUF|kr\.?|zł|Rs\.?"
_CODE = r"^([A-Z]{3}) [\d.,]+[.,]\d\d$|^[\d.,]+[.,]\d\d ([A-Z]{3})$"  # of any currency, beside an amount with cents
_SHEET_ERROR = r"^\s*(#[A-Z/0_]+[!?]|Err:\d+)\s*$"  # such as #DIV/0!
_TAGS = re.compile(r".*(tags?|keywords|labels|categories|genres|collections|topics|colou?rs|sizes)")
_DATE = r"\d\d?[-/. ]+(\d\d?|[[:alpha:]]{3,})[-/., ]+\d\d|\d,? \d{4}"  # some part of every spelling
_SAMPLE = 200
_THOUSANDS = {",": r"^[-+]?\d{1,3}(,\d{3})+\.\d+$", ".": r"^[-+]?\d{1,3}(\.\d{3})+,\d+$"}  # as 1,299.99 shows
_DECIMALS = {",": r"\.(\d{1,2}|\d{4,})$", ".": r",\d{1,2}$"}  # as 12.50 shows, for the 1,299 beside it


def read_column(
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


def read_changes(table: Table, at: int, owners: Array, n_owners: int, old: SideColumn | None) -> SideColumn | None:
    """Read new cells as the column's old ones were read."""
    if not table.is_used(at) or (old and old.kind != "text" and _is_missing(table.columns[at])):
        return None if old is None else old.take(np.full(n_owners, -1)).compacted()
    has_tags = old is not None and old.kind == "text" and bool((old.cells.sizes > 1).any())
    new = read_column(table, at, owners, n_owners, is_text=old is not None and old.kind == "text", has_tags=has_tags)
    if old is None or (new is not None and new.kind == old.kind and new.vectors.shape[1] == old.vectors.shape[1]):
        return new
    row = int(table.columns[at].is_not_null().arg_max() or 0)
    holds = f"vectors of {old.vectors.shape[1]} numbers" if old.kind == "vector" else f"a {old.kind} in each cell"
    raise InputError(
        f"{table.name}: {shown(old.label)} holds {holds}, unlike new ones such as {shown(table.columns[at][row])}."
    )


def _is_missing(column: pl.Series) -> bool:
    return column.dtype == pl.String and column.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS).all()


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
    codes = {code for cell in column.drop_nulls()[:_SAMPLE] for code in chain(*re.findall(_CODE, cell)) if code}
    column = column.str.replace(_SHEET_ERROR, "").str.replace_all(_UNIT.format("|".join([_CURRENCY, *codes])), "")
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
    cells = [cell for cell in texts.drop_nulls().head(_SAMPLE).to_list() if len(cell) < 200]
    lists = [[tag.strip() for tag in re.split("[,;]", cell)] for cell in cells]
    firsts, later = {tags[0] for tags in lists}, [tag for tags in lists for tag in tags[1:]]
    return len(later) > 1 and sum(tag in firsts for tag in later) > len(later) / 2
