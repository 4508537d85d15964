"""Numbering a long column of text. Polars hashes much faster than it groups, so only the hashing is its own."""

import numpy as np
import polars as pl

from thali.numerics.arrays import Array, starts_of
from thali.numerics.kernel import kernel
from thali.numerics.threads import Workers, blocks

BLOCK = 1 << 16  # rows whose hashes stay in the cache


@kernel
def _number(one: Array, other: Array, slots: Array, seen: Array, count: int, codes: Array, firsts: Array) -> int:
    """Give each pair of hashes its row of `seen`, adding new ones after the first `count`. Return the new count.

    `slots` is an open-addressed table of those rows, with -1 where it is free. `firsts` gets the new ones' places.
    """
    mask, known = np.uint64(len(slots) - 1), count
    for row in range(len(codes)):
        slot = one[row] & mask
        code = slots[slot]
        while code >= 0 and (seen[np.uint32(code), 0] != one[row] or seen[np.uint32(code), 1] != other[row]):
            slot = (slot + np.uint64(1)) & mask
            code = slots[slot]
        if code < 0:
            slots[slot] = code = count
            seen[count, 0], seen[count, 1], firsts[count - known] = one[row], other[row], row
            count += 1
        codes[row] = code
    return count


def numbered(column: pl.Series) -> tuple[pl.Series, Array]:
    """Return values, some of which may repeat or be null, and each cell's place among them. Each core takes a part."""
    codes = np.empty(len(column), np.int32)
    with Workers(None) as workers:
        parts = blocks(len(column), -(-len(column) // workers.count))
        found = workers.map(lambda part: hashed_distinct(column[part], codes[part]), parts)
    for part, first in zip(parts, starts_of(list(map(len, found))), strict=False):
        codes[part] += first
    return pl.concat(found), codes


def hashed_distinct(column: pl.Series, codes: Array) -> pl.Series:
    """Return the distinct values, null included, as they first appear. `codes` gets each cell's position among them.

    Values count as equal if two 64-bit hashes of them are: with a billion values, chance would do that once in 10^21.
    """
    firsts = np.empty(min(len(column), BLOCK), np.int32)
    seen, slots, count, found = np.empty((0, 2), np.uint64), np.empty(0, np.int32), 0, [column.clear()]
    for block in blocks(len(column), BLOCK):
        part = column[block]
        if count + len(part) > len(seen):
            old, room = seen[:count].T.copy(), 1 << (count + len(part)).bit_length()
            seen, slots = np.empty((room, 2), np.uint64), np.full(2 * room, -1, np.int32)
            _number(old[0], old[1], slots, seen, 0, np.empty(count, np.int32), np.empty(count, np.int32))
        one, other = (part.hash(seed).to_numpy(writable=True) for seed in (0, 1))
        before, count = count, _number(one, other, slots, seen, count, codes[block], firsts)
        if count > before:
            found.append(part.gather(firsts[: count - before]))
    return pl.concat(found)
