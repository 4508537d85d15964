"""The log's baskets, counted on demand for `together` and `substitutes`."""

import numpy as np

from thali.data.features import Features
from thali.data.items import SideTable
from thali.events.queries.derived import derived
from thali.events.queries.similarity import directions_of
from thali.events.record import SOLD, EventRecord
from thali.features.relations.catalogue import Catalogue
from thali.features.relations.counts import BasketCounts
from thali.numerics.rows import Rows
from thali.selection.variety import Variety


def catalogue_of(record: EventRecord, table: SideTable | None) -> Catalogue:
    inventory = record.inventory
    counts = derived(record, "basket counts", (inventory,), lambda: _counts(record))

    def build() -> Catalogue:
        variety = Variety.of(
            directions_of(record).vectors[inventory.status == SOLD], Features.of(table), inventory.sold
        )
        return Catalogue(inventory.sold, table, counts, variety, inventory.lists_cold)

    return derived(record, "catalogue", (inventory, table, counts), build)


def _counts(record: EventRecord) -> BasketCounts:
    log, is_sold = record.log, record.inventory.status == SOLD
    history = log.whole.without_disliked()[0]
    history = history.where(history.is_goal & log.limits.ordinary(history))
    starts = history.step_starts() if log.coding.has_baskets else np.unique(history.starts)
    times = np.minimum(history.time[starts[1:] - 1], log.clock.now) if log.clock.period else None
    baskets = Rows(starts, (is_sold.cumsum() - 1).astype(np.int32)[history.item])
    return BasketCounts.of(baskets, int(is_sold.sum()), times)
