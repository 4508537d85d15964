"""What costs a pass over the log or the catalogue to derive, kept from one update to the next."""

import math
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from thali.events.features.embeddings import Embeddings
from thali.events.record import EventRecord

Result = TypeVar("Result")

_ALWAYS_EXACT, _EDITIONS = (
    100_000,
    200,
)  # a larger log gets a new edition each time that it grows by one part in so many
_kept: WeakKeyDictionary[Embeddings, dict[str, tuple[Any, ...]]] = WeakKeyDictionary()


def derived(record: EventRecord, name: str, inputs: tuple[Any, ...], derive: Callable[[], Result]) -> Result:
    """Return the last result of this name if it came of the same fit, items and `inputs`, and nearly the same log."""
    log, kept = record.log, _kept.setdefault(record.family(Embeddings), {})
    edition = int(_EDITIONS * math.log(log.n_events)) if log.n_events > _ALWAYS_EXACT else log.journal
    key = (edition, record.inventory.items, *inputs)
    known = kept.get(name)
    if known is None or known[0] != key:
        known = kept[name] = key, derive()
    return known[1]
