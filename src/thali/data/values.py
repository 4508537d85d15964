"""Columns as ids and as numbers. Text is cleaned once for each distinct value, not for each row."""

import math
import re
import unicodedata

import numpy as np
import polars as pl

from thali.data.ids import Vocabulary
from thali.errors import counted, examples, warn
from thali.numerics.arrays import Array

MISSING_WORDS = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "nil", "-", "?", "\\n", "<na>"})
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_AMBIGUOUS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # 1,250 is a thousand and more, or one and a quarter


def _as_ids(column: pl.Series) -> pl.Series:
    """Cast to integers or text. Whole floats are integers, since pandas stores those that way beside a blank."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        if ((column == column.floor()) & (column.abs() < 2**63)).all():
            return column.cast(pl.Int64)
    if column.dtype == pl.Object:
        return pl.Series([None if value is None else str(value) for value in column], dtype=pl.String)
    return column if column.dtype.is_integer() else column.cast(pl.String)


def factorize(*columns: pl.Series) -> tuple[Vocabulary, Array]:
    """Return the distinct ids of the columns, end to end, and each cell's int32 position among them (-1: blank).

    The order depends on the ids alone, and is the same for integers and for their digits as text, so a model does not
    depend on the order or the format of its data.
    """
    parts = [_as_ids(column) for column in columns]
    if len({part.dtype for part in parts}) > 1:
        parts = [part.cast(pl.Int128 if all(p.dtype.is_integer() for p in parts) else pl.String) for part in parts]
    column = parts[0] if len(parts) == 1 else pl.concat(parts)
    if (numbered := _factorize_serials(column)) is not None:
        return numbered
    if column.dtype.is_integer():
        distinct = column.unique().drop_nulls().sort()
        positions = _positions(column, distinct)
        return Vocabulary(tuple(distinct.to_list())), positions
    categories = pl.Categories.random()
    codes = column.to_frame().lazy().select(pl.first().cast(pl.Categorical(categories))).collect().to_series()
    clean = categories.to_series().str.strip_chars().str.strip_chars("\x00\ufeff\u200b").str.normalize("NFC")
    distinct = clean.filter(clean != "").unique().sort()
    if distinct.str.contains(r"^[0-9]+$").all():
        distinct = distinct.gather(distinct.str.len_bytes().to_numpy().argsort(kind="stable"))
    renumbered = np.append(_positions(clean, distinct), np.int32(-1))
    return Vocabulary(tuple(distinct.to_list())), renumbered.take(codes.to_physical().fill_null(len(clean)).to_numpy())


def _factorize_serials(column: pl.Series) -> tuple[Vocabulary, Array] | None:
    """Number ids that are small plain integers, as most are, through a table: hashing takes five times as long."""
    if column.is_empty() or column.has_nulls() or column.head(100).cast(pl.UInt32, strict=False).has_nulls():
        return None
    is_text = column.dtype == pl.String
    lengths = pl.first().str.len_bytes().cast(pl.Int64).sum() if is_text else pl.lit(0)
    queries = [column.to_frame().lazy().select(wanted) for wanted in (pl.first().cast(pl.Int64, strict=False), lengths)]
    numbers, length = (frame.to_series() for frame in pl.collect_all(queries))
    if numbers.has_nulls() or (values := numbers.to_numpy()).min() < 0 or values.max() > 2 * len(values) + 100_000:
        return None
    counts = np.bincount(values)
    distinct = pl.Series(np.flatnonzero(counts))
    if is_text:
        distinct = distinct.cast(pl.String)
        if counts[counts > 0] @ distinct.str.len_bytes().to_numpy() != length[0]:  # some are padded, like 007
            return None
    return Vocabulary(tuple(distinct.to_list())), (np.cumsum(counts > 0, dtype=np.int32) - 1).take(values)


def note_lookalikes(source: str, ids: Vocabulary) -> None:
    """Warn of ids that are probably one thing typed in two ways. They stay apart, since they may not be."""
    column = ids.decode(np.arange(len(ids)))
    if column.dtype != pl.String or not column.str.contains(r"[^0-9]").any():
        return
    folded = column.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+|\.0*$", "")
    if (alike := folded.is_duplicated()).any():
        pair = examples(column.filter(folded == folded.filter(alike)[0]))
        count = counted(int(alike.sum()), "id")
        warn(f"{source}: kept apart {count} that differ only in case, spaces or a final point (such as {pair}).")


def _positions(column: pl.Series, distinct: pl.Series) -> Array:
    if distinct.is_empty():
        return np.full(len(column), -1, np.int32)
    numbers = np.arange(len(distinct), dtype=np.int32)
    return column.replace_strict(distinct, pl.Series(numbers), default=-1, return_dtype=pl.Int32).to_numpy(
        writable=True
    )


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
    if column.dtype == pl.Float32:
        column = column.cast(pl.String)  # so that 4.1 stays 4.1
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = _as_ids(column)
    lazy = column.to_frame().lazy().select(pl.first().cast(pl.Float64, strict=False))
    numbers = lazy.collect().to_series().to_numpy(writable=True)
    if not len(doubtful := np.flatnonzero(~np.isfinite(numbers))):
        return numbers, doubtful
    texts, positions = factorize(column.gather(doubtful).cast(pl.String))
    parsed = [*(parse_number(str(text)) for text in texts), math.nan]
    numbers[doubtful] = np.array([math.nan if number is None else number for number in parsed])[positions]
    return numbers, doubtful[np.array([number is None for number in parsed])[positions]]


def sort_rows(keys: Array) -> tuple[Array, Array]:
    """Return the stable order that sorts non-negative int64 keys, and the sorted keys."""
    row_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + row_bits > 63:
        order = np.argsort(keys, kind="stable")
        return order, keys[order]
    # Sorting values is vectorised and argsort is not, so the row numbers ride in the keys' low bits.
    packed, order = keys << row_bits, np.arange(len(keys))
    packed |= order
    packed.sort()
    np.bitwise_and(packed, (1 << row_bits) - 1, out=order)
    packed >>= row_bits
    return order, packed


def run_starts(keys: Array) -> Array:
    """Mark the first of each run of equal keys."""
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return first
