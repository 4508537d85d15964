"""What is checked before a request's body is parsed: its token and its size."""

import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thali.serve.routes import MOST_BODY_BYTES

_OPEN_PATHS = {"/", "/health", "/docs", "/openapi.json"}


def refusal(status: int, location: list[str], message: str) -> JSONResponse:
    """Answer in the shape of FastAPI's own validation errors."""
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"detail": [{"loc": location, "msg": message}]}, status, headers)


class Guards:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if self._token and scope["path"] not in _OPEN_PATHS:
            scheme, _, offered = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(
                offered.encode("latin-1"), self._token.encode()
            ):
                message = "Send the server's token as 'Authorization: Bearer TOKEN'."
                return await refusal(401, ["header", "authorization"], message)(scope, receive, send)
        body, more = bytearray(), True
        while more:
            part = await receive()
            body += part.get("body", b"")
            more = part.get("more_body", False)
            if len(body) > MOST_BODY_BYTES:
                message = f"A body can have up to {MOST_BODY_BYTES:,} bytes."
                return await refusal(413, ["body"], message)(scope, receive, send)
        waiting: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        return await self._app(scope, replay, send)
