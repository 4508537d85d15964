"""The FastAPI application."""

import inspect
from typing import Any

import numpy as np
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

import thali
from thali.serve.answers import Answer, endpoint
from thali.serve.browsing import browsing_routes
from thali.serve.guards import OPEN_PATHS, Guards, Hosts, Origins
from thali.serve.metrics import Counts, Metered, Metrics
from thali.serve.options import Options
from thali.serve.page import page
from thali.serve.refusals import RefusalError, invalid, refusal
from thali.serve.routes import Logging, routes
from thali.serve.source import Source
from thali.serve.work import Lanes
from thali.tasks import task_of


def create_app(source: Source, options: Options, counts: Counts | None = None) -> ASGIApp:
    app = FastAPI(title="thali", version=thali.__version__, redoc_url=None, exception_handlers=_HANDLERS)
    secured = [Depends(HTTPBearer())] if options.token else []  # for the API reference; Guards does the checking
    metrics, home, lanes = Metrics(counts or Counts(), source.metrics), page(), Lanes()
    _add_queries(app, source, lanes, options, secured)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def show_page() -> Response:
        return home

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Say what is being served. `generation` counts the models taken up; `problem` is why the last was not."""
        return await run_in_threadpool(_health, source) if source.live is not None else _health(source)

    @app.get("/metrics", response_class=Response, dependencies=secured)
    def show_metrics(request: Request) -> Response:
        """Give the counts and times of requests, and the model's state, for Prometheus."""
        return metrics.response(request.headers.get("accept", ""))

    app.include_router(browsing_routes(source), dependencies=secured)
    reading = _paths(app)
    sending: tuple[str, ...] = ()
    if source.live is not None:
        from thali.serve.intake import EVENT_PATHS, add_event_routes
        from thali.serve.managing import managing_routes

        add_event_routes(app, source.live, lanes, options)
        app.include_router(managing_routes(source.live, options), dependencies=secured)
        sending = EVENT_PATHS
    metrics.name_routes({*_paths(app), *sending})
    return Metered(_guarded(app, options, reading, sending), metrics)


def _paths(app: FastAPI) -> set[str]:
    app.openapi_schema = None
    return {*OPEN_PATHS, *app.openapi()["paths"]}


def _guarded(app: ASGIApp, options: Options, reading: set[str], sending: tuple[str, ...]) -> ASGIApp:
    """The routes for `sending` events check their own tokens. No other write is ever open to another site's pages."""
    app = Guards(app, options.token, {*OPEN_PATHS, *sending})
    if options.origins:
        app = Origins(app, reading if options.events_token else {*reading, *sending}, options.origins)
    if options.events_token:  # which is public, so any site may use it unless some are named
        anywhere = not options.origins or "*" in options.origins
        origins, pattern = ((), ".*") if anywhere else (options.origins, None)
        app = Origins(app, sending, origins, allow_origin_regex=pattern, allow_credentials=True)  # for sendBeacon
    return Hosts(app, options.hosts) if options.hosts or not options.token else app


def _add_queries(app: FastAPI, source: Source, lanes: Lanes, options: Options, secured: list[Any]) -> None:
    for name, body in routes(task_of(source.model)).items():
        schema = body.model_json_schema()
        if source.live is not None:
            schema["properties"] |= Logging.model_json_schema()["properties"]
        app.post(
            f"/{name}",
            name=name,
            description=(inspect.getdoc(getattr(source.model, name)) or name).splitlines()[0],
            response_model=Answer,
            dependencies=secured,
            openapi_extra={"requestBody": {"content": {"application/json": {"schema": schema}}}},
        )(endpoint(source, name, body, lanes, options.budget))


def _health(source: Source) -> dict[str, Any]:
    state, model = source.state(), source.model
    levels = getattr(model, "levels_", None)
    return {
        "status": "ok",
        "task": task_of(model).name,
        "model": type(model).__name__,
        **state,
        "last_date": model._account.reading.facts.get("last date"),
        **({} if levels is None else {"levels": np.asarray(levels).tolist()}),
    }


async def _bad_parameter(_: Request, error: RequestValidationError) -> Response:
    return invalid(error.errors())


async def _refused(_: Request, error: RefusalError) -> Response:
    return error.response


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    remedy = "/docs lists the routes and their methods."
    if error.status_code == 404 and "/events" not in request.app.openapi()["paths"]:
        remedy += " The server takes events and other writes only if it is started with --store."
    response = refusal(error.status_code, ["path"], f"{error.detail}. {remedy}")
    response.headers.update(error.headers or {})
    return response


async def _failure(_: Request, error: Exception) -> Response:
    return refusal(500, [], "The server failed. Its log has the cause.")


_HANDLERS: dict[Any, Any] = {
    RequestValidationError: _bad_parameter,
    RefusalError: _refused,
    HTTPException: _no_such_route,
    Exception: _failure,
}
