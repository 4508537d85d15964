"""Putting many rows in order, on every core."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.keys import run_starts
from thali.numerics.threads import in_threads, shared_out


def stable_sort(keys: Array) -> tuple[Array, Array]:
    """Return the stable order that sorts non-negative int64 keys, and the sorted keys. `keys` is used up."""
    row_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + row_bits > 63:
        order = np.argsort(keys, kind="stable")
        return order, keys[order]
    # Sorting values is vectorised and argsort is not, so the row numbers ride in the keys' low bits.
    order, shares = np.arange(len(keys)), shared_out(len(keys))
    keys <<= row_bits
    keys |= order
    _separate(keys, [share.start for share in shares[1:]])

    def finish(share: slice) -> None:
        keys[share].sort()
        np.bitwise_and(keys[share], (1 << row_bits) - 1, out=order[share])
        keys[share] >>= row_bits

    in_threads(finish, shares)
    return order, keys


def _separate(keys: Array, cuts: list[int]) -> None:
    """Partition at each cut. NumPy vectorises only one cut at a time."""
    if cuts:
        half, middle = len(cuts) // 2, cuts[len(cuts) // 2]
        keys.partition(middle)
        _separate(keys[:middle], cuts[:half])
        _separate(keys[middle:], [cut - middle for cut in cuts[half + 1 :]])


def reordered(values: Array, order: Array) -> Array:
    """Return `values[order]`. Its time goes to waiting for memory, which the cores do side by side."""
    result = np.empty(len(order), values.dtype)
    in_threads(lambda share: values.take(order[share], out=result[share], mode="clip"), shared_out(len(order)))
    return result


def dense_ranks(values: Array) -> Array:
    """Return each value's place among the distinct values in order, as int32."""
    order, ranks = np.argsort(values), np.empty(len(values), np.int32)
    ranks[order] = np.cumsum(run_starts(values[order]), dtype=np.int32) - 1
    return ranks


def sort_keys(*columns: Array) -> Array:
    """Return int64 keys that compare as the columns' rows do. Sorting them is many times faster than `np.lexsort`."""
    keys, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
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
