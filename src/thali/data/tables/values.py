"""Columns as ids and as numbers. Text is cleaned once for each distinct value, not for each row."""

import math
import re
import unicodedata
from functools import lru_cache

import numpy as np
import polars as pl

from thali.data.ids import Id, Vocabulary, id_series
from thali.errors import Remark, counted, examples, option, warn
from thali.numerics.arrays import Array
from thali.numerics.hashing import BLOCK, numbered

MISSING_WORDS = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "nil", "-", "?", "\\n", "<na>"})
NULL_WORDS = frozenset(  # which no one gives to anything as its id
    {"NULL", "\\N", "#N/A", "<NA>", "#REF!", "#VALUE!", "undefined", "00000000-0000-0000-0000-000000000000"}
    | {"(not set)", "(none)", "(null)", "(blank)", "(not provided)", "(other)", "(unknown)", "[object Object]"}
)
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_AMBIGUOUS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # 1,250 is a thousand and more, or one and a quarter


def as_ids(column: pl.Series) -> pl.Series:
    """Cast to integers or text. Whole floats and decimals are integers, since pandas and databases store them so."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        if ((column == column.floor()) & (column.abs() < 2**63)).all():
            return column.cast(pl.Int64)
    if column.dtype in (pl.Int128, pl.UInt128, pl.Decimal):
        for dtype in pl.Int64, pl.UInt64:
            if (whole := column.cast(dtype, strict=False)).cast(column.dtype, strict=False).equals(column):
                return whole
        return column.cast(pl.String)
    if column.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series([None if value is None else str(value) for value in column], dtype=pl.String)
    return column if column.dtype.is_integer() else column.cast(pl.String)


def factorize(*columns: pl.Series) -> tuple[Vocabulary, Array]:
    """Return the distinct ids of the columns, end to end, and each cell's int32 position among them (-1: blank).

    The order depends on the ids alone, and is the same for integers and for their digits as text, so a model does not
    depend on the order or the format of its data.
    """
    parts = [as_ids(column) for column in columns]
    if len({part.dtype for part in parts}) > 1:
        parts = [part.cast(pl.Int128 if all(p.dtype.is_integer() for p in parts) else pl.String) for part in parts]
    column = parts[0] if len(parts) == 1 else as_ids(pl.concat(parts))
    values, codes = distinct(column)
    ids, positions = _ordered(values)
    return ids, positions[codes]


def distinct(column: pl.Series) -> tuple[pl.Series, Array]:
    """Return the values of integers or text, with few repeats and maybe a null, and each cell's place among them."""
    if column.dtype == pl.String and len(column) > BLOCK:
        return numbered(column)
    if column.dtype == pl.String:
        categories = pl.Categories.random()
        coded = column.cast(pl.Categorical(categories))
        values, codes = categories.to_series(), coded.to_physical()
    elif (column.cast(pl.Float64).is_between(0, len(column))).all():  # small numbers index a table, with no hashing
        numbers = column.cast(pl.Int32).fill_null(-1).to_numpy()
        used = np.zeros(len(column) + 2, bool)
        used[numbers] = used[-1] = True
        values = pl.Series(np.flatnonzero(used[:-1])).extend_constant(None, 1)
        return values, (np.cumsum(used, dtype=np.int32) - 1)[numbers]
    else:
        values = column.unique().drop_nulls()
        codes = column.replace_strict(values, np.arange(len(values), dtype=np.int32), return_dtype=pl.Int32)
    return values.extend_constant(None, 1), codes.fill_null(len(values)).to_numpy()


def _ordered(values: pl.Series) -> tuple[Vocabulary, Array]:
    """Clean some values, and return the ids that they spell, in order, with each value's position."""
    if not values.dtype.is_integer():
        values = values.str.strip_chars().str.strip_chars("\x00\ufeff\u200b").str.normalize("NFC").replace("", None)
        if values.str.contains(".0", literal=True).any():
            values = _without_points(values)
    order = values.arg_sort(nulls_last=True).to_numpy()[: values.count()]
    if values.dtype == pl.String and values.str.contains(r"^[0-9]+$").all():
        order = order[values.str.len_bytes().gather(order).to_numpy().argsort(kind="stable")]
    ordered, positions = values.gather(order), np.full(len(values), -1, np.int32)
    is_first = ordered.ne_missing(ordered.shift())
    positions[order] = np.cumsum(is_first.to_numpy()) - 1
    return Vocabulary(tuple(ordered.filter(is_first).to_list())), positions


