"""The two decorators for compiled code: `kernel` is called from Python, `inline` only from compiled code."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar, cast

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable

from thali.numerics.compiler import InlineCompiler, KernelCompiler
from thali.numerics.kernel_cache import KernelCache
from thali.numerics.signatures import serves, writable

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough to vectorise sums. Full fastmath would also assume finite values, and scores are masked with infinity.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    @cached_property
    def _served(self) -> set[Any]:
        """The read-only signatures that have no code of their own. A type's number is valid while the type lives."""
        return set()

    def _compile_for_args(self, *arguments: Any) -> Any:
        """Numba calls this when Python passes types that it has not met."""
        kinds = tuple(map(self.typeof_pyval, arguments))
        if (general := tuple(map(writable, kinds))) != kinds:
            with global_compiler_lock:
                entry = self.compile(general)
                if serves(self.overloads[general], kinds):
                    if kinds not in self._served:
                        self._served.add(kinds)
                        self._insert([kind._code for kind in kinds], entry, False)
                    return entry
        return super()._compile_for_args(*arguments)

    def compile(self, signature: Any) -> Any:
        if not isinstance(self._cache, KernelCache):
            return super().compile(signature)
        with global_compiler_lock, self._cache.taking_turns():
            return super().compile(signature)


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk where there is somewhere to write."""
    options = {"nopython": True, "nogil": True, "boundscheck": None, **_OPTIONS}
    compiled = _Kernel(function, targetoptions=options, pipeline_class=KernelCompiler)
    with suppress(OSError):  # no source file
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile into the kernels that call it. It needs no machine code of its own, which saves compile time."""
    return cast(Function, register_jitable(forceinline=True, pipeline_class=InlineCompiler, **_OPTIONS)(function))
