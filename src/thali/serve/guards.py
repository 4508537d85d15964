"""What stands before the routes: the checks of a request's origin, token and size, and the shape of a refusal."""

import asyncio
import json
import secrets

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thali.serve.options import BODY_SECONDS, MOST_BODY_BYTES

_OPEN_PATHS = {"/", "/health", "/docs", "/openapi.json"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "5"}}
CLIENT_LEFT = 499  # nginx's status for it; only the metrics and the access log see it


def refusal(status: int, location: list[str], message: str) -> Response:
    return refusals(status, [(location, message)])


def refusals(status: int, faults: list[tuple[list[str], str]]) -> Response:
    """Answer in the shape of FastAPI's validation errors, but without repeating the input, which may be huge."""
    detail = [{"loc": location, "msg": message} for location, message in faults]
    return Response(json.dumps({"detail": detail}), status, _HEADERS.get(status), "application/json")


class Origins(CORSMiddleware):
    """Lets pages from some origins call the server. It answers their preflights, which carry no token, itself."""

    def __init__(self, app: ASGIApp, origins: tuple[str, ...]) -> None:
        super().__init__(app, origins, allow_methods=["GET", "HEAD", "POST"], allow_headers=["Authorization"])

    def preflight_response(self, request_headers: Headers) -> Response:
        response = super().preflight_response(request_headers)
        if response.status_code < 400:
            return response
        return refusal(response.status_code, ["header"], f"{bytes(response.body).decode()}. See --allow-origin.")


class Guards:
    """Checks the token, then reads the whole body, so that no route meets a slow or endless one."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await _read_body(receive) if self._is_allowed(scope) else _no_token()
            if isinstance(body, Response):
                return await body(scope, receive, send)
            waiting: list[Message] = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return waiting.pop() if waiting else await receive()

            await self._app(scope, replay, send)
        except asyncio.CancelledError:  # how uvicorn ends the requests that outlast its grace period
            await refusal(503, [], "The server is stopping.")(scope, receive, send)

    def _is_allowed(self, scope: Scope) -> bool:
        if not self._token or scope["path"] in _OPEN_PATHS:
            return True
        scheme, _, offered = Headers(scope=scope).get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(offered.encode("latin-1"), self._token.encode())


def _no_token() -> Response:
    return refusal(401, ["header", "authorization"], "Send the server's token as 'Authorization: Bearer TOKEN'.")


async def _read_body(receive: Receive) -> bytes | Response:
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while more:
                part = await receive()
                if part["type"] == "http.disconnect":
                    return Response(status_code=CLIENT_LEFT)
                body += part.get("body", b"")
                more = part.get("more_body", False)
                if len(body) > MOST_BODY_BYTES:
                    return refusal(413, ["body"], f"A body can have up to {MOST_BODY_BYTES:,} bytes.")
    except TimeoutError:
        return refusal(408, ["body"], f"The body did not arrive within {BODY_SECONDS} seconds.")
    return bytes(body)