def _without_points(texts: pl.Series) -> pl.Series:
    """Programs write a column of whole numbers as 17850.0 if it has a blank, unlike one of versions such as 1.1."""
    return texts if texts.str.contains(r"\.0*[1-9]").any() else texts.str.replace(r"^(-?[0-9]+)\.0+$", "$1")


def merge_cases(ids: Vocabulary, positions: Array) -> tuple[Vocabulary, Array]:
    """Give ids that differ only in letter case their commonest spelling."""
    counts, spellings = np.bincount(positions + 1, minlength=len(ids) + 1)[1:], dict[str, Id]()
    for at in np.argsort(-counts, kind="stable").tolist():
        spellings.setdefault(str(ids.ids[at]).casefold(), ids.ids[at])
    merged, codes = factorize(id_series("", [spellings[str(one).casefold()] for one in ids]))
    return merged, np.append(codes, np.int32(-1))[positions]


def note_lookalikes(source: str, ids: Vocabulary) -> None:
    """Warn of ids that are probably one thing typed in two ways, or several things in one. They stay as they are."""
    column = ids.decode(np.arange(len(ids)))
    if column.dtype != pl.String or not column.str.contains(r"[^0-9]").any():
        return
    lowered = column.str.to_lowercase()
    folded = lowered.str.normalize("NFKC").str.replace_all(r"\s+|\.0*$", "")
    if (alike := folded.is_duplicated()).any():
        text = f"{source}: kept apart {counted(int(alike.sum()), 'id')} that differ only in case, spaces or a point"
        remedy = f"{option('merge_case', True)} merges cases." if lowered.is_duplicated().any() else ""
        warn(Remark(text, f"such as {examples(column.filter(folded == folded.filter(alike)[0]))}", remedy))
    for marked, what, remedy in [
        (folded.is_in(MISSING_WORDS), "may mean that there is none", f"If so, list them in {option('placeholders')}."),
        (lowered.str.contains(r"^\d([.,]\d+)?e\+\d\d$"), "may have been rounded", "Export that column as text."),
        (column.str.contains("\n"), "may hold several rows", "Look for a stray quote."),
    ]:
        if len(odd := column.filter(marked)):
            warn(Remark(f"{source}: kept {counted(len(odd), 'id')} that {what}", examples(odd), remedy))


@lru_cache(maxsize=1024)  # a wide table's first rows are millions of the same few cells
def parse_number(text: str) -> float | None:
    """Read a number as people type it. Return NaN for a word that means "missing", and None for anything else."""
    text = unicodedata.normalize("NFKC", text).strip().lower().replace("\u2212", "-")
    if text in MISSING_WORDS:
        return math.nan
    if text in _TRUTHS:
        return _TRUTHS[text]
    if _AMBIGUOUS_COMMA.fullmatch(text) or "_" in text:
        return None
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return None if math.isinf(number) else number


def parse_numbers(column: pl.Series) -> tuple[Array, Array]:
    """Return a column as float64 with NaN where it is blank or not a number, and the rows that are not numbers."""
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    if column.dtype == pl.Float32:
        column = column.cast(pl.String)  # so that 4.1 stays 4.1
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = as_ids(column)
    numbers = column.cast(pl.Float64, strict=False).to_numpy(writable=True)
    if not len(doubtful := np.flatnonzero(~np.isfinite(numbers))):
        return numbers, doubtful
    texts, positions = factorize(column.gather(doubtful).cast(pl.String))
    parsed = [*(parse_number(str(text)) for text in texts), math.nan]
    numbers[doubtful] = np.array([math.nan if number is None else number for number in parsed])[positions]
    return numbers, doubtful[np.array([number is None for number in parsed])[positions]]
