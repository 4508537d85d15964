"""The body of each query's route, derived from the signature of the model's method."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema, create_model

from thali.serve.options import MOST_IN_BATCH, MOST_N
from thali.tasks import Task


def _is_id(value: Any) -> bool:
    return type(value) is int or (type(value) is str and value.encode(errors="replace").decode() == value)


def _is_cell(value: Any) -> bool:
    return _is_id(value) or type(value) in (float, bool)


def _is_row(value: Any) -> bool:
    return type(value) is dict and all(_is_id(key) and (cell is None or _is_cell(cell)) for key, cell in value.items())


def _is_list(value: Any, is_member: Callable[[Any], bool], most: int = MOST_IN_BATCH) -> bool:
    return type(value) is list and len(value) <= most and all(map(is_member, value))


def _is_condition(value: Any) -> bool:
    return all(
        _is_cell(each) or _is_list(each, _is_cell) for each in (value.values() if type(value) is dict else [value])
    )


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


_TEXT, _INTEGER, _NUMBER, _OBJECT = ({"type": name} for name in ("string", "integer", "number", "object"))
_ID_LIST = {"type": "array", "items": {"anyOf": [_TEXT, _INTEGER]}}
_ID: Any = _checked(_is_id, "an id, which is a string or an integer", _TEXT, _INTEGER)
_CONDITION: Any = _checked(
    _is_condition, 'a value, a list of values, or comparisons such as {"<": 20}', _TEXT, _NUMBER, _ID_LIST, _OBJECT, {}
)
_COUNTS = ("n", "size")

# Python takes more than this for many arguments, such as a file's path, which a client must not be able to give.
# An argument that is not listed, a switch or a choice among words, has the type that the method gives it.
_FIELD_TYPES: dict[str, Any] = {
    **dict.fromkeys(("item", "user", "target", "relation"), _ID),
    **dict.fromkeys(
        ("basket", "cart", "items", "users", "nodes", "neighbours", "source", "sources", "targets", "relations"),
        _one_or_many(MOST_IN_BATCH),
    ),
    **dict.fromkeys(("candidates", "exclude"), list[_ID]),
    **dict.fromkeys(_COUNTS, Annotated[int, Field(ge=0, le=MOST_N)]),
    "given": _one_or_many(MOST_N),
    "baskets": Annotated[list[list[_ID]], Field(max_length=MOST_IN_BATCH)],
    "ratings": Annotated[dict[str, float], Field(max_length=MOST_IN_BATCH)],
    "history": _checked(
        lambda value: _is_list(value, _is_id) or _is_list(value, _is_row),
        f'a list of up to {MOST_IN_BATCH:,} ids, or of events such as {{"item": "tea", "time": "2026-01-31"}}',
        *(_ID_LIST, {"type": "array", "items": _OBJECT}),
    ),
    "at": _checked(lambda value: _is_id(value) or type(value) is float, "a time, as text or a number", _TEXT, _NUMBER),
    "diversity": Annotated[float, Field(ge=0, le=1)],
    "where": dict[str, _CONDITION],
    "at_most": dict[str, Annotated[int, Field(ge=0)]],
    "boost": _checked(
        lambda value: (type(value) is str and _is_id(value)) or _is_row(value),
        "a column's name, or an object from ids to factors",
        *(_TEXT, {"type": "object", "additionalProperties": _NUMBER}),
    ),
    "exclude_pairs": list[Annotated[list[_ID], Field(min_length=2, max_length=2)]],
    "random_state": Annotated[int, Field(ge=0)],
}
_NOT_FIELDS = {"self", "cluster"}


class Query(BaseModel):
    """A request's body."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @classmethod
    def subjects(cls) -> list[str]:
        """Return the fields other than counts. The first is what the query is about."""
        return [name for name in cls.model_fields if name not in _COUNTS]

    def arguments(self) -> dict[str, Any]:
        """Return the fields that the request set, so that the method's own defaults apply to the rest."""
        return {name: value for name in self.model_fields_set if (value := getattr(self, name)) is not None}


@cache
def routes(task: Task) -> dict[str, type[Query]]:
    """Return the body of each of a task's queries."""
    model = task.model_class(task.models[0])
    return {name: _body(name, inspect.signature(getattr(model, name))) for name in task.queries}


def _body(query: str, signature: inspect.Signature) -> type[Query]:
    fields: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if name not in _NOT_FIELDS:
            kind, default = _FIELD_TYPES.get(name, parameter.annotation), parameter.default
            fields[name] = (kind | None if default is None else kind, ... if default is parameter.empty else default)
    return create_model(query.title().replace("_", ""), __base__=Query, **fields)
