"""Letting one compiled kernel serve both writable and read-only arrays.

To Numba they are different types, so a loaded model would compile again all that its fit has just compiled.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from numba import types

_DATA = 4  # an array is passed as its fields: meminfo, parent, nitems, itemsize, data, shape and strides
_HIDDEN = 2  # the first parameters take the result and any exception


def writable(kind: Any) -> Any:
    """Return the same type with every array writable."""
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types([writable(part) for part in kind], getattr(kind, "instance_class", None))
    return kind.copy(readonly=False) if isinstance(kind, types.Array) else kind


def serves(compiled: Any, kinds: Sequence[Any]) -> bool:
    """Tell whether LLVM has proved that a compiled function writes to none of the read-only arrays among `kinds`."""
    function = compiled.library._get_module_for_linking().get_function(compiled.fndesc.llvm_func_name)
    parameters, first = list(function.arguments), _HIDDEN
    for kind in _leaves(kinds):
        is_guarded = isinstance(kind, types.Array) and not kind.mutable
        if is_guarded and {b"readonly", b"readnone"}.isdisjoint(parameters[first + _DATA].attributes):
            return False
        first += len(compiled.target_context.get_arg_packer([kind]).argument_types)
    return first == len(parameters)


def _leaves(kinds: Sequence[Any]) -> Iterator[Any]:
    for kind in kinds:
        yield from _leaves(kind) if isinstance(kind, types.BaseTuple) else [kind]
