"""Pairs of indices as single int64 keys, so that they can be sorted, matched and counted as plain numbers."""

import numpy as np

from thali.numerics.arrays import Array


def pack(first: Array, second: Array | int) -> Array:
    """Return keys that sort by `first` and then by `second`, neither of which is negative."""
    keys = np.left_shift(first, 32, dtype=np.int64)
    keys |= second
    return keys


def unpack(keys: Array) -> tuple[Array, Array]:
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def find(ordered: Array, keys: Array) -> Array:
    """Return the place of each key among `ordered` ones, or -1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    places = ordered.searchsorted(keys)
    return np.where(ordered.take(places, mode="clip") == keys, places, -1)


def run_starts(keys: Array) -> Array:
    """Mark the first of each run of equal keys."""
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return first
