"""Putting many rows in order."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.keys import run_starts


def stable_sort(keys: Array) -> tuple[Array, Array]:
    """Return the stable order that sorts non-negative int64 keys, and the sorted keys. `keys` is used up."""
    row_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + row_bits > 63:
        order = np.argsort(keys, kind="stable")
        return order, keys[order]
    # Sorting values is vectorised and argsort is not, so the row numbers ride in the keys' low bits.
    keys <<= row_bits
    keys |= np.arange(len(keys))
    keys.sort()
    order = keys & ((1 << row_bits) - 1)
    keys >>= row_bits
    return order, keys


def dense_ranks(values: Array) -> Array:
    """Return each value's place among the distinct values in order, as int32."""
    is_short = values.dtype == np.int64 and values.min() >= 0 and values.max() < 1 << (63 - len(values).bit_length())
    order = stable_sort(values.copy())[0] if is_short else np.argsort(values)
    ranks = np.empty(len(values), np.int32)
    ranks[order] = np.cumsum(run_starts(values[order]), dtype=np.int32) - 1
    return ranks


def sort_keys(*columns: Array) -> Array:
    """Return int64 keys that compare as the columns' rows do. Sorting them is many times faster than `np.lexsort`."""
    keys, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        if column.dtype == np.int64 and (unit := np.gcd.reduce(column[:1000])) > 1 and not (column % unit).any():
            column = column // unit  # whole seconds are usually held as microseconds
        least, most = column.min(), column.max()
        is_small = least > -(2**31) and int(most) - int(least) < 2**31 and most < 2**53
        if not is_small or (column.dtype.kind == "f" and (column != np.floor(column)).any()):
            column = dense_ranks(column)
            least, most = 0, column.max()
        span = int(most) - int(least) + 1
        if size * span >= 2**62:
            keys[:] = dense_ranks(keys)
            size = int(keys.max()) + 1
        keys *= span
        keys += column.astype(np.int64) if column.dtype.kind in "fu" else column
        keys -= int(least)
        size *= span
    return keys
