"""From a request's body to a query's answer, or to a refusal that names the field at fault."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from thali.errors import OPTION_SPELLING, InputError, UnknownIdError, collect_notes
from thali.model.base import Model
from thali.numerics.cancellation import CancelledError
from thali.serve.guards import CLIENT_LEFT, refusal, refusals
from thali.serve.routes import Query
from thali.serve.watched import Served
from thali.serve.work import BusyError, Lanes, lane_for

_MOST_FAULTS = 20


class Answer(BaseModel):
    """`results` holds a table's rows as objects, or else the method's list. `notes` holds its warnings."""

    results: list[Any]
    notes: list[str]


def endpoint(
    served: Served, name: str, body: type[Query], lanes: Lanes, budget: float
) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        # Any body is read as JSON, whatever its Content-Type: no route changes anything, so forgery gains nothing.
        text, model = await request.body(), served.model
        try:
            fields = json.loads(text or b"{}")
        except (ValueError, RecursionError) as error:
            return refusal(422, ["body"], f"The body is not valid JSON: {error}.")
        if not isinstance(fields, dict):
            return refusal(422, ["body"], 'The body must be a JSON object, such as {"n": 5}.')
        try:
            query = body.model_validate(fields)
            lane = lane_for(name, query, len(text), len(model._listed_ids), budget)
            return await lanes.run(lane, lambda: _ask(model, name, query), request.receive)
        except ValidationError as error:
            return invalid(error.errors(), "body")
        except InputError as error:
            at_fault = [error.argument] if error.argument in body.model_fields else body.subjects()[:1]
            return refusal(404 if isinstance(error, UnknownIdError) else 422, ["body", *at_fault], str(error))
        except BusyError:
            return refusal(503, [], "Too many long requests are waiting. Try again shortly.")
        except CancelledError:
            return Response(status_code=CLIENT_LEFT)

    return answer


def invalid(errors: Any, *place: str) -> Response:
    """Refuse a request for Pydantic's errors."""
    faults = [
        ([*place, *(str(part)[:80] for part in each["loc"])], each["msg"].removeprefix("Value error, "))
        for each in errors[:_MOST_FAULTS]
    ]
    return refusals(422, faults)


def _as_field(name: str, value: object) -> str:
    return f'"{name}"' if value is None else f'"{name}": {json.dumps(value)}'


def _ask(model: Model[Any], name: str, query: Query) -> Response:
    OPTION_SPELLING.set(_as_field)  # each request has a context of its own
    with collect_notes() as notes:
        results = getattr(model, name)(**query.arguments())
    return respond(results, notes=list(map(str, notes)))


def respond(results: Any, **beside: Any) -> Response:
    if isinstance(results, pl.DataFrame):
        rows = results.write_json().encode()  # unlike Python's objects, it leaves the GIL free for other requests
    else:
        is_array = isinstance(results, np.ndarray | tuple)
        rows = to_json(np.asarray(results).tolist() if is_array else results, inf_nan_mode="null")
    return Response(b'{"results":%b,%b' % (rows, to_json({"notes": []} | beside)[1:]), media_type="application/json")
