"""Looking up each row's indices in the same row of other rows."""

import numpy as np

from thali.numerics._lookup import match_rows
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.scratch import scratch


def entries_in(rows: Rows, wanted: Rows) -> Array:
    """Return the entry of `rows` that has the row and index of each entry of `wanted`, or -1."""
    out = np.full(len(wanted.indices), -1, np.int32)
    if len(rows.indices) and len(out):
        held, asked = (part.indices.astype(np.int32, copy=False) for part in (rows, wanted))
        slots = scratch("slots", int(max(held.max(), asked.max())) + 1, np.int32)
        match_rows(rows.starts, held, wanted.starts, asked, slots, out)
    return out


def values_in(rows: Rows, wanted: Rows) -> Array:
    """Return the values of those entries, or zeros."""
    entries = entries_in(rows, wanted)
    out = np.zeros((len(entries), *rows.data.shape[1:]), rows.data.dtype)
    found = np.flatnonzero(entries >= 0)
    out[found] = rows.data[entries[found]]
    return out
