"""A model's events as a reader would give them, for evaluation and the live service."""

from dataclasses import replace

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.ids import Vocabulary
from thali.data.reading import Reading
from thali.events.log.log import EventLog


def as_events(log: EventLog, items: Vocabulary, reading: Reading) -> Events:
    (ids, people), coding, clock = log.users.present, log.coding, log.clock
    is_guest = log.whole.items.sizes > 0
    is_guest[people] = False
    history = log.whole.take(np.append(np.flatnonzero(is_guest), people))
    owners, steps = history.items.owners(), history.opens.cumsum(dtype=np.int32) - 1
    user = np.maximum(owners - np.int32(is_guest.sum()), -1)
    time = pl.Series("time", history.time) if clock.period else None
    if time is not None and coding.is_dated:
        time = (time * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
    has_kinds = coding.kinds != ("",)
    events = Events(
        user=user,
        item=history.item,
        users=ids,
        items=items,
        time=time,
        position=steps.astype(np.float64) if clock.ordered and not clock.period else None,
        basket=steps if coding.has_steps else np.where(user < 0, owners, -1) if is_guest.any() else None,
        event=np.minimum(history.kind, len(coding.kinds) - 1).astype(np.int32) if has_kinds else None,
        kinds=Vocabulary(tuple(kind or "purchase" for kind in coding.kinds)) if has_kinds else None,
        weight=(np.exp2(history.strength, dtype=np.float64) - 1) * coding.typical_weight
        if coding.typical_weight
        else None,
        context={
            label: (values, codes.astype(np.int32))
            for (label, values), codes in zip(coding.context.items(), history.context.T, strict=True)
        },
    )
    baskets = None if events.basket is None else pl.Series("basket", np.arange(events.basket.max(initial=0) + 1))
    return replace(replace(events, baskets=baskets)._subset(np.arange(len(events))), reading=reading)
