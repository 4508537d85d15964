"""Records to and from trees of JSON values and arrays.

A record is a dataclass or named tuple. Its fields hold arrays, JSON scalars, tuples, lists, dicts with text keys,
and other records. The names of records and of their fields are part of the file format; a field added later needs
a default. Only classes that the fields' type hints name can be built from a file.
"""

import dataclasses
from collections.abc import Iterator
from functools import cache
from itertools import chain
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from thali.numerics.arrays import Array


class UnknownRecordError(ValueError):
    """A tree names a record or a field that this release does not have."""


_SCALARS = {bool, int, float, str, NoneType}


@cache
def field_types(kind: type) -> dict[str, Any]:
    """Return a record class's fields and their hints; nothing for any other class."""
    is_dataclass = dataclasses.is_dataclass(kind)
    names = [field.name for field in dataclasses.fields(kind)] if is_dataclass else getattr(kind, "_fields", [])
    hints = get_type_hints(kind) if names else {}
    return {name: hints[name] for name in names}


def is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


def stored_name(kind: type) -> str:
    """Return a record class's name in files. One that was renamed keeps its old name as the class's `stored_name`."""
    return vars(kind).get("stored_name", kind.__name__)


def alternatives(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def flatten(value: Any) -> Any:
    """Turn a record into a tree. Arrays are shared, not copied."""
    if is_record(kind := type(value)):
        return {"$record": stored_name(kind)} | {name: flatten(getattr(value, name)) for name in field_types(kind)}  # type: ignore[arg-type]
    if isinstance(value, dict):
        return {key: flatten(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return list(value) if set(map(type, value)) <= _SCALARS else [flatten(entry) for entry in value]
    return value.item() if isinstance(value, np.generic) else value


def restore(tree: Any, hint: Any) -> Any:
    """Build what `hint` describes from a tree, or raise ValueError. Records' own `check` is not called."""
    for option in alternatives(hint):
        kind, arguments = get_origin(option) or option, get_args(option)
        if option == Array:  # from NumPy 2.5, its origin is an alias and not the class
            kind = np.ndarray
        if kind is Any or (kind is Literal and type(tree) in _SCALARS and tree in arguments):
            return tree
        if isinstance(tree, dict) and "$record" in tree:
            for record in _family(kind):
                if stored_name(record) == tree["$record"] and is_record(record):
                    hints, given = field_types(record), tree.keys() - {"$record"}
                    if later := given - hints.keys():
                        raise UnknownRecordError(f"the field {record.__name__}.{min(later)}")
                    return record(**{name: restore(tree[name], hints[name]) for name in given})
        elif isinstance(tree, dict) and kind is dict:
            return {key: restore(entry, arguments[1]) for key, entry in tree.items()}
        elif isinstance(tree, list) and kind in (tuple, list):
            if kind is tuple and arguments[-1] is not ...:
                return tuple(restore(*pair) for pair in zip(tree, arguments, strict=True))
            plain = set(map(type, tree)) <= _SCALARS.intersection(alternatives(arguments[0]))
            return kind(tree if plain else [restore(entry, arguments[0]) for entry in tree])
        elif type(tree) is kind or (kind, type(tree)) in ((np.ndarray, np.memmap), (float, int)):
            return tree
    if isinstance(tree, dict) and "$record" in tree:
        raise UnknownRecordError(f"the record {tree['$record']}")
    raise ValueError(f"a {type(tree).__name__} stands where {hint} belongs")


def _family(kind: Any) -> Iterator[type]:
    if isinstance(kind, type) and kind is not object:
        yield kind
        yield from chain.from_iterable(map(_family, type.__subclasses__(kind)))
