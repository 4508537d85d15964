"""Asking a model each query once, so that no request waits for a kernel to compile or an index to be built."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from thali.errors import InputError
from thali.model.base import Model
from thali.serve.routes import routes
from thali.tasks import task_of

_TOO_SLOW = {"marginals", "features", "item_vectors"}  # and they have no kernels of their own
_EXTRAS = {"diversity", "at_most", "explore", "history"}  # which take other paths, so ask with and without


def warm_up(model: Model[Any]) -> None:
    """Every new model needs this, not only the first: a set model's first sample or likelihood takes seconds."""
    for ids in model._ids.values():
        ids.warm_up()
    for name, arguments in example_queries(model):
        with suppress(InputError):  # a query that this model cannot answer, as an old file may not
            getattr(model, name)(**arguments)


def example_queries(model: Model[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a small question for each route, with the options that need kernels or indexes of their own."""
    subject, item, other = next(iter(model._ids.values())).ids[0], model._listed_ids.ids[-1], model._listed_ids.ids[0]
    relation, table = next(iter(getattr(model, "relations_", ())), None), model._table()
    groups = [column.label for column in table.columns if column.kind != "vector"] if table else []
    values = {
        **dict.fromkeys(("user", "users", "source", "nodes"), subject),
        **dict.fromkeys(("item", "target"), item),
        **dict.fromkeys(("basket", "given", "history", "items", "targets", "neighbours"), (other,)),
        **dict.fromkeys(("relation", "relations"), relation),
        "sources": [subject],
        "baskets": [[other]],
        "ratings": {other: float(max(getattr(model, "levels_", [1])))},
        "n": 2,
        "size": 1,
        "diversity": 0.5,
        "at_most": {groups[0]: 1} if groups else None,
        "explore": 0.5,
    }
    for name, body in routes(task_of(model)).items():
        if name not in _TOO_SLOW:
            arguments = {field: values[field] for field in body.model_fields if values.get(field) is not None}
            yield name, arguments
            extras = {field for field in _EXTRAS & arguments.keys() if not body.model_fields[field].is_required()}
            if extras:
                yield name, {field: value for field, value in arguments.items() if field not in extras}
