"""The routes that tell the page at `/`, or any other client, what a model knows."""

from typing import Annotated, Any

import numpy as np
import polars as pl
from fastapi import APIRouter
from fastapi.params import Query
from fastapi.responses import Response

from thali.data.items import SideColumn
from thali.serve.answers import Answer, respond
from thali.serve.options import MOST_N
from thali.serve.refusals import refusal
from thali.serve.source import Source
from thali.tasks import task_of

_MOST_VALUES = 500  # of a column, to offer in a menu


class Matches(Answer):
    """`total` counts the matches, of which `results` holds the best."""

    total: int


def browsing_routes(source: Source) -> APIRouter:
    router = APIRouter()

    @router.get("/items", response_model=Matches)
    def items(
        q: Annotated[str, Query(max_length=200)] = "",
        n: Annotated[int, Query(ge=0, le=MOST_N)] = 10,
        among: str | None = None,
    ) -> Response:
        """Search the ids and names of the items or a graph's nodes, or else `among` the "users" or "targets"."""
        roles = source.model._ids
        if among is None:
            among = "items" if "items" in roles else next(iter(roles))
        if among not in roles:
            return refusal(422, ["query", "among"], f"This model has {' and '.join(roles)}.")
        found, total = roles[among].search_and_count(q, n)
        positions = np.array(found, np.int64)
        matches = pl.DataFrame({"item": roles[among].decode(positions), **roles[among].name_column(positions)})
        return respond(matches, total=total)

    @router.get("/about")
    async def about() -> dict[str, Any]:
        """Say whether there is a store, and give the model's queries, numbers of ids, relations and item columns."""
        model = source.model
        table = model._table()
        return {
            "live": source.live is not None,
            "queries": task_of(model).queries,
            "ids": {role: len(ids) for role, ids in model._ids.items()},
            "kinds": [kind for kind, role in getattr(model, "kinds_", {}).items() if role in ("goal", "interest")],
            "relations": list(map(str, getattr(model, "relations_", ()))),
            "liked": getattr(model, "liked_", None),
            "columns": [_described(column) for column in (table.columns if table else ()) if column.kind != "vector"],
        }

    if hasattr(source.model, "relations_"):

        @router.get("/relations", response_model=Answer)
        async def relations() -> Response:
            """List the graph's relations, if it has any."""
            return respond(list(getattr(source.model, "relations_", ())))

    return router


def _described(column: SideColumn) -> dict[str, Any]:
    return {"label": column.label, "kind": column.kind, "values": column.texts[:_MOST_VALUES]}
