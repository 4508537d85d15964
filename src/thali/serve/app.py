"""The FastAPI application."""

import inspect
from collections.abc import Callable
from importlib.resources import files
from typing import Annotated, Any

import numpy as np
import polars as pl
from anyio import CapacityLimiter, to_thread
from fastapi import Depends, FastAPI, Request, params
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from pydantic_core import to_json

import thali
from thali.errors import InputError, UnknownIdError, collect_notes, shown
from thali.numerics.threads import usable_cores
from thali.serve.guards import Guards, refusal
from thali.serve.routes import MOST_N, ROUTES, Query, searchable
from thali.serve.watched import WatchedModel

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"
)


class Answer(BaseModel):
    """`results` holds a table's rows as objects, or else the method's list. `notes` holds its warnings."""

    results: list[Any]
    notes: list[str]


def create_app(watched: WatchedModel, token: str | None) -> FastAPI:
    app = FastAPI(title="thali", version=thali.__version__, redoc_url=None)
    app.add_middleware(Guards, token=token)
    secured = [Depends(HTTPBearer())] if token else []  # for the docs; Guards does the checking
    page = files("thali.serve").joinpath("page.html").read_text(encoding="utf-8")
    # Queries hold the GIL for much of their time, so more threads than this only wait on each other.
    threads = CapacityLimiter(usable_cores() + 1)

    @app.exception_handler(RequestValidationError)
    async def refuse(_: Request, error: RequestValidationError) -> Response:
        # FastAPI's own answer repeats the input, which may be huge or not be valid JSON.
        detail = [
            {"loc": [ascii(part).strip("'") for part in each["loc"]], "msg": each["msg"]} for each in error.errors()
        ]
        return JSONResponse({"detail": detail[:20]}, 422)

    @app.get("/", include_in_schema=False)
    async def show_page() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Say what is being served. `generation` counts the model files taken up; `problem` is why the last was not."""
        model = watched.model
        levels = {"levels": np.asarray(model.levels_).tolist()} if watched.task == "ratings" else {}
        state = {"generation": watched.generation, "problem": watched.problem}
        return {"status": "ok", "task": watched.task, "model": type(model).__name__, **state, **levels}

    @app.get("/items", response_model=Answer, dependencies=secured)
    def items(
        q: Annotated[str, params.Query(max_length=200)] = "", n: Annotated[int, params.Query(ge=0, le=MOST_N)] = 10
    ) -> Response:
        """Search the ids and names of the items, or of a graph's nodes."""
        known = searchable(watched.model)
        found = np.array(known.search(q, n), np.int64)
        return _respond(pl.DataFrame({"item": known.decode(found), **known.name_column(found)}), [])

    if watched.task == "links":

        @app.get("/relations", response_model=Answer, dependencies=secured)
        async def relations() -> Response:
            """List the graph's relations, if it has any."""
            return _respond(list(watched.model.relations_), [])

    for name, body in ROUTES[watched.task].items():
        summary = (inspect.getdoc(getattr(watched.model, name)) or name).splitlines()[0]
        route = app.post(f"/{name}", response_model=Answer, name=name, description=summary, dependencies=secured)
        route(_endpoint(watched, name, body, threads))
    return app


def _endpoint(watched: WatchedModel, name: str, body: type[Query], threads: CapacityLimiter) -> Callable[..., Any]:
    async def endpoint(query: Query) -> Response:
        if query.is_quick:  # handing it to a thread, and the GIL back and forth, would cost more than the answer
            return _answer(watched.model, name, query)
        return await to_thread.run_sync(_answer, watched.model, name, query, limiter=threads)

    endpoint.__annotations__["query"] = body
    return endpoint


def _answer(model: Any, name: str, query: Query) -> Response:
    arguments = query.arguments()
    try:
        with collect_notes() as notes:
            results = getattr(model, name)(**arguments)
    except InputError as error:
        status = 404 if isinstance(error, UnknownIdError) else 422
        return refusal(status, ["body", *_fields_at_fault(str(error), query)], str(error))
    return _respond(results, list(map(str, notes)))


def _fields_at_fault(message: str, query: Query) -> list[str]:
    """Return the field whose value or name the message holds, or else the query's subject."""
    for name, value in query.arguments().items():
        ids = value if isinstance(value, list | dict) else [value]
        if message.startswith(f"{name} ") or any(
            isinstance(each, str) and shown(each) in message.split(". ")[0] for each in ids
        ):
            return [name]
    return [name for name in type(query).model_fields if f"{name}=" in message][:1] or query.subjects()[:1]


def _respond(results: Any, notes: list[str]) -> Response:
    if isinstance(results, pl.DataFrame):
        results = results.to_dicts()
    elif isinstance(results, np.ndarray | tuple):
        results = np.asarray(results).tolist()
    return Response(to_json({"results": results, "notes": notes}, inf_nan_mode="null"), media_type="application/json")
