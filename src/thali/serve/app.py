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
    metrics, home = Metrics(counts or Counts(), source.metrics), page()
    _add_queries(app, source, options, secured)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def show_page() -> Response:
        return home

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Say what is being served. `generation` counts the models taken up; `problem` is why the last was not."""
        return await run_in_threadpool(_health, source) if source.may_wait else _health(source)

    @app.get("/metrics", response_class=Response, dependencies=secured)
    def show_metrics(request: Request) -> Response:
        """Give the counts and times of requests, and the model's state, for Prometheus."""
        return metrics.response(request.headers.get("accept", ""))

    app.include_router(browsing_routes(source), dependencies=secured)
    reading = {*OPEN_PATHS, *app.openapi()["paths"]}
    metrics.name_routes(reading)
    guarded: ASGIApp = Guards(app, options.token, OPEN_PATHS)
    if options.origins:
        guarded = Origins(guarded, reading, options.origins)
    if options.hosts or not options.token:
        guarded = Hosts(guarded, options.hosts)
    return Metered(guarded, metrics)


def _add_queries(app: FastAPI, source: Source, options: Options, secured: list[Any]) -> None:
    lanes = Lanes()
    for name, body in routes(task_of(source.model)).items():
        schema = body.model_json_schema()
        if source.may_wait:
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


async def _no_such_route(_: Request, error: HTTPException) -> Response:
    response = refusal(error.status_code, ["path"], f"{error.detail}. /docs lists the routes and their methods.")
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
