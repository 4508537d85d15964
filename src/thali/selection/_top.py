"""The best few scores of each row, by a heap whose root is the worst entry kept.

An entry is one integer: its score's bits, made to rise with the score, above its distance from the row's end.
"""

import numpy as np

from thali.numerics import simd
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

_STRIDE = 2 * simd.LANES
_LOW, _SIZE = 0xFFFFFFFF, 0x7FFFFFFF  # masks: the distance in an entry, and all of a float but its sign


@inline
def _entry(bits: int, distance: int) -> np.int64:
    size = np.int64(bits) & _SIZE
    return (-size if bits < 0 else size) << 32 | distance


@inline
def _sink(heap: Array, first: int, size: int | np.int64, slot: int | np.int64, entry: np.int64) -> None:
    """Put `entry` at `slot` of the heap that starts at `first`, and move it down to its place."""
    child = 2 * slot + 1
    while child < size:
        left, right = heap[np.uint64(first + child)], heap[np.uint64(first + min(child + 1, size - 1))]
        if min(left, right) >= entry:
            break
        heap[np.uint64(first + slot)] = min(left, right)
        slot = child + (right < left)
        child = 2 * slot + 1
    heap[np.uint64(first + slot)] = entry


@kernel
def best_entries(scores: Array, starts: Array, n: int, best: Array, found: Array) -> None:
    """Write to `best`, row after row, the positions of each row's n highest scores, which are float32.

    Scores of -inf and NaN are left out. Row r ends at `found[r + 1]`.
    """
    bits = scores.view(np.int32)
    for row in range(len(starts) - 1):
        first, at, end, size = found[row], starts[row], starts[row + 1], np.int64(0)
        while at < end and size < n:
            if scores[at] > -np.inf:
                best[first + size] = _entry(bits[at], end - at)
                size += 1
            at += 1
        for slot in range(size // 2 - 1, -1, -1):
            _sink(best, first, size, slot, best[first + slot])

        while at < end:
            worst = scores[end - (best[first] & _LOW)]
            # Most stretches of a long row hold nothing that belongs in the heap.
            while at + _STRIDE <= end and not simd.largest(
                (simd.load(scores, at) > worst) + (simd.load(scores, at + simd.LANES) > worst)
            ):
                at += _STRIDE
            for entry in range(at, min(at + _STRIDE, end)):
                if scores[entry] > worst:
                    _sink(best, first, size, np.int64(0), _entry(bits[entry], end - entry))
                    worst = scores[end - (best[first] & _LOW)]
            at += _STRIDE

        for last in range(size - 1, -1, -1):
            worst_at = end - (best[first] & _LOW)
            _sink(best, first, last, np.int64(0), best[first + last])
            best[first + last] = worst_at
        found[row + 1] = first + size
