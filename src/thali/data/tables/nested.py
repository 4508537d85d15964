"""Nested records as flat rows, whose labels are dotted paths."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from thali.errors import InputError

# The names of lists that have a row for each entry, best first: an order may have lines of tax too.
_PRODUCTS = (re.compile(r"(?i)(product|item)s?(_\d+)*$|product\w*_\d+$"), re.compile(r"(?i)(line|entrie)s?$"))
_MOST_DEPTH = 20


def flat_rows(record: Mapping[str, Any], *, by_product: bool) -> list[dict[str, Any]]:
    """Return a record's fields by their paths: once or, `by_product`, for each entry of its list of products."""
    fields = dict(_fields(record, "", 0))
    lists = [path for path, value in fields.items() if _is_records(value)] if by_product else []
    if not (chosen := [path for pattern in _PRODUCTS for path in lists if pattern.search(path)]):
        return [fields]
    products = fields.pop(chosen[0])
    return [fields | dict(_fields(product, f"{chosen[0]}.", 0)) for product in products]


def is_nested(value: object) -> bool:
    return isinstance(value, Mapping) or _is_records(value)


def _is_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(entry, Mapping) for entry in value)


def _fields(record: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > _MOST_DEPTH:
        raise InputError(f"Records can be nested up to {_MOST_DEPTH} deep, and one is deeper.")
    for key, value in record.items():
        path = f"{prefix}{key}"
        if _is_records(value) or (isinstance(value, Mapping) and "schema" in value):
            value = _unwrapped(value, path)
        if isinstance(value, Mapping):
            yield from _fields(value, f"{path}.", depth + 1)
        else:
            yield path, value


def _unwrapped(value: Any, path: str) -> Any:
    """Turn lists of {key, value} or of {schema, data}, and lists of one record, into plain records."""
    while isinstance(value, Mapping) and isinstance(data := value.get("data"), Mapping | list):
        value = data if isinstance(data, list) or "schema" in data else [value]
    if not _is_records(value):
        return value
    if all(entry.keys() == {"key", "value"} for entry in value):
        return {entry["key"]: _typed_value(entry["value"]) for entry in value}
    if all(entry.keys() == {"schema", "data"} for entry in value):
        by_name: dict[str, list[Any]] = {}
        for entry in value:
            _, _, rest = str(entry["schema"]).partition("/")  # iglu:vendor/name/format/version
            by_name.setdefault(rest.partition("/")[0], []).append(entry["data"])
        return by_name
    return value[0] if len(value) == 1 and not any(name.search(path) for name in _PRODUCTS) else value


def _typed_value(value: Any) -> Any:
    """Of {string_value, int_value, ...}, one is set."""
    return next((one for one in value.values() if one is not None), None) if isinstance(value, Mapping) else value
