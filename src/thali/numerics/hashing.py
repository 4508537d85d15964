"""Hashes of text: lasting ones, and Polars' own to number a long column, which is much faster than its grouping."""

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


@kernel
def _fnv1a(text: Array, sizes: Array, hashes: Array) -> None:
    """Carry each row's hash on over its stretch of the text, and a closing byte."""
    at = 0
    for row in range(len(sizes)):
        state = hashes[row]
        for byte in text[at : at + sizes[row]]:
            state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
        hashes[row] = (state ^ np.uint64(0xFF)) * np.uint64(0x100000001B3)
        at += sizes[row]


def hashed(texts: list[str] | pl.Series) -> Array:
    """Return a uint64 for each text, the same in every process and release."""
    hashes = np.full(len(texts), 0xCBF29CE484222325, np.uint64)
    for block in blocks(len(texts), BLOCK):
        if isinstance(part := texts[block], list):
            encoded = [text.encode(errors="replace") for text in part]
            joined, sizes = b"".join(encoded), np.array(list(map(len, encoded)), np.int64)
        else:
            joined, sizes = part.str.join("")[0].encode(), part.str.len_bytes().to_numpy().astype(np.int64)
        _fnv1a(np.frombuffer(joined, np.uint8), sizes, hashes[block])
    return hashes


def mixed(values: Array) -> Array:
    """SplitMix64's finaliser, as int64."""
    bits = values.view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return (bits ^ bits >> np.uint64(31)).view(np.int64)
