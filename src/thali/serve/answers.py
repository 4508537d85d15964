"""From a request's body to a query's answer, or to a refusal that names the field at fault."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from thali.errors import OPTION_SPELLING, InputError, UnknownIdError, collect_notes
from thali.numerics.cancellation import CancelledError
from thali.serve.refusals import CLIENT_LEFT, as_field, invalid, refusal
from thali.serve.routes import Logging, Query
from thali.serve.sharing import Batch, Batches
from thali.serve.source import Source
from thali.serve.work import BusyError, Lane, Lanes, lane_for

_HINTS = re.compile(r" (Close matches:|Known ones look like) .*|(?<=\d ids) \(.*\)(?=\. Give the id)", re.DOTALL)


class Answer(BaseModel):
    """`results` holds a table's rows as objects, or else the method's list. `notes` holds its warnings."""

    results: list[Any]
    notes: list[str]


def endpoint(
    source: Source, name: str, body: type[Query], lanes: Lanes, budget: float
) -> Callable[[Request], Awaitable[Response]]:
    batches = Batches()

    async def answer(request: Request) -> Response:
        # Any body is read as JSON, whatever its Content-Type: a forged query changes no model, and cannot be read.
        text = await request.body()
        try:
            fields = json.loads(text or b"{}")
        except (ValueError, RecursionError) as error:
            return refusal(422, ["body"], f"The body is not valid JSON: {error}.")
        if not isinstance(fields, dict):
            return refusal(422, ["body"], 'The body must be a JSON object, such as {"n": 5}.')
        try:
            logging, query = Logging.taken_from(fields), body.model_validate(fields)
            lane = lane_for(name, query, len(text), len(source.model._listed_ids), budget)
            can_share = name == "recommend" and "repeats" in body.model_fields and lane is Lane.AT_ONCE
            batch = batches.joined(query.arguments()) if can_share else None
            if source.live is not None:
                await asyncio.get_running_loop().run_in_executor(lanes.waiting_room, source.catch_up)
            elif batch is not None:
                await asyncio.sleep(0)  # lets in the other requests that have arrived
            return await lanes.run(lane, lambda: _ask(source, name, query, logging, batch), request.receive)
        except ValidationError as error:
            return invalid(error.errors(), "body")
        except InputError as error:
            at_fault = [error.argument] if error.argument in body.model_fields else body.subjects()[:1]
            return refusal(404 if isinstance(error, UnknownIdError) else 422, ["body", *at_fault], discreet(error))
        except BusyError:
            return refusal(503, [], "Too many long requests are waiting. Try again shortly.")
        except CancelledError:
            return Response(status_code=CLIENT_LEFT)

    return answer


def discreet(error: InputError) -> str:
    """Word an error for a client. Only an unknown item gets close matches, since users and nodes are people."""
    message = str(error)
    return message if message.startswith("Unknown item ") else _HINTS.sub("", message)


def _ask(source: Source, name: str, query: Query, logging: dict[str, Any], batch: Batch | None) -> Response:
    OPTION_SPELLING.set(as_field)  # each request has a context of its own
    with collect_notes() as notes:
        results, beside = source.ask(name, query.arguments(), logging, batch)
    return respond(results, notes=list(map(str, notes)), **beside)


def respond(results: Any, **beside: Any) -> Response:
    if isinstance(results, pl.DataFrame):
        rows = results.write_json().encode()  # unlike Python's objects, it leaves the GIL free for other requests
    else:
        is_array = isinstance(results, np.ndarray | tuple)
        rows = to_json(np.asarray(results).tolist() if is_array else results, inf_nan_mode="null")
    return Response(b'{"results":%b,%b' % (rows, to_json({"notes": []} | beside)[1:]), media_type="application/json")
