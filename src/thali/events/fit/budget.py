"""How much a fit may take, and how much memory that comes to."""

import numpy as np

from thali.events.fit.corpus import SAMPLE_EVENTS
from thali.events.fit.source import Source

_ROWS_AN_EVENT, _ROWS = 4, (650_000, 1_500_000)
_BASE, _ROW, _SAMPLED_EVENT, _EVENT, _PERSON, _ITEM = 330e6, 170, 130, 80, 300, 4000  # bytes


def example_rows(n_events: int) -> int:
    """Return how many candidates the ranker learns from, at most."""
    return int(np.clip(_ROWS_AN_EVENT * n_events, *_ROWS))


def peak_bytes(source: Source, *, is_sharded: bool) -> float:
    """Estimate the peak of the whole process, its libraries included. A driver holds no event outside its sample."""
    count = len(source.history.item)
    events = _SAMPLED_EVENT * min(count, SAMPLE_EVENTS) + _EVENT * count * (not is_sharded)
    rows = min(example_rows(count), 25 * count)
    return _BASE + _ROW * rows + events + _PERSON * source.history.n_people + _ITEM * source.shape.n_items
