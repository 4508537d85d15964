"""The body of each query's route, derived from the signature of the model's method."""

import inspect
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model

from thali.serve.fields import COUNTS, ID, STRICT, field_type
from thali.tasks import Task

_NOT_FIELDS = {"self", "cluster"}


class Query(BaseModel):
    """A request's body."""

    model_config = STRICT

    @classmethod
    def subjects(cls) -> list[str]:
        """Return the fields other than counts. The first is what the query is about."""
        return [name for name in cls.model_fields if name not in COUNTS]

    def arguments(self) -> dict[str, Any]:
        """Return the fields that the request set, so that the method's own defaults apply to the rest."""
        stated = {name: getattr(self, name) for name in self.model_fields_set}
        fields = type(self).model_fields
        return {name: value for name, value in stated.items() if value is not None or fields[name].is_required()}


class Logging(BaseModel):
    """What any query's body may say of its list. A server with no store has no use for it."""

    model_config = STRICT

    log: Annotated[bool, Field(description="False keeps a prefetch or a trial out of the log.")] = True
    viewer: Annotated[ID | None, Field(description="Who sees a list whose query names no user.")] = None
    placement: Annotated[str | None, Field(max_length=100, description="Where it is shown, such as home.")] = None

    @classmethod
    def taken_from(cls, fields: dict[str, Any]) -> dict[str, Any]:
        given: dict[str, Any] = {name: fields.pop(name) for name in ("log", "viewer", "placement") if name in fields}
        if given:
            cls.model_validate(given)
        return given


@cache
def routes(task: Task) -> dict[str, type[Query]]:
    """Return the body of each of a task's queries."""
    model = task.model_class(task.models[0])
    return {name: _body(name, inspect.signature(getattr(model, name))) for name in task.queries}


def _body(query: str, signature: inspect.Signature) -> type[Query]:
    fields: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if name not in _NOT_FIELDS:
            kind, default = field_type(query, name, parameter.annotation), parameter.default
            fields[name] = (kind | None if default is None else kind, ... if default is parameter.empty else default)
    return create_model(query.title().replace("_", ""), __base__=Query, **fields)
