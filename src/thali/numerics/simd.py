"""Eight float32 lanes as one value inside kernels.

LLVM's loop vectoriser adds alias checks and remainder loops that cost more than a 32-wide row's arithmetic, and it
will not keep accumulators in registers across an outer loop. These values map straight to vector registers (one
with AVX2, two with SSE or NEON). They support `+ - * /` and negation; a scalar operand is spread over the lanes.
Comparisons give lanes of 1.0 and 0.0, for `where` or for multiplying.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from thali.numerics.kernel import inline

LANES = 8
Lanes: TypeAlias = Any

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(_INT, LANES)


def padded(width: int) -> int:
    """Round a row's width up to whole vectors."""
    return -(-width // LANES) * LANES


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _as_lanes(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _LANES:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), context.cast(builder, value, kind, types.float32), _INT(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * LANES))


def _lanewise(emit: Callable[..., Any], *kinds: Any, result: Any = _LANES) -> tuple[Any, Any]:
    """Type and lower an operation whose operands are lanes or scalars."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_as_lanes(context, builder, *pair) for pair in zip(signature.args, values, strict=True)))

    return result(*kinds), lower


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), values)


def _address(context: Any, builder: Any, signature: Any, values: Any, width: int) -> Any:
    kind = signature.args[0]
    if kind.layout != "C" or (width > 1 and kind.dtype != types.float32):
        raise TypeError(f"lanes need a C-contiguous float32 array, not {kind}")
    array = context.make_array(kind)(context, builder, values[0])
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck and width > 1:
        for lane in (offset, builder.add(offset, offset.type(width - 1))):
            cgutils.do_boundscheck(context, builder, lane, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), _VECTOR.as_pointer())


@_intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Read eight floats from a flat offset into a C-contiguous array of any rank."""
    return _LANES(array, offset), lambda c, b, s, v: b.load(_address(c, b, s, v, LANES), align=4)


@_intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write eight floats at a flat offset."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = _as_lanes(context, builder, value, values[2])
        builder.store(lanes, _address(context, builder, signature, values, LANES), align=4)

    return types.void(array, offset, value), lower


@_intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line at a flat offset. An offset past the end is harmless."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, offset), lower


@_intrinsic
def splat(_: Any, value: Any) -> Any:
    return _lanewise(lambda b, x: x, value)


@_intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    return _lanewise(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y), left, right)


@_intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    return _lanewise(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), left, right)


@_intrinsic
def sqrt(_: Any, value: Any) -> Any:
    return _lanewise(lambda b, x: _call(b, "sqrt", x), value)


@_intrinsic
def floor(_: Any, value: Any) -> Any:
    return _lanewise(lambda b, x: _call(b, "floor", x), value)


@_intrinsic
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    return _lanewise(lambda b, c, x, y: b.select(b.fcmp_unordered("!=", c, _VECTOR(0.0)), x, y), condition, yes, no)


def _fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for step in (4, 2, 1):
        value = combine(value, builder.shuffle_vector(value, value, _INTEGERS([lane ^ step for lane in range(LANES)])))
    return builder.extract_element(value, _INT(0))


@_intrinsic
def total(_: Any, value: Any) -> Any:
    """Add the lanes up."""
    return _lanewise(lambda b, x: _fold(b, x, b.fadd), value, result=types.float32)


@_intrinsic
def largest(_: Any, value: Any) -> Any:
    """Return the largest lane."""
    return _lanewise(
        lambda b, v: _fold(b, v, lambda x, y: b.select(b.fcmp_ordered(">", x, y), x, y)), value, result=types.float32
    )


@_intrinsic
def _power_of_two(_: Any, exponent: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        biased = builder.add(builder.fptosi(value, _INTEGERS), _INTEGERS(127))
        return builder.bitcast(builder.shl(biased, _INTEGERS(23)), _VECTOR)

    return _lanewise(emit, exponent)


@inline
def exp(value: Lanes) -> Lanes:
    """Return e to each lane, to a relative error of 1e-5. Lanes are first clipped to [-80, 80]."""
    value = minimum(maximum(value, np.float32(-80)), np.float32(80))
    whole = floor(value * 1.4426950408889634 + 0.5)
    rest = value - whole * 0.6931471805599453
    series = 1 + rest * (1 + rest * (1 / 2 + rest * (1 / 6 + rest * (1 / 24 + rest * (1 / 120 + rest * (1 / 720))))))
    return series * _power_of_two(whole)


@_intrinsic
def _nearest_exponent(_: Any, value: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        offset = builder.sub(builder.bitcast(value, _INTEGERS), _INTEGERS(0x3F3504F3))  # the bits of sqrt(1/2)
        return builder.sitofp(builder.ashr(offset, _INTEGERS(23)), _VECTOR)

    return _lanewise(emit, value)


@inline
def log(value: Lanes) -> Lanes:
    """Return the logarithm of each lane, to a relative error of 1e-6, for lanes from 1e-37 to 1e37."""
    whole = _nearest_exponent(value)
    rest = value * _power_of_two(-whole)
    ratio = (rest - 1) / (rest + 1)
    square = ratio * ratio
    return whole * 0.6931471805599453 + ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


def _define(emit: Callable[..., Any], *operators: Any) -> None:
    @_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanewise(emit, left, right)

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba wants it to match the lambda's signature
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None

    for function in operators:
        overload(function, jit_options={"forceinline": True})(choose)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda b, x, y: b.select(b.fcmp_ordered(symbol, x, y), _VECTOR(1.0), _VECTOR(0.0))


_FUSE = ("contract",)
_define(lambda b, x, y: b.fadd(x, y, flags=_FUSE), operator.add, operator.iadd)
_define(lambda b, x, y: b.fsub(x, y, flags=_FUSE), operator.sub, operator.isub)
_define(lambda b, x, y: b.fmul(x, y, flags=_FUSE), operator.mul, operator.imul)
_define(lambda b, x, y: b.fdiv(x, y), operator.truediv, operator.itruediv)
_define(_comparison("<"), operator.lt)
_define(_comparison("<="), operator.le)
_define(_comparison(">"), operator.gt)
_define(_comparison(">="), operator.ge)
_define(_comparison("=="), operator.eq)
overload(operator.neg)(lambda value: (lambda value: value * -1.0) if value == _LANES else None)
