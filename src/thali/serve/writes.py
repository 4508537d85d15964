"""What the routes that use the store share: reading a body, and turning the store's errors into refusals."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from anyio import to_thread
from pydantic_core import from_json, to_json
from starlette.requests import Request
from starlette.responses import Response

from thali.errors import OPTION_SPELLING, InputError, UnknownIdError
from thali.live import ConflictError, RateError, StoreError, UnknownExperimentError
from thali.serve.answers import discreet
from thali.serve.options import Options
from thali.serve.refusals import RefusalError, as_field

Result = TypeVar("Result")
_STATUSES = {RateError: 429, ConflictError: 409, UnknownExperimentError: 404, UnknownIdError: 404}


async def body_of(request: Request, options: Options) -> Any:
    """With no token, a write must say that it is JSON, which no page of another site can do without leave."""
    content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if not options.token and content_type != "application/json":
        raise RefusalError(415, ["header", "content-type"], "A write needs 'Content-Type: application/json'.")
    try:
        return from_json(await request.body() or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise RefusalError(422, ["body"], f"The body is not valid JSON: {error}.") from None


@contextmanager
def refusing(part: str = "body", *, is_public: bool = False) -> Iterator[None]:
    OPTION_SPELLING.set(as_field)  # each request has a context of its own
    try:
        yield
    except StoreError as error:
        raise RefusalError(503, [], "The store cannot be used." if is_public else str(error)) from None
    except InputError as error:
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)
        location = [part, *filter(None, [error.argument]), *getattr(error, "place", ())]
        refused = RefusalError(status, location, discreet(error))
        if isinstance(error, RateError):
            refused.response.headers["Retry-After"] = str(math.ceil(error.retry_after))
        raise refused from None


async def in_thread(work: Callable[..., Result], *arguments: Any) -> Result:
    return await to_thread.run_sync(work, *arguments, abandon_on_cancel=True)


def as_json(answer: Any) -> Response:
    return Response(to_json(answer, inf_nan_mode="null"), media_type="application/json")


def documented(schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}
