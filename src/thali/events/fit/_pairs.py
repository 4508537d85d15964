"""Each item's strongest partners, counted one item at a time so that nothing is items x items.

Long lists are read at a stride, and count for what was skipped, so the work is linear in the log.
"""

from typing import Any

import numpy as np

from thali.events.queries.evidence._select import keep_largest
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.simd import LANES, load, splat, total

_MOST_GROUPS, _MOST_MEMBERS = 2000, 200
_MOST_EVENTS, _MOST_IN_STEP = 8000, 40
_WINDOW_STEPS, _WINDOW_EVENTS, _FADE = 15, 20, 0.8


@kernel
def count_shared(first: int, stop: int, holders: Any, groups: Any, weights: Array, scales: Array, factors: Array,
                 room: Any, out: Any) -> None:  # fmt: skip
    """Keep each item's largest entries of the Gram matrix, and beside each what the `factors`' product leaves of it.

    An entry is the sum of the `weights` of the groups that hold both items, times both items' `scales`.
    """
    (sums, _, touched, values, kept, bins), width, most = room, factors.shape[1], len(out.indices) // (stop - first)
    members, row = groups[1], 0
    for item in range(first, stop):
        begin, end, count = holders[0][item], holders[0][item + 1], 0
        leap = (end - begin) // _MOST_GROUPS + 1
        for holder in range(begin, end, leap):
            group = holders[1][holder]
            stride = (groups[0][group + 1] - groups[0][group]) // _MOST_MEMBERS + 1
            weight = np.float32(weights[group] * stride * leap)
            for member in range(groups[0][group] + holder // leap % stride, groups[0][group + 1], stride):
                other = np.uint32(members[np.uint64(member)])
                touched[np.uint64(count)] = other
                count += sums[other] == 0
                sums[other] += weight
        for at in range(count):
            other = touched[at]
            values[at], sums[other] = sums[other] * scales[other] * scales[item] * (other != item), 0
        for at in kept[: keep_largest(values, np.int64(0), np.int64(count), most, bins, kept)]:
            other, product = touched[at], splat(0)
            for lane in range(0, width, LANES):
                product += load(factors, item * width + lane) * load(factors, other * width + lane)
            out.indices[row], out.values[row, 0], out.values[row, 1] = other, values[at], values[at] - total(product)
            row += 1
        out.starts[item - first + 1] = row


@kernel
def count_order(
    first: int, stop: int, holders: Any, taken: Array, steps: Any, scales: Array, room: Any, out: Any
) -> None:
    """Keep the items that come in the step after each item's, in the few after, and in the few before.

    `holders` lists each item's steps. `steps` is where they start in `taken`, and whether each is its person's first.
    """
    (_, sums, touched, values, kept, bins), most = room, len(out.indices) // (stop - first)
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


@kernel
def distinct_members(starts: Array, items: Array, seen: Array, out_starts: Array, out: Array) -> None:
    """Copy ragged rows without their repeats. `seen` holds -1 for each item."""
    count = 0
    for group in range(len(starts) - 1):
        for item in items[starts[group] : starts[group + 1]]:
            out[count] = item
            count += seen[item] != group
            seen[item] = group
        out_starts[group + 1] = count


@kernel
def transpose(starts: Array, items: Array, ends: Array, out: Array) -> None:
    """List the rows that hold each item, ascending, moving `ends` from where each list starts."""
    for group in range(len(starts) - 1):
        for item in items[starts[group] : starts[group + 1]]:
            out[ends[item]] = group
            ends[item] += 1
