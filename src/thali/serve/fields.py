"""The type of each field of a body.

Python takes more than this for many arguments, such as a file's path, which a client must not be able to give.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PlainValidator, TypeAdapter, ValidationError, WithJsonSchema

from thali.errors import shown
from thali.serve.options import MOST_IN_BATCH, MOST_N

STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
COUNTS = ("n", "size")
_MOST_BOOSTS = 20


def _is_text(value: Any) -> bool:
    return type(value) is str and value.encode(errors="replace").decode() == value


def _is_id(value: Any) -> bool:
    return type(value) is int or _is_text(value)


def _is_cell(value: Any) -> bool:
    return value is None or _is_id(value) or type(value) in (float, bool)


def _is_row(value: Any) -> bool:
    return type(value) is dict and all(_is_id(key) and _is_cell(cell) for key, cell in value.items())


def _is_list(value: Any, is_member: Callable[[Any], bool], most: int = MOST_IN_BATCH) -> bool:
    return type(value) is list and len(value) <= most and all(map(is_member, value))


def _is_cells(value: Any) -> bool:
    return _is_cell(value) or _is_list(value, _is_cell)


def _is_wide_row(value: Any) -> bool:
    """Tell whether it is a side table's row, whose cells may be lists: tags, or a vector."""
    return type(value) is dict and all(_is_text(key) and _is_cells(cell) for key, cell in value.items())


def _is_boost(value: Any) -> bool:
    return _is_text(value) or _is_row(value)


def _checked(is_valid: Callable[[Any], bool], expected: str, *schemas: dict[str, Any]) -> Any:
    """Make a type that fails with one message, where a union would give one for each of its members."""

    def validate(value: Any) -> Any:
        if not is_valid(value):
            raise ValueError(f"expected {expected}")
        return value

    return Annotated[Any, PlainValidator(validate), WithJsonSchema({"anyOf": list(schemas)})]


def _one_or_many(most: int) -> Any:
    return _checked(
        lambda value: _is_id(value) or _is_list(value, _is_id, most),
        f"an id or a list of up to {most:,} ids; an id is a string or an integer",
        *(_TEXT, _INTEGER, _ID_LIST),
    )


def _ids_or_rows(rows: str) -> Any:
    return _checked(
        lambda value: _is_list(value, _is_id) or _is_list(value, _is_row),
        f"a list of up to {MOST_IN_BATCH:,} ids, or of {rows}",
        *(_ID_LIST, {"type": "array", "items": _OBJECT}),
    )


def arguments_and(*words: str) -> Any:
    """Make the type of an object that holds a query's arguments, as a page's row does, and text for any `words`."""

    def is_valid(value: Any) -> bool:
        for name, given in value.items() if type(value) is dict else ():
            if name in (*words, "repeats", "unknown"):
                name_of_type = "title"
            elif name in _FIELD_TYPES and name != "rows":
                name_of_type = name
            else:
                raise ValueError(f"{shown(name)} is no argument of a list")
            try:
                _adapter(name_of_type).validate_python(given)
            except ValidationError as error:
                raise ValueError(f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        return type(value) is dict

    return _checked(is_valid, 'an object of arguments, such as {"n": 6}', _OBJECT)


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_FIELD_TYPES.get(name, TEXT) | None, config=STRICT)


_TEXT, _INTEGER, _NUMBER, _OBJECT = ({"type": name} for name in ("string", "integer", "number", "object"))
_ID_LIST = {"type": "array", "items": {"anyOf": [_TEXT, _INTEGER]}}
_FACTORS = {"type": "object", "additionalProperties": _NUMBER}
TEXT: Any = _checked(_is_text, "a string", _TEXT)
ID: Any = _checked(_is_id, "an id, which is a string or an integer", _TEXT, _INTEGER)
IDS: Any = _one_or_many(MOST_IN_BATCH)
TABLE_ROW: Any = _checked(_is_wide_row, 'an object of values, such as {"item": "tea", "in_stock": false}', _OBJECT)
_CONDITION: Any = _checked(
    lambda value: _is_cells(value) or _is_wide_row(value),
    'a value, a list of values, or comparisons such as {"<": 20}',
    *(_TEXT, _NUMBER, _ID_LIST, _OBJECT, {}),
)
_TIME: Any = _checked(lambda value: _is_id(value) or type(value) is float, "text or a number", _TEXT, _NUMBER)
_PAGE_ROW: Any = arguments_and("title", "query")
_SHARE = Annotated[float, Field(ge=0, le=1)]

_FIELD_TYPES: dict[str, Any] = {
    **dict.fromkeys(("item", "user", "target", "relation"), ID),
    **dict.fromkeys(("basket", "cart", "items", "users", "nodes", "neighbours"), IDS),
    **dict.fromkeys(("source", "sources", "targets", "relations"), IDS),
    **dict.fromkeys(("candidates", "exclude"), list[ID]),
    **dict.fromkeys(COUNTS, Annotated[int, Field(ge=0, le=MOST_N)]),
    **dict.fromkeys(("at", "cooldown"), _TIME),
    **dict.fromkeys(("diversity", "explore"), _SHARE),
    "given": _one_or_many(MOST_N),
    "baskets": Annotated[list[list[ID]], Field(max_length=MOST_IN_BATCH)],
    "ratings": Annotated[dict[str, float], Field(max_length=MOST_IN_BATCH)],
    "history": _ids_or_rows('events such as {"item": "tea", "time": "2026-01-31"}'),
    "context": _checked(_is_wide_row, 'an object of values, such as {"device": "phone"}', _OBJECT),
    "rows": list[_PAGE_ROW],
    "where": dict[str, _CONDITION],
    "at_most": dict[str, Annotated[int, Field(ge=0)]],
    "boost": _checked(
        lambda value: _is_boost(value) or _is_list(value, _is_boost, _MOST_BOOSTS),
        f"a column's name, an object from ids to factors, or a list of up to {_MOST_BOOSTS} of those",
        *(_TEXT, _FACTORS, {"type": "array", "items": {"anyOf": [_TEXT, _FACTORS]}}),
    ),
    "boost_strength": float,
    "exclude_pairs": list[Annotated[list[ID], Field(min_length=2, max_length=2)]],
    "random_state": Annotated[int, Field(ge=0)],
}
# Where a query means something of its own by a name. A user of null is a stranger.
_OWN_TYPES = {
    ("rank", "items"): _ids_or_rows('rows such as {"item": "tea", "price": 3.5}'),
    ("rank", "user"): ID | None,
    ("page", "user"): ID | None,
}


def field_type(query: str, name: str, annotation: Any) -> Any:
    """An argument that is not listed, a switch or a choice among words, has the type that the method gives it."""
    return _OWN_TYPES.get((query, name)) or _FIELD_TYPES.get(name, annotation)
