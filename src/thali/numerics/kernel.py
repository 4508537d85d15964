"""The two decorators for compiled code: `kernel` is called from Python, `inline` only from compiled code."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough to vectorise sums. Full fastmath would also assume finite values, and scores are masked with infinity.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (thali[\w.]*) import (\w+)", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk where there is somewhere to write."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no writable folder, or no source file
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile into the kernels that call it. It needs no Python wrapper, which saves compile time."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, which notices changes only to the kernel's own file, made to notice those it imports too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = (_digest(Path(function.__code__.co_filename)), numba.config.BOUNDSCHECK)
        self._cache_file = IndexDataCacheFile(self._cache_path, self._impl.filename_base, stamp)
        # Only the version is compared before the index is unpickled, which fails if it names a class that has gone.
        self._cache_file._version = (numba.__version__, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load its whole compiler, which takes longer than all the rest of a query from the command.
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full disk costs the cache, not the job
            super().save_overload(signature, result)


@cache
def _digest(path: Path) -> str:
    """Hash a source file and every thali module that it imports, directly or not."""
    sources: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        file = waiting.pop()
        if file not in sources and file.is_file():
            sources[file] = file.read_bytes()
            for module, name in _IMPORT.findall(sources[file]):
                stem = _ROOT.joinpath(*module.decode().split("."))
                waiting += [stem.with_suffix(".py"), stem / f"{name.decode()}.py"]
    return hashlib.sha256(b"".join(sorted(sources.values()))).hexdigest()
