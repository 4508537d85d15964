"""The routes that take events: our own, and those at which Segment's and GA4's libraries send theirs."""

import asyncio
import base64
import ipaddress
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from thali.live import Live, Receipt, StoreError
from thali.live.limits import MOST_IN_REQUEST
from thali.serve.guards import NO_TOKEN, bearer, is_token
from thali.serve.options import Options
from thali.serve.refusals import RefusalError
from thali.serve.work import Lanes
from thali.serve.writes import as_json, body_of, documented, in_thread, refusing

_SEGMENT_CALLS = ("track", "page", "screen", "identify", "alias", "group", "batch")
_SEGMENT_PATHS = {f"/v1/{name}": call for call in _SEGMENT_CALLS for name in (call, call[0])}  # browsers send /v1/t
TRACKER_PATHS = (*_SEGMENT_PATHS, "/v1/import", "/mp/collect")
EVENT_PATHS = ("/events", *TRACKER_PATHS)

_SHORT_BODY_BYTES = 4096  # checked on the event loop: a thread would cost more
_MOST_WAITING = 50_000  # events, while the store is slow
_BUSY_PAUSE = 0.08  # seconds between commits, while events and queries both keep a worker busy
_EXAMPLE = {"events": [{"id": "order-7-1", "user": "ann", "item": "tea", "event": "purchase", "value": 3.5}]}


class GroupCommit:
    """Stores in one transaction all the batches that arrived during the last one, so that they share its fsync."""

    def __init__(self, live: Live, lanes: Lanes) -> None:
        self._live, self._lanes = live, lanes
        self._waiting: list[tuple[Any, asyncio.Future[Receipt]]] = []
        self._size = 0
        self._task: asyncio.Task[None] | None = None

    async def record(self, batch: Any) -> Receipt:
        if self._size > _MOST_WAITING:
            raise RefusalError(503, [], "Too many events are waiting for the store. Send these again shortly.")
        receipt: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._waiting.append((batch, receipt))
        self._size += len(batch.rows) + 1
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await receipt

    async def _drain(self) -> None:
        while self._waiting:
            group, self._waiting, self._size = self._waiting, [], 0
            queries = self._lanes.begun
            outcomes = await in_thread(self._commit, [batch for batch, _ in group])
            for (_, receipt), outcome in zip(group, outcomes, strict=True):
                if receipt.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    receipt.set_exception(outcome)
                else:
                    receipt.set_result(outcome)
            if (
                len(group) > 1 and self._lanes.begun > queries + 1
            ):  # each commit costs the queries an update of the model
                await asyncio.sleep(_BUSY_PAUSE)

    def _commit(self, batches: list[Any]) -> list[Receipt | Exception]:
        try:
            return list(self._live.record_all(batches))
        except Exception as error:
            if isinstance(error, StoreError) or len(batches) == 1:
                return [error] * len(batches)
        return [self._commit([batch])[0] for batch in batches]  # so that one batch's fault costs no other


def add_event_routes(app: FastAPI, live: Live, lanes: Lanes, options: Options) -> None:
    commits = GroupCommit(live, lanes)

    async def events(request: Request) -> Response:
        """Store events, in thali's shape or a tracker's, and answer once they are committed."""
        path = request.scope["path"]
        if path in _SEGMENT_PATHS or path == "/v1/import":  # whose key may be in the body
            body = await body_of(request, options)
            sender = _sender(request, options, body.pop("writeKey", None) if isinstance(body, dict) else None)
        else:
            sender = _sender(request, options, request.query_params.get("api_secret") if path != "/events" else None)
            body = await body_of(request, options)
        if isinstance(body, dict) and _SEGMENT_PATHS.get(path, "batch") != "batch":
            body = {"batch": [{"type": _SEGMENT_PATHS[path]} | body]}  # the path says what the body need not
        _check_size(body)
        with refusing(is_public=sender is not None):
            check = partial(live.checked, body, sender=sender)
            is_quick = sender is None and len(await request.body()) <= _SHORT_BODY_BYTES  # a sender's needs the store
            batch = check() if is_quick else await in_thread(check)
            return as_json((await commits.record(batch))._asdict())

    # Plain routes cost less for each request, and come first, so that the commonest is matched at once.
    app.add_route("/events", events, ["POST"], include_in_schema=False)
    app.router.routes.insert(0, app.router.routes.pop())
    app.post("/events", openapi_extra=documented({"type": "object", "examples": [_EXAMPLE]}))(events)
    for path in TRACKER_PATHS:
        app.add_route(path, events, ["POST"], include_in_schema=False)


def _check_size(body: Any) -> None:
    if not isinstance(body, dict | list):  # above all, no text, which Python would take for a file's path
        raise RefusalError(422, ["body"], 'The body must be a JSON object, such as {"events": []}.')
    events = body if isinstance(body, list) else body.get("events") or body.get("batch")
    if isinstance(events, list) and len(events) > MOST_IN_REQUEST:
        raise RefusalError(422, ["body", "events"], f"A request can have up to {MOST_IN_REQUEST:,} events.")


def _sender(request: Request, options: Options, tracker_key: object) -> str | None:
    """Return None for a trusted caller, or the address of one who has only the events token."""
    if not options.token:
        return None
    offered = [bearer(request.headers) or _basic_user(request)]
    key = [tracker_key.encode()] if isinstance(tracker_key, str) else []
    from_page = "origin" in request.headers  # where the main token must never stand
    if any(is_token(each, options.token) for each in (offered if from_page else offered + key)):
        return None
    offered += [*key, request.query_params.get("key", "").encode()]
    if not any(is_token(each, options.events_token) for each in offered):
        raise RefusalError(*NO_TOKEN)
    return _network_of(request.client.host if request.client else "")


def _basic_user(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[0]
    return b""


def _network_of(host: str) -> str:
    """One IPv6 subscriber has a whole /64 of addresses."""
    with suppress(ValueError):
        if ":" in host:
            address = ipaddress.IPv6Address(host)
            return str(address.ipv4_mapped or ipaddress.IPv6Network((address, 64), strict=False))
    return host
