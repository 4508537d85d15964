"""The store's rows as a model takes them. They are checked already, and a reader takes 10 ms or more for any."""

import json
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.ids import Vocabulary
from thali.data.impressions import Impressions
from thali.events import EventModel
from thali.live.known import catalogue
from thali.numerics.arrays import Array

EVENT_FIELDS = ("user", "item", "event", "time", "basket", "weight", "context", "stamped")


class _Coded(NamedTuple):
    ids: Vocabulary
    codes: Array


def _coded(values: Iterable[str | None]) -> _Coded:
    """Number the distinct values, with -1 for None."""
    seen: dict[str | None, int] = {None: -1}
    codes = np.array([seen.setdefault(value, len(seen) - 1) for value in values], np.int32)
    return _Coded(Vocabulary(tuple(value for value in seen if value is not None)), codes)


def _as_datetimes(seconds: Array) -> pl.Series:
    return pl.Series("time", np.rint(seconds * 1e6).astype("datetime64[us]"))


def has_dates(model: EventModel) -> bool:
    return model._now is not None


def takes_dates(model: EventModel) -> bool:
    """A log may have had a clock of its own, such as numbered days. Then all that comes later happens at its end."""
    return has_dates(model) or not model._record.log.clock.period


def order_of(rows: Sequence[Any]) -> Array:
    """Return the row of each event of `log_of`."""
    users, _, _, times, baskets, *_ = zip(*rows, strict=True)
    return _order(_coded(users), _coded(baskets), np.array(times, np.float64))


def _order(user: _Coded, basket: _Coded, time: Array) -> Array:
    start = time
    if len(basket.ids):  # a basket's rows stand side by side, at its earliest moment
        _, visit = np.unique(user.codes.astype(np.int64) << 32 | basket.codes + 1, return_inverse=True)
        opened = np.full(len(time), np.inf)
        np.minimum.at(opened, visit, time)
        start = np.where(basket.codes >= 0, opened[visit], time)
    return np.lexsort((time, basket.codes, start, user.codes))


def log_of(rows: Sequence[Any], model: EventModel) -> Events:
    """Make a log of rows that have the `EVENT_FIELDS`."""
    users, items, kinds, times, baskets, weights, contexts, _ = zip(*rows, strict=True)
    user, item, basket = map(_coded, (users, items, baskets))
    kind = _coded((each or "" for each in kinds) if any(kinds) else kinds)  # beside others, "" stands for none
    order = _order(user, basket, time := np.array(times, np.float64))
    context = {name: _coded(each and each.get(name) for each in contexts) for name in model._account.reading.context}
    return Events(
        user=user.codes[order],
        item=item.codes[order],
        users=user.ids,
        items=item.ids,
        time=_as_datetimes(time[order]) if takes_dates(model) else None,
        position=None if takes_dates(model) else time[order],
        basket=basket.codes[order] if len(basket.ids) else None,
        baskets=pl.Series(basket.ids.ids, dtype=pl.String) if len(basket.ids) else None,
        event=kind.codes[order] if len(kind.ids) else None,
        kinds=kind.ids if len(kind.ids) else None,
        weight=np.array([weight or 1.0 for weight in weights])[order] if any(weights) else None,
        context={name: (column.ids, column.codes[order]) for name, column in context.items()},
    )


def rows_of_lists(lists: Iterable[Any]) -> list[tuple[Any, ...]]:
    """Give logged lists a row for each item, for `impressions_of`. Each row of a page is a showing of its own."""
    return [
        (user, item, time, showing, slot, context)
        for user, time, list_id, shown, context in lists
        for row, (_, items) in enumerate(json.loads(shown))
        for showing in [f"{list_id}/{row}"]
        for slot, item in enumerate(items, 1)
    ]


def impressions_of(rows: Sequence[Any], model: EventModel) -> Impressions | None:
    """Make a table of rows of user, item, time, impression, slot and context.

    An item that the model lacks, such as one that a caller had ranked, must not join its catalogue this way.
    """
    if not (rows := list(compress(rows, catalogue(model).positions([row[1] for row in rows]) >= 0))):
        return None
    user, item, showing = (_coded(map(itemgetter(at), rows)) for at in (0, 1, 3))
    time, slot = (np.array([row[at] for row in rows], np.float64) for at in (2, 4))
    return Impressions(
        user=user.codes,
        item=item.codes,
        users=user.ids,
        items=item.ids,
        time=_as_datetimes(time) if takes_dates(model) else None,
        impression=showing.codes,
        slot=slot,
        context={name: _coded(row[5] and row[5].get(name) for row in rows) for name in model._account.reading.context},
    )
