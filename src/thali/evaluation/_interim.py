"""Gives an event model that lacks them the two methods that evaluation reads it by."""

from typing import Any

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.events import EventModel


def _events(model: Any) -> Events:
    record = model._record
    history, clock = record.evidence.history, record.evidence.clock
    person = history.items.owners()
    rows = np.argsort(np.where(person < len(record.users), person, -1), kind="stable")
    step = history.opens.cumsum()[rows].astype(np.int32) - 1
    return Events(
        user=np.where(person < len(record.users), person, -1)[rows],
        item=history.item[rows],
        users=record.users,
        items=record.items,
        time=pl.Series(history.time[rows]) if clock.period else None,
        position=step.astype(float) if clock.ordered and not clock.period else None,
        basket=step if record.coding.has_steps else None,
        event=history.kind[rows].astype(np.int32) if len(record.coding.kinds) else None,
        kinds=record.coding.kinds or None,
    )


def _is_goal(model: Any, log: Events) -> Any:
    coding = model._record.coding
    if log.kinds is None or not len(coding.kinds):
        return np.ones(len(log), bool)
    kinds = log.kinds.positions_in(coding.kinds)
    return ((kinds >= 0) & (kinds < coding.n_goals))[log.event]


for _method in (_events, _is_goal):
    if not hasattr(EventModel, _method.__name__):
        setattr(EventModel, _method.__name__, _method)
