"""The one shape of a refusal."""

import json
from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

CLIENT_LEFT = 499  # nginx's status for it; only the metrics and the access log see it
_CLOSE = {"Connection": "close"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: _CLOSE, 431: _CLOSE, 503: {"Retry-After": "5"}}
_MOST_FAULTS = 20


class RefusalError(Exception):
    """Ends a request with a refusal, from wherever it is raised."""

    def __init__(self, status: int, location: Sequence[str | int], message: str) -> None:
        self.response = refusal(status, location, message)


def refusal(status: int, location: Sequence[str | int], message: str) -> Response:
    return _refusals(status, [(location, message)])


def invalid(errors: Any, *place: str) -> Response:
    """Refuse a request for Pydantic's errors."""
    faults = [
        ([*place, *(str(part)[:80] for part in each["loc"])], each["msg"].removeprefix("Value error, "))
        for each in errors[:_MOST_FAULTS]
    ]
    return _refusals(422, faults)


def _refusals(status: int, faults: Sequence[tuple[Sequence[str | int], str]]) -> Response:
    """Answer in the shape of FastAPI's validation errors, but without repeating the input, which may be huge."""
    detail = [{"loc": location, "msg": message} for location, message in faults]
    return Response(json.dumps({"detail": detail}), status, _HEADERS.get(status), "application/json")


def as_field(name: str, value: object) -> str:
    """Spell an argument in a message as a body has it."""
    return f'"{name}"' if value is None else f'"{name}": {json.dumps(value, default=str)}'
