"""What stands before the routes: the checks of a request's host, origin, token and size."""

import asyncio
import secrets
import zlib
from collections.abc import Collection
from typing import Any

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thali.serve.options import BODY_SECONDS, MOST_BODY_BYTES
from thali.serve.refusals import CLIENT_LEFT, RefusalError, refusal

OPEN_PATHS = {"/", "/health", "/docs", "/openapi.json"}
NO_TOKEN = 401, ("header", "authorization"), "Send the server's token as 'Authorization: Bearer TOKEN'."
_LOOPBACK = ("localhost", "*.localhost", "127.0.0.1", "[::1]", "[")  # older Starlettes cut a host at its first colon


class Hosts:
    """Refuses a foreign Host, or any web page could read the answers by pointing its own name at this machine."""

    def __init__(self, app: ASGIApp, names: Collection[str]) -> None:
        self._app = app
        self._check = TrustedHostMiddleware(self._trust, [*_LOOPBACK, *names], www_redirect=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._check(scope, receive, self._discard)  # its own refusal is plain text, and names no remedy
        if scope.get("trusted") or scope["path"] == "/health":
            await self._app(scope, receive, send)
        else:
            problem = "The server does not answer to this name. Start it with --allow-host NAME."
            await refusal(400, ["header", "host"], problem)(scope, receive, send)

    @staticmethod
    async def _trust(scope: Scope, *_: object) -> None:
        scope["trusted"] = True

    @staticmethod
    async def _discard(_: Message) -> None:
        pass


class Origins(CORSMiddleware):
    """Lets pages from some origins call some paths. It answers their preflights, which carry no token, itself."""

    def __init__(self, app: ASGIApp, paths: Collection[str], origins: tuple[str, ...], **more: Any) -> None:
        headers = ["Authorization", "Content-Encoding"]
        super().__init__(app, origins, allow_methods=["GET", "HEAD", "POST"], allow_headers=headers, **more)
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (super().__call__ if scope["path"] in self._paths else self.app)(scope, receive, send)

    def preflight_response(self, request_headers: Headers) -> Response:
        response = super().preflight_response(request_headers)
        if response.status_code < 400:
            return response
        return refusal(response.status_code, ["header"], f"{bytes(response.body).decode()}. See --allow-origin.")


class Guards:
    """Checks the token, then reads the whole body, so that no route meets a slow or endless one."""

    def __init__(self, app: ASGIApp, token: str | None, open_paths: Collection[str]) -> None:
        self._app, self._token, self._open_paths = app, token, open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            if self._token and scope["path"] not in self._open_paths and not is_token(bearer(headers), self._token):
                raise RefusalError(*NO_TOKEN)
            body = await _read_body(receive)
            if headers.get("content-encoding", "").lower() == "gzip":
                body = _unzipped(body)
            waiting: list[Message] = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return waiting.pop() if waiting else await receive()

            await self._app(scope, replay, send)
        except RefusalError as error:
            await error.response(scope, receive, send)
        except asyncio.CancelledError:  # how uvicorn ends the requests that outlast its grace period
            await refusal(503, [], "The server is stopping.")(scope, receive, send)


def bearer(headers: Headers) -> bytes:
    scheme, _, offered = headers.get("authorization", "").partition(" ")
    return offered.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def is_token(offered: bytes, token: str | None) -> bool:
    return token is not None and secrets.compare_digest(offered, token.encode())


async def _read_body(receive: Receive) -> bytes:
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while more:
                part = await receive()
                if part["type"] == "http.disconnect":
                    raise RefusalError(CLIENT_LEFT, [], "The client left.")
                body += part.get("body", b"")
                more = part.get("more_body", False)
                _check_size(body)
    except TimeoutError:
        raise RefusalError(408, ["body"], f"The body did not arrive within {BODY_SECONDS} seconds.") from None
    return bytes(body)


def _unzipped(body: bytes) -> bytes:
    try:
        body = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body, MOST_BODY_BYTES + 1)
    except zlib.error:
        raise RefusalError(422, ["body"], "The body is not valid gzip.") from None
    _check_size(body)
    return body


def _check_size(body: bytes | bytearray) -> None:
    if len(body) > MOST_BODY_BYTES:
        raise RefusalError(413, ["body"], f"A body can have up to {MOST_BODY_BYTES:,} bytes.")
