"""The array type, its checks, and small helpers."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Arrays = TypeVar("Arrays", bound=tuple[Any, ...])


def expect(condition: object, what: str) -> None:
    """Raise ValueError, naming `what`, unless a stored record's invariant holds."""
    if not condition:
        raise ValueError(f"{what} is not valid")


def expect_array(
    array: Array, what: str, dtype: type, shape: tuple[int | None, ...], *, below: int | None = None
) -> None:
    """Check an array's type and shape (None: any length), that it is finite, and that indices are in [0, below)."""
    expect(array.dtype == dtype and array.ndim == len(shape), what)
    expect(all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)), what)
    if array.size and (below is not None or array.dtype.kind == "f"):
        least, most = array.min(), array.max()
        expect(np.isfinite(least) and np.isfinite(most) and (below is None or (least >= 0 and most < below)), what)


def starts_of(sizes: ArrayLike) -> Array:
    """Return where each row starts, and where the last one ends, from the rows' sizes."""
    starts = np.zeros(np.size(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=starts[1:])
    return starts


def single(array: ArrayLike) -> Array:
    return np.ascontiguousarray(array, np.float32)


def joined(parts: Sequence[Arrays]) -> Arrays:
    """Join tuples of arrays, named or not, field by field."""
    return getattr(parts[0], "_make", tuple)(map(np.concatenate, zip(*parts, strict=True)))  # type: ignore[return-value]


def aligned_zeros(shape: tuple[int, ...]) -> Array:
    """Return float32 zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    buffer = np.zeros(size + 16, np.float32)
    skip = -buffer.ctypes.data % 64 // 4
    return buffer[skip : skip + size].reshape(shape)
