"""Events' ids as 64-bit hashes, which models keep."""

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.tables import headers
from thali.data.tables.table import Table
from thali.numerics.arrays import Array
from thali.numerics.hashing import hashed
from thali.numerics.keys import run_starts

_SAMPLE = 1 << 18


def row_hashes(ids: list[str] | pl.Series, log: Events, label: str) -> Array:
    """Hash each row's event id ("" gives 0) with its user, item and kind: one event may be about several products.

    A plain `id` that is a number may start again in each file, so the row's time is part of it too.
    """
    hashes, is_listed = hashed(ids), isinstance(ids, list)
    is_blank = np.array([not text for text in ids]) if is_listed else (pl.Series(ids) == "").to_numpy()
    sides = ((log.users, log.user), (log.items, log.item), (log.kinds, log.event))
    parts = [hashed([*map(str, values or ()), ""])[-1 if at is None else at] for values, at in sides]
    if headers.plain(label) == "id" and log.time is not None:
        is_number = (
            [text.isdecimal() for text in ids] if is_listed else pl.Series(ids).str.contains(r"^\d+$").to_numpy()
        )
        parts.append(_moments(log.time) * np.asarray(is_number, np.uint64))
    for part in parts:
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ part) * np.uint64(0xBF58476D1CE4E5B9)
    return np.where(is_blank, np.uint64(0), hashes | np.uint64(1))


def _moments(time: pl.Series) -> Array:
    """Give one moment the same bits, whatever its unit."""
    numbers = time.to_numpy()
    return numbers.astype("M8[us]" if numbers.dtype.kind == "M" else np.float64).view(np.uint64)


def event_ids(table: Table, log: Events) -> Array | None:
    """Hash a table's column of events' ids, unless it was found by its name alone and holds something else."""
    if "id" not in table:
        return None
    label, texts = table.labels[table.found["id"]], table.text(table.found["id"])
    if headers.plain(label) == "eventhash":
        return texts.cast(pl.UInt64, strict=False).fill_null(0).to_numpy()
    if table.roles["id"].given is None and not table.roles["id"].earlier:
        first = pl.DataFrame({"id": texts[:_SAMPLE], "user": log.user[:_SAMPLE]}).drop_nulls()
        is_shared = first.n_unique() > 1.1 * first["id"].n_unique()  # such as a concert's id, or a kind's code
        if is_shared or (headers.plain(label) == "id" and first["id"].n_unique() < 0.9 * len(first) and not table.like):
            table.decline("id")
            return None
    counts_rows = table.sheet.is_file and ",".join(texts[:3].fill_null("")) in (
        "0",
        "1",
        "0,1",
        "1,2",
        "0,1,2",
        "1,2,3",
    )
    if counts_rows and table.roles["id"].given is None and (log.time is None or headers.plain(label) != "id"):
        return None  # with no time, tomorrow's row 1 could not be told from today's
    return row_hashes(texts.fill_null(""), log, label)


def is_repeat(log: Events) -> Array:
    """Mark the rows whose id and weight an earlier row has. An order's id may stand on a sale and on its return."""
    if log.id is None or run_starts(np.sort(log.id[log.id != 0])).all():
        return np.zeros(len(log), bool)
    rows = pl.DataFrame({"id": log.id, "weight": 1 if log.weight is None else log.weight})
    return ~rows.to_struct().is_first_distinct().to_numpy() & (log.id != 0)
