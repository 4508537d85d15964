"""Examples in one byte a feature, since they are most of a small fit's memory.

A positive float's bits rise about as its logarithm does, so even steps in them suit a ranker that reads log scales.
"""

from typing import NamedTuple, Self

import numpy as np

from thali.engine.examples import Examples
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.simd import padded

_SIGN, _OCTAVE = 0x7FFFFFFF, 1 << 23
_OCTAVES = 20  # below a column's largest value; smaller ones become the least


class Packed(NamedTuple):
    examples: Examples  # whose columns are uint8: 0 for zero, then sizes, and in a signed column 128 more if negative
    least: Array  # int32: the bits of each column's code 1
    steps: Array  # float32
    is_signed: Array

    @classmethod
    def of(cls, examples: Examples) -> Self:
        bits, width = examples.columns.view(np.int32), examples.columns.shape[1]
        least, most, is_signed = np.full(width, _SIGN, np.int32), np.zeros(width, np.int32), np.zeros(width, bool)
        _measure(bits, least, most, is_signed)
        least = np.clip(least, most - _OCTAVES * _OCTAVE, most)
        steps = (np.maximum(most - least, 1) / np.where(is_signed, 126, 254)).astype(np.float32)
        codes = np.zeros((len(bits), padded(width)), np.uint8)
        _encode(bits, least, 1 / steps, codes)
        return cls(examples._replace(columns=codes), least, steps, is_signed)

    @property
    def levels(self) -> Array:
        """The float32 that each code stands for, in each column."""
        codes = np.arange(256)[:, None]
        is_negative = self.is_signed & (codes >= 128)
        sizes = codes - 128 * is_negative
        values = (self.least + (sizes - 1) * self.steps.astype(np.float64)).astype(np.int32).view(np.float32)
        return np.where(sizes == 0, 0, np.where(is_negative, -values, values))

    def floats(self, rows: Array | slice) -> Array:
        return np.take_along_axis(self.levels, self.examples.columns[rows, : len(self.least)], 0)

    def take(self, requests: Array) -> Examples:
        some = self.examples.take(requests)
        return some._replace(columns=np.take_along_axis(self.levels, some.columns[:, : len(self.least)], 0))


@kernel
def _measure(bits: Array, least: Array, most: Array, is_signed: Array) -> None:
    for row in range(len(bits)):
        for column in range(bits.shape[1]):
            size = np.int32(bits[row, column] & _SIGN)
            least[column], most[column] = min(least[column], size if size else np.int32(_SIGN)), max(most[column], size)
            is_signed[column] |= (bits[row, column] < 0) & (size > 0)


@kernel
def _encode(bits: Array, least: Array, rates: Array, codes: Array) -> None:
    for row in range(len(bits)):
        for column in range(bits.shape[1]):
            size = np.int32(bits[row, column] & _SIGN)
            code = np.int32(
                np.float32(max(np.int32(size - least[column]), np.int32(0))) * rates[column] + np.float32(1.5)
            )
            codes[row, column] = (code + 128 * (bits[row, column] < 0)) * (size > 0)


@kernel
def recode(codes: Array, columns: Array, table: Array) -> None:
    """Overwrite the start of each row with what a `table` of codes x `columns` has for it. A column moves only left."""
    for row in range(len(codes)):
        for at in range(len(columns)):
            codes[row, at] = table[codes[row, np.uint32(columns[at])], at]
