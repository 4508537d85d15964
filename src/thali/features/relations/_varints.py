"""Rows of counted pairs as variable-length integers: seven bits a byte, the lowest first.

A pair is the gap from the last partner, then its count with the level of its mean SPLIT weight, then, if it met more
than once, a byte for the level of its mean DAMPED weight. A level is a weight up to 1 as an 8-bit float, good to 3%.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.rows import Ragged

# What a basket of k items adds to each of its pairs: 1, min(FULL_SIZE / k, 1) and 1 / (k - 1).
BASKETS, DAMPED, SPLIT = range(3)
FULL_SIZE = 32  # a pair in a larger basket counts for less, so that a few huge baskets do not decide it all
MOST_BYTES = 5 + 6 + 1
FEW = 64  # partners that an item keeps in any case

_FAINT = 1 / 1400  # one wholesale order of 20,000 items holds 400 million pairs, which say nothing
_ONE, _SHIFT = 0x3F800000, 19  # the bits of 1.0, and those of a float32 that a level drops
_WEIGHTS = np.append((_ONE - (np.arange(255, dtype=np.int32) << _SHIFT)).view(np.float32), np.float32(0))
_LONE_DAMPED = np.minimum(FULL_SIZE * _WEIGHTS / (1 + _WEIGHTS), 1)  # one basket's SPLIT weight gives its size


@inline
def _level(weight: float) -> int:
    return min(max(_ONE + (1 << _SHIFT - 1) - int(np.float32(weight).view(np.int32)) >> _SHIFT, 0), 255)


@inline
def _write(packed: Array, at: np.int64, number: np.int64) -> np.int64:
    while number > 127:
        packed[np.uint64(at)] = number & 127 | 128
        number >>= 7
        at += 1
    packed[np.uint64(at)] = number
    return at + 1


@inline
def _read(packed: Array, at: np.uint64, end: np.uint64) -> tuple[np.int64, np.uint64]:
    number, shift, byte = np.int64(0), 0, np.int64(128)
    while byte > 127 and at < end and shift < 42:
        byte = np.int64(packed[at])
        number |= (byte & 127) << shift
        at, shift = at + np.uint64(1), shift + 7
    return number, at


@kernel
def encode_rows(rows: Ragged, is_popular: Array, packed: Array, starts: Array, sizes: Array) -> None:
    """Fill `packed`, its `starts` and the rows' `sizes`. Of the faint pairs, keep the popular partners and FEW more.

    A row is put in order by marking its partners in words of bits, and those words in a second level of words.
    """
    entries, one = np.empty(len(is_popular), np.int64), np.uint64(1)
    words, pages = np.zeros(len(is_popular) // 64 + 1, np.uint64), np.zeros(len(is_popular) // 4096 + 1, np.uint64)
    at = np.int64(0)
    for row in range(len(sizes)):
        spare, size, last = FEW, 0, np.int64(0)
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            other = np.uint64(rows.indices[entry])
            if rows.values[entry, SPLIT] < _FAINT and rows.values[entry, BASKETS] == 1 and not is_popular[other]:
                spare -= 1
                if spare < 0:
                    continue
            entries[other], word = entry, other >> np.uint64(6)
            words[word] |= one << (other & np.uint64(63))
            pages[word >> np.uint64(6)] |= one << (word & np.uint64(63))
            size += 1
        for page in range(len(pages)):
            while pages[page]:
                word = np.uint64(page * 64 + np.int64(trailing_zeros(pages[page])))
                marks, words[word] = words[word], 0
                pages[page] &= pages[page] - one
                while marks:
                    index = np.int64(word * np.uint64(64) + trailing_zeros(marks))
                    marks &= marks - one
                    entry = entries[np.uint64(index)]
                    count = rows.values[entry, BASKETS]
                    code = np.int64(count - 1) << 8 | _level(rows.values[entry, SPLIT] / count)
                    at, last = _write(packed, _write(packed, at, index - last), code), index
                    packed[np.uint64(at)] = _level(rows.values[entry, DAMPED] / count)
                    at += count > 1
        starts[row + 1], sizes[row] = at, size


@kernel
def decode_rows(packed: Array, starts: Array, chosen: Array, rows: Ragged) -> None:
    """Fill `rows`, whose starts are given. Whatever the bytes, every index is that of a row."""
    indices, values = rows.indices, rows.values
    for row, source in enumerate(chosen):
        at, end, index = np.uint64(starts[source]), np.uint64(starts[source + 1]), np.int64(0)
        for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
            gap, at = _read(packed, at, end)
            code, at = _read(packed, at, end)
            indices[entry] = index = min(index + gap, np.int64(len(starts) - 2))
            count, damped = np.float32((code >> 8) + 1), _LONE_DAMPED[np.uint8(code)]
            if code > 255 and at < end:
                damped, at = _WEIGHTS[packed[at]], at + np.uint64(1)
            values[entry, BASKETS], values[entry, DAMPED] = count, count * damped
            values[entry, SPLIT] = count * _WEIGHTS[np.uint8(code)]
