"""Putting many rows in order, on every core."""

import numpy as np

from thali.numerics.arrays import Array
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
