"""The best few scores of each row, by a heap whose root is the worst entry kept."""

import numpy as np

from thali.numerics import simd
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

_STRIDE = 2 * simd.LANES


@inline
def _worse(scores: Array, one: int, other: int) -> bool:
    return bool((scores[one] < scores[other]) | ((scores[one] == scores[other]) & (one > other)))


@inline
def _sink(scores: Array, heap: Array, size: int | np.int64, slot: int | np.int64, entry: int) -> None:
    """Put `entry` at `slot` and move it down to its place."""
    child = 2 * slot + 1
    while child < size:
        child += _worse(scores, heap[min(child + 1, size - 1)], heap[child])
        if not _worse(scores, heap[child], entry):
            break
        heap[slot] = heap[child]
        slot, child = child, 2 * child + 1
    heap[slot] = entry


@kernel
def best_entries(scores: Array, starts: Array, n: int, best: Array, found: Array) -> None:
    """Write to `best`, row after row, the positions of each row's n highest scores.

    Scores of -inf and NaN are left out. Row r ends at `found[r + 1]`.
    """
    for row in range(len(starts) - 1):
        heap = best[found[row] :]
        at, end, size = starts[row], starts[row + 1], np.int64(0)
        while at < end and size < n:
            if scores[at] > -np.inf:
                heap[size] = at
                size += 1
            at += 1
        for slot in range(size // 2 - 1, -1, -1):
            _sink(scores, heap, size, slot, heap[slot])

        while at < end:
            worst = scores[heap[0]]
            # Most stretches of a long row hold nothing that belongs in the heap.
            while at + _STRIDE <= end and not simd.largest(
                (simd.load(scores, at) > worst) + (simd.load(scores, at + simd.LANES) > worst)
            ):
                at += _STRIDE
            for entry in range(at, min(at + _STRIDE, end)):
                if scores[entry] > worst:
                    _sink(scores, heap, size, np.int64(0), entry)
                    worst = scores[heap[0]]
            at += _STRIDE

        for last in range(size - 1, 0, -1):
            entry, heap[last] = heap[last], heap[0]
            _sink(scores, heap, last, np.int64(0), entry)
        found[row + 1] = found[row] + size
