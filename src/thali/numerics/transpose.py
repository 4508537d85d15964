"""Copying an 8 x 8 block with its axes swapped, for kernels that gather rows but compute along columns."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from thali.numerics.simd import LANES

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MASK = ir.VectorType(ir.IntType(32), LANES)

# Interleave single lanes, then pairs, then halves: each shuffle is one AVX instruction.
_SINGLES = ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15])
_PAIRS = ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15])
_HALVES = ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    def mix(one: Any, other: Any, mask: list[int]) -> Any:
        return builder.shuffle_vector(one, other, _MASK(mask))

    rows = [mix(rows[at], rows[at + 1], mask) for at in (0, 2, 4, 6) for mask in _SINGLES]
    rows = [mix(rows[at], rows[at + 2], mask) for at in (0, 1, 4, 5) for mask in _PAIRS]
    return [mix(rows[at], rows[at + 4], mask) for mask in _HALVES for at in range(4)]


def _block_copy(gathers: bool) -> Any:
    """Make the intrinsic `(table, rows, first, column, tile)`, which pairs `table[rows[first + r], column + c]` with
    `tile[column + c, first + r]` for r and c below eight. Both matrices are C-contiguous float32."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        table, rows, tile = (context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 1, 4))
        first, column = (context.cast(builder, values[at], signature.args[at], types.intp) for at in (2, 3))

        def address(matrix: Any, row: Any, start: Any) -> Any:
            offset = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), start)
            if context.enable_boundscheck:
                for lane in (offset, builder.add(offset, offset.type(LANES - 1))):
                    cgutils.do_boundscheck(context, builder, lane, matrix.nitems)
            return builder.bitcast(builder.gep(matrix.data, [offset]), _VECTOR.as_pointer())

        steps = [first.type(step) for step in range(LANES)]
        chosen = [builder.load(builder.gep(rows.data, [builder.add(first, step)])) for step in steps]
        in_table = [address(table, builder.sext(row, first.type), column) for row in chosen]
        in_tile = [address(tile, builder.add(column, step), first) for step in steps]
        sources, targets = (in_table, in_tile) if gathers else (in_tile, in_table)
        vectors = _transposed(builder, [builder.load(source, align=4) for source in sources])
        for vector, target in zip(vectors, targets, strict=True):
            builder.store(vector, target, align=4)

    return intrinsic(lambda _, table, rows, first, column, tile: (types.void(table, rows, first, column, tile), lower))


gather_block = _block_copy(gathers=True)
scatter_block = _block_copy(gathers=False)
