"""Events' ids as 64-bit hashes. Models keep them, so the hash of a text must never change."""

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.tables import headers
from thali.data.tables.table import Table
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.keys import run_starts
from thali.numerics.threads import blocks

_BLOCK = 1 << 18


@kernel
def _fnv1a(text: Array, sizes: Array, hashes: Array) -> None:
    """Carry each row's hash on over its stretch of the text, and a closing byte."""
    at = 0
    for row in range(len(sizes)):
        state = hashes[row]
        for byte in text[at : at + sizes[row]]:
            state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[row] = (state ^ np.uint64(0xFF)) * np.uint64(0x100000001B3)
        at += sizes[row]


def hashed(texts: list[str] | pl.Series) -> Array:
    """Return a uint64 for each text, the same in every process and release."""
    hashes = np.full(len(texts), 0xCBF29CE484222325, np.uint64)
    for block in blocks(len(texts), _BLOCK):
        if isinstance(part := texts[block], list):
            encoded = [text.encode(errors="replace") for text in part]
            joined, sizes = b"".join(encoded), np.array(list(map(len, encoded)), np.int64)
        else:
            joined, sizes = part.str.join("")[0].encode(), part.str.len_bytes().to_numpy().astype(np.int64)
        _fnv1a(np.frombuffer(joined, np.uint8), sizes, hashes[block])
    return hashes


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
        first = pl.DataFrame({"id": texts[:_BLOCK], "user": log.user[:_BLOCK]}).drop_nulls()
        is_shared = first.n_unique() > 1.1 * first["id"].n_unique()  # such as a concert's id, or a kind's code
        if is_shared or (headers.plain(label) == "id" and first["id"].n_unique() < 0.9 * len(first) and not table.like):
            table.decline("id")
            return None
    counts_rows = table.sheet.is_file and texts[:3].to_list() in (
        ["0", "1", "2"][: len(texts)],
        ["1", "2", "3"][: len(texts)],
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
