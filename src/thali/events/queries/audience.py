"""The users who are likeliest to take an item."""

import numpy as np

from thali.engine.pipeline import BLOCK
from thali.engine.snapshots import decay
from thali.events.features.cooccurrence import Cooccurrence
from thali.events.queries.asking import Visit
from thali.events.queries.lists import Repeats
from thali.events.queries.scoring import Scorer
from thali.events.record import NEXT, SOON, EventRecord
from thali.features.content import Content
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks

_LEAST_SCORED, _SPARE = 1500, 5
_MEMORY = 8  # periods: customers come back for a season after many months


def audience_of(record: EventRecord, item: int, people: Array, depth: int, repeats: Repeats, workers: Workers) -> Rows:
    """Score the most promising of these people, at least `depth` if there are so many.

    Return their places in `people`, with log probabilities.
    """
    history, scorer = record.log.whole.without_disliked()[0], Scorer.of(record)
    has_had = np.zeros(history.n_people, bool)
    has_had[np.searchsorted(history.starts, np.flatnonzero((history.item == item) & history.is_goal), "right") - 1] = (
        True
    )
    places = np.arange(len(people)) if repeats == "mix" else np.flatnonzero(has_had[people] == (repeats == "only"))
    if len(places) > (most := max(_LEAST_SCORED, _SPARE * depth)):
        weights = _nearness(record, item, repeats)[history.item]
        if record.log.clock.own_period:
            weights *= decay(np.maximum(record.log.clock.now - history.time, 0), _MEMORY * record.log.clock.period)
        promise = np.bincount(history.items.owners(), weights, history.n_people)
        promise = promise / (1 if record.learned.knows_soon else np.sqrt(history.items.sizes + 1))
        places = np.sort(places[np.argsort(-promise[people[places]], kind="stable")[:most]])

    def log_chances(block: slice) -> Array:
        requests = Visit().requests(record.log, people[places[block]])
        given = Rows(np.arange(len(requests) + 1), np.full(len(requests), item, np.int32))
        return scorer.given(requests, given, SOON if record.learned.knows_soon else NEXT).data

    found = workers.map(log_chances, blocks(len(places), BLOCK))
    return Rows.one(places.astype(np.int32), np.concatenate([np.zeros(0, np.float32), *found]))


def _nearness(record: EventRecord, item: int, repeats: Repeats) -> Array:
    """Say roughly how much an event on each item promises for this one."""
    pairs, content = record.family(Cooccurrence), record.engine.family(Content)
    nearness, like = np.zeros(record.log.n_items, np.float32), item
    if content is not None and (item >= len(pairs.counts) or not pairs.counts[item]):
        like = int(content.neighbours(np.array([item], np.int32))[0])
        nearness += content.items.similarities(item, np.arange(len(nearness))).clip(0) ** 2
    for table in pairs.neighbours if 0 <= like < len(pairs.counts) else ():
        own = slice(table.starts[like], table.starts[like + 1])
        weights = table.codes[own].max(axis=1)
        nearness[table.indices[own]] += weights / np.float32(weights.max(initial=1))
    nearness[item] = 10 * (pairs.has_repeats and repeats != "never")
    return nearness + np.float32(nearness.mean() / 2 + 1e-6)
