"""Repeats of events that a model holds and the store does not: those of its first fit, and those past retention."""

import time

import numpy as np

from thali.events import EventModel
from thali.events.log.intake import coded_later
from thali.events.log.repeats import are_new, fingerprints
from thali.live.intake import Batch
from thali.live.logs import EVENT_FIELDS, has_dates, log_of, order_of
from thali.numerics.keyed import KeyedTable


class Backlog:
    """For one model file. Its index takes a pass over the model's history, so it is made only when old rows come."""

    def __init__(self, imported_at: float) -> None:
        self._imported_at = imported_at  # when a model from outside the store last went live
        self._seen: KeyedTable | None = None

    def drop_repeats(self, batch: Batch, model: EventModel, retention: float) -> None:
        if has_dates(model):
            until = min(max(self._imported_at, time.time() - retention), model._now or 0)
            places = [at for at, row in enumerate(batch.rows) if not row["stamped"] and row["time"] <= until]
        else:
            places = [at for at, row in enumerate(batch.rows) if row["basket"] is not None]
        if not places:
            return
        rows = [[batch.rows[at][name] or (0 if name == "time" else None) for name in EVENT_FIELDS] for at in places]
        log, events = model._record.log, log_of(rows, model)
        people, items = log.users.people(list(events.users)), model._record.inventory.items.encode(events.items.ids)
        _, arrivals = coded_later(events, log.coding, log.clock, people, items)
        if self._seen is None:
            self._seen = fingerprints(log)
        is_known = (arrivals.events.item >= 0) & ((arrivals.person >= 0) | (events.user < 0))
        repeats = set(np.array(places)[order_of(rows)][is_known & ~are_new(log, arrivals, self._seen)[0]].tolist())
        batch.rows = [row for at, row in enumerate(batch.rows) if at not in repeats]
        batch.duplicates += len(repeats)
