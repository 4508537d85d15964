"""What comes after and before each item, counted one item at a time so that nothing is items x items.

Long lists are read at a stride, and count for what was skipped, so the work is linear in the log.
"""

from typing import Any

import numpy as np

from thali.events.features._select import keep_largest
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel

_MOST_EVENTS, _MOST_IN_STEP = 8000, 40
_WINDOW_STEPS, _WINDOW_EVENTS, _FADE = 15, 20, 0.8


@kernel
def count_order(
    first: int, stop: int, holders: Any, taken: Array, steps: Any, scales: Array, buffers: Any, out: Any
) -> None:
    """Keep the items that come in the step after each item's, in the few after, and in the few before.

    `holders` lists each item's steps. `steps` is where they start in `taken`, and whether each is its person's first.
    """
    (sums, touched, values, kept, bins), most = buffers, len(out.indices) // (stop - first)
    (starts, is_first), row = steps, 0
    for item in range(first, stop):
        begin, end, count = holders[0][item], holders[0][item + 1], 0
        leap = (end - begin) // _MOST_EVENTS + 1
        for holder in range(begin, end, leap):
            origin = np.int64(holders[1][holder])
            weight = np.float32(leap / np.sqrt(starts[origin + 1] - starts[origin]))
            for is_before in range(2):
                step, read, fading = origin, 0, weight
                for distance in range(_WINDOW_STEPS):
                    if read >= _WINDOW_EVENTS or is_first[np.uint64(step + 1 - is_before)]:
                        break
                    step += 1 - 2 * is_before
                    event, last = starts[np.uint64(step)], starts[np.uint64(step + 1)]
                    size, stride, share = last - event, 1, fading
                    if size > 1:
                        stride = size // _MOST_IN_STEP + 1
                        share, event = fading * np.float32(stride / np.sqrt(size)), event + holder // leap % stride
                    while event < last:
                        other = np.uint32(taken[np.uint64(event)])
                        touched[np.uint64(count)] = other
                        count += sums[other, 3] == 0
                        sums[other, 0] += share * np.float32(distance + is_before == 0)
                        sums[other, np.uint64(1 + is_before)] += share
                        sums[other, 3] = 1
                        event += stride
                    read, fading = read + size, fading * np.float32(_FADE)
        for at in range(count):
            other = touched[at]
            values[at] = (sums[other, 0] + sums[other, 1] + sums[other, 2] / 2) * scales[other] * (other != item)
        for at in kept[: keep_largest(values, np.int64(0), np.int64(count), most, bins, kept)]:
            other = out.indices[row] = touched[at]
            for way in range(3):
                out.values[row, way] = sums[other, way] * scales[other] * scales[item]
            row += 1
        for other in touched[:count]:
            sums[other, 0] = sums[other, 1] = sums[other, 2] = sums[other, 3] = 0
        out.starts[item - first + 1] = row
