"""The two decorators for compiled code: `kernel` is called from Python, `inline` only from compiled code."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from thali.numerics.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough to vectorise sums. Full fastmath would also assume finite values, and scores are masked with infinity.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk where there is somewhere to write."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no writable folder, or no source file
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile into the kernels that call it. It needs no Python wrapper, which saves compile time."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))
