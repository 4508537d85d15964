"""Tables that keep each number in one byte, with a unit for each row: a quarter of the memory and of the file."""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.rows import Rows
from thali.numerics.simd import _LANES, _VECTOR, LANES, _address, _intrinsic

_MOST = 127
_BYTES = ir.VectorType(ir.IntType(8), LANES)


class Quantized(NamedTuple):
    codes: Array  # int8
    units: Array  # float32

    @classmethod
    def of(cls, table: Array) -> Self:
        units = single(np.maximum(table.max(axis=1, initial=0), -table.min(axis=1, initial=0)) / _MOST)
        return cls(_codes(table, units), units)

    def floats(self, rows: Array | slice | int = slice(None), width: int | None = None) -> Array:
        return self.codes[rows, :width] * self.units[rows, None]

    def check(self, what: str, shape: tuple[int, int | None]) -> None:
        expect_array(self.codes, what, np.int8, shape)
        expect_array(self.units, what, np.float32, shape[:1])
        expect(self.codes.min(initial=0) >= -_MOST, what)


class QuantizedRows(NamedTuple):
    """Ragged rows with a few values for each entry."""

    starts: Array
    indices: Array
    codes: Array  # int8, entries x values
    units: Array  # float32

    @classmethod
    def of(cls, rows: Rows) -> Self:
        units, filled = np.zeros(len(rows), np.float32), np.flatnonzero(rows.sizes)
        units[filled] = np.maximum.reduceat(np.abs(rows.data).ravel(), rows.starts[filled] * rows.data.shape[1]) / _MOST
        return cls(rows.starts, rows.indices, _codes(rows.data, units.repeat(rows.sizes)), units)

    @property
    def rows(self) -> Rows:
        return Rows(self.starts, self.indices, self.codes)

    def floats(self, chosen: Array) -> Rows:
        rows = self.rows.take(chosen)
        return Rows(rows.starts, rows.indices, rows.data * self.units[chosen].repeat(rows.sizes)[:, None])

    def head(self, n: int) -> Self:
        if self.rows.sizes.max(initial=0) <= n:
            return self
        rows = self.rows.head(n)
        return type(self)(rows.starts, rows.indices, rows.data, self.units)

    def check(self, what: str, n_rows: int, n_columns: int, width: int) -> None:
        Rows(self.starts, self.indices).check(what, n_rows, n_columns)
        expect_array(self.codes, what, np.int8, (len(self.indices), width))
        expect(self.codes.min(initial=0) >= -_MOST, what)
        expect_array(self.units, what, np.float32, (n_rows,))


def _codes(table: Array, units: Array) -> Array:
    scaled = table / np.maximum(units, 1e-30)[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8)


@_intrinsic
def load_codes(_: Any, array: Any, offset: Any) -> Any:
    """Read eight codes from a flat offset, as lanes."""
    if array.dtype != types.int8:
        raise TypeError(f"codes are int8, not {array}")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if context.enable_boundscheck:
            first = context.cast(builder, values[1], offset, types.intp)
            for lane in (first, builder.add(first, first.type(LANES - 1))):
                cgutils.do_boundscheck(
                    context, builder, lane, context.make_array(array)(context, builder, values[0]).nitems
                )
        address = builder.bitcast(_address(context, builder, signature, values, 1), _BYTES.as_pointer())
        return builder.sitofp(builder.load(address, align=1), _VECTOR)

    return _LANES(array, offset), lower
