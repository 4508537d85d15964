"""Rows of ascending indices with whole values, as variable-length integers: seven bits a byte, the lowest first."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.rows import Ragged

MOST_BYTES = 5 + 6  # of an index and a value below 2**42


@inline
def _write(packed: Array, at: int, number: int) -> int:
    while number > 127:
        packed[np.uint64(at)] = number & 127 | 128
        number >>= 7
        at += 1
    packed[np.uint64(at)] = number
    return at + 1


@kernel
def encode_rows(rows: Ragged, ascending: Array, n_columns: int, packed: Array, starts: Array) -> None:
    """Fill `packed` and its `starts`. `ascending` is the rows' indices, sorted within each row."""
    values, at = np.empty(n_columns, np.int64), np.int64(0)
    for row in range(len(starts) - 1):
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            values[np.uint32(rows.indices[entry])] = rows.values[entry]
        last = np.int64(0)
        for index in ascending[rows.starts[row] : rows.starts[row + 1]]:
            at = _write(packed, _write(packed, at, index - last), values[np.uint32(index)])  # type: ignore[arg-type,assignment]
            last = np.int64(index)
        starts[row + 1] = at


@kernel
def decode_rows(packed: Array, starts: Array, chosen: Array, rows: Ragged) -> None:
    """Fill `rows`, whose starts are given. Whatever the bytes, every index is that of a row."""
    indices, values = rows.indices, rows.values
    for row, source in enumerate(chosen):
        at, end, index = np.uint64(starts[source]), np.uint64(starts[source + 1]), np.int64(0)
        for half in range(np.uint64(2 * rows.starts[row]), np.uint64(2 * rows.starts[row + 1])):
            number, shift, byte = np.int64(0), 0, np.int64(128)
            while byte > 127 and at < end and shift < 42:
                byte = np.int64(packed[at])
                number |= (byte & 127) << shift
                at, shift = at + np.uint64(1), shift + 7
            if half & np.uint64(1):
                values[half >> np.uint64(1)] = number
            else:
                indices[half >> np.uint64(1)] = index = min(index + number, np.int64(len(starts) - 2))
