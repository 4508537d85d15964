"""Kernels that look for words in labels, which are the lines of one text."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel

_SPACE = 32  # and a line's end is below it
NOT_FIRST, IN_A_WORD, ABSENT = 1, 4, 255  # a match's grade adds up its faults


@kernel
def signatures(text: Array, starts: Array) -> Array:
    """Return 256 bits for each line, with one set for each pair of neighbouring bytes in it, spaces aside."""
    bits = np.zeros((len(starts) - 1, 4), np.uint64)
    for line in range(len(bits)):
        last = np.int64(-1)
        for at in range(starts[line], starts[line + 1] - 1):
            if text[at] != _SPACE:
                if last >= 0:
                    bit = (last * 256 + text[at]) * 40503 >> 8 & 255
                    bits[line, bit >> 6] |= np.uint64(1) << np.uint64(bit & 63)
                last = np.int64(text[at])
    return bits


@kernel
def grades(text: Array, starts: Array, bits: Array, word: Array, wanted: Array, lines: Array) -> Array:
    """Grade the best match of a word in each of some lines. One that starts a word may run across spaces.

    Only a line that has all the `wanted` bits of the word's signature is read.
    """
    found = np.full(len(lines), ABSENT, np.uint8)
    for place, line in enumerate(lines):
        lacking = np.uint64(0)
        for part in range(4):
            lacking |= wanted[part] & ~bits[line, part]
        if lacking:
            continue
        for first in range(starts[line], starts[line + 1] - len(word)):
            if text[np.uint64(first)] != word[0]:
                continue
            opens_word = first == starts[line] or text[first - 1] == _SPACE
            same, at = 1, first + 1
            while same < len(word) and (text[at] == word[same] or (opens_word and text[at] == _SPACE)):
                same += text[at] != _SPACE
                at += 1
            if same == len(word):
                is_whole = opens_word and text[at] <= _SPACE
                found[place] = min(found[place], NOT_FIRST * (first > starts[line]) + IN_A_WORD * (not is_whole))
    return found
