"""The routes that manage a model with a store: tables, people, refits, experiments and the dashboard."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import Request
from starlette.responses import Response

from thali.data.ids import as_list
from thali.live import Live
from thali.live.limits import MOST_IN_REQUEST
from thali.serve.fields import ID, IDS, STRICT, arguments_and
from thali.serve.options import Options
from thali.serve.refusals import RefusalError, invalid
from thali.serve.writes import as_json, body_of, documented, in_thread, refusing

_Variant: Any = arguments_and("model")


class _Nothing(BaseModel):
    model_config = STRICT


class _Rows(_Nothing):
    rows: Annotated[list[Any], Field(max_length=MOST_IN_REQUEST, description="Each has an id, and what changes.")]


class _Merge(_Nothing):
    source: ID
    target: ID


class _Users(_Nothing):
    users: IDS


class _Refit(_Nothing):
    force: Annotated[bool, Field(description="Take the new model even if it is worse.")] = False
    wait: Annotated[bool, Field(description="False answers at once; /health then shows the outcome.")] = True


class _Experiment(_Nothing):
    name: str
    variants: dict[str, _Variant]
    shares: dict[str, float] | list[float] | None = None


def managing_routes(live: Live, options: Options) -> APIRouter:
    router = APIRouter()

    async def answer(work: Callable[[], Any], part: str = "body") -> Response:
        with refusing(part):
            return as_json(await in_thread(work))

    async def read(request: Request, kind: type[BaseModel]) -> Any:
        if not isinstance(fields := await body_of(request, options), dict):
            raise RefusalError(422, ["body"], "The body must be a JSON object.")
        return kind.model_validate(fields)

    def write(name: str, kind: type[BaseModel], work: Callable[[Any], Any], words: str) -> None:
        @router.post(f"/{name}", name=name, description=words, openapi_extra=documented(kind.model_json_schema()))
        async def endpoint(request: Request) -> Response:
            try:
                body = await read(request, kind)
            except ValidationError as error:
                return invalid(error.errors(), "body")
            return await answer(lambda: work(body))

    write("put_items", _Rows, lambda body: live.put_items(body.rows), "Add items, or change some of their fields.")
    write("put_users", _Rows, lambda body: live.put_users(body.rows), "Add users, or change some of their fields.")
    write("merge_users", _Merge, lambda body: live.merge_users(body.source, body.target), "Join two ids of a person.")
    write("forget", _Users, lambda body: live.forget(as_list(body.users)), "Remove people, under all their ids.")
    write("refit", _Refit, lambda body: live.refit(**dict(body)), "Fit anew, and swap unless it is worse.")
    write("rollback", _Nothing, lambda _: live.rollback(), "Return to the model before, with all events since.")
    write("experiments", _Experiment, lambda body: live.start_experiment(**dict(body)), "Start an experiment.")

    @router.get("/experiments")
    async def experiments() -> Response:
        """List the experiments, newest first."""
        return await answer(lambda: {"results": live.experiments()})

    @router.get("/experiments/{name}")
    async def experiment(name: str) -> Response:
        """Give an experiment's results so far, which stay valid however often they are looked at."""
        return await answer(lambda: live.experiment(name), "path")

    @router.post("/experiments/{name}/stop")
    async def stop_experiment(name: str, request: Request) -> Response:
        """End an experiment."""
        await body_of(request, options)
        return await answer(lambda: live.stop_experiment(name), "path")

    @router.get("/dashboard")
    async def dashboard(span: str = "24h") -> Response:
        """Give the dashboard's figures for the latest `span`, such as 1h or 30d."""
        return await answer(lambda: live.dashboard(span), "query")

    return router
