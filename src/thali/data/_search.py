"""Kernels that look for words in labels, which are the lines of one text."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel


@kernel
def signatures(text: Array, starts: Array) -> Array:
    """Return 256 bits for each line, with one set for each pair of neighbouring bytes in it."""
    bits = np.zeros((len(starts) - 1, 4), np.uint64)
    for line in range(len(bits)):
        for at in range(starts[line], starts[line + 1] - 2):
            bit = (np.int64(text[at]) * 256 + text[at + 1]) * 40503 >> 8 & 255
            bits[line, bit >> 6] |= np.uint64(1) << np.uint64(bit & 63)
    return bits


@kernel
def find(text: Array, starts: Array, bits: Array, word: Array, wanted: Array, lines: Array, offsets: Array) -> int:
    """Move the `lines` that hold a word to the front, with its `offsets` in them, and count them.

    Only a line that has all the `wanted` bits of the word's signature is read.
    """
    count = 0
    for line in lines:
        lacking = np.uint64(0)
        for part in range(4):
            lacking |= wanted[part] & ~bits[line, part]
        if lacking:
            continue
        for at in range(starts[line], starts[line + 1] - len(word)):
            same = 0
            while same < len(word) and text[np.uint64(at + same)] == word[same]:
                same += 1
            if same == len(word):
                lines[count], offsets[count] = line, at - starts[line]
                count += 1
                break
    return count
