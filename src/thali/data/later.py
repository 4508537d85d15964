"""Data that reaches a model after its fit: an update, a test, or live events."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from thali.data.baskets import read_baskets
from thali.data.containers import Baskets, Events, Links, Ratings
from thali.data.events import read_events
from thali.data.ids import Vocabulary
from thali.data.links import read_links
from thali.data.quick import read_clean_events
from thali.data.ratings import read_ratings
from thali.data.reading import Like
from thali.errors import InputError, NoDataError, examples, warn
from thali.numerics.rows import Rows

_READERS: dict[str, Callable[..., Any]] = {
    "baskets": read_baskets,
    "ratings": read_ratings,
    "links": read_links,
    "events": read_events,
}


def read_later(task: str, data: Any, like: Like, listed: Vocabulary | None, options: dict[str, Any]) -> Any:
    """Read data for a model, whose item table may have `listed` more items. With no usable row, it is empty."""
    batch: Any = read_clean_events(data, like) if task == "events" and not options else None
    try:
        batch = _READERS[task](data, like=like, **options) if batch is None else batch
    except NoDataError as error:
        if error.has_rows:
            warn(str(error))
        return _empty(task, like)
    sides = {"users": "user", "items": "item", "nodes": "source", "targets": "target"}
    for field, role in sides.items():
        if (ids := getattr(batch, field, None)) is None or (known := like.ids.get(role)) is None:
            continue
        if isinstance(data, Baskets | Ratings | Links | Events):
            batch = replace(batch, **{field: (ids := known.adopted(ids))})
        if role != "user":
            refuse_text(field, ids, known, listed)
    return batch


def refuse_text(noun: str, ids: Vocabulary, known: Vocabulary, listed: Vocabulary | None = None) -> None:
    """A list has one type of id, so one text id would turn all the others to text."""
    if not known.ids or type(known.ids[0]) is not int:
        return
    texts = [one for one in ids if isinstance(one, str) and not known.matching(one)]
    if texts := [one for one in texts if listed is None or not listed.matching(one)]:
        raise InputError(
            f"This model's {noun} have whole numbers as ids, but the data has {examples(texts)}. Correct those, or fit "
            "again with the ids as text."
        )


def _empty(task: str, like: Like) -> Any:
    none, ids = np.zeros(0, np.int32), Vocabulary(())
    if task == "baskets":
        return Baskets(sets=Rows.empty(0), items=ids)
    if task == "ratings":
        return Ratings(user=none, item=none, rating=np.zeros(0), users=ids, items=ids)
    if task == "links":
        directed = like.reading.facts.get("graph", "").startswith("directed")
        return Links(
            source=none, target=none, nodes=ids, targets=None if "node" in like.ids else ids, directed=directed
        )
    return Events(user=none, item=none, users=ids, items=ids, context=dict.fromkeys(like.reading.context, (ids, none)))
