"""The FastAPI application."""

import inspect
from typing import Any

import numpy as np
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

import thali
from thali.serve.answers import Answer, endpoint, invalid
from thali.serve.browsing import browsing_routes, page
from thali.serve.guards import Guards, Origins, refusal
from thali.serve.metrics import Metered, Metrics
from thali.serve.options import Options
from thali.serve.routes import routes
from thali.serve.watched import Served
from thali.serve.work import Lanes
from thali.tasks import task_of


def create_app(served: Served, options: Options) -> ASGIApp:
    app = FastAPI(title="thali", version=thali.__version__, redoc_url=None, exception_handlers=_HANDLERS)
    secured = [Depends(HTTPBearer())] if options.token else []  # for the API reference; Guards does the checking
    metrics, lanes, home = Metrics(served), Lanes(), page()
    for name, body in routes(task_of(served.model)).items():
        app.post(
            f"/{name}",
            name=name,
            description=(inspect.getdoc(getattr(served.model, name)) or name).splitlines()[0],
            response_model=Answer,
            dependencies=secured,
            openapi_extra={"requestBody": {"content": {"application/json": {"schema": body.model_json_schema()}}}},
        )(endpoint(served, name, body, lanes, options.budget))

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def show_page() -> Response:
        return home

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Say what is being served. `generation` counts the model files taken up; `problem` is why the last was not."""
        return _health(served)

    @app.get("/metrics", response_class=Response, dependencies=secured)
    def show_metrics() -> Response:
        """Give the counts and times of requests, and the model's state, for Prometheus."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    app.include_router(browsing_routes(served), dependencies=secured)
    guarded: ASGIApp = Guards(app, options.token)
    if options.origins:
        guarded = Origins(guarded, options.origins)
    return Metered(guarded, metrics, {"/", *app.openapi()["paths"]})


def _health(served: Served) -> dict[str, Any]:
    model = served.model
    levels = getattr(model, "levels_", None)
    return {
        "status": "ok",
        "task": task_of(model).name,
        "model": type(model).__name__,
        "generation": served.generation,
        "problem": served.problem,
        "fitted_at": model._account.fitted_at or None,
        "last_date": model._account.reading.facts.get("last date"),
        **({} if levels is None else {"levels": np.asarray(levels).tolist()}),
    }


async def _bad_parameter(_: Request, error: RequestValidationError) -> Response:
    return invalid(error.errors())


async def _no_such_route(_: Request, error: HTTPException) -> Response:
    response = refusal(error.status_code, ["path"], f"{error.detail}. /docs lists the routes and their methods.")
    response.headers.update(error.headers or {})
    return response


async def _failure(_: Request, error: Exception) -> Response:
    return refusal(500, [], "The server failed. Its log has the cause.")


_HANDLERS: dict[Any, Any] = {RequestValidationError: _bad_parameter, HTTPException: _no_such_route, Exception: _failure}
