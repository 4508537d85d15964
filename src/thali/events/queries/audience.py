"""The users who are likeliest to take an item."""

import numpy as np

from thali.engine.snapshots import decay
from thali.events.queries.evidence._shortlist import NEVER, ONLY
from thali.events.queries.evidence.candidates import Candidates, Questions
from thali.events.queries.lists import BLOCK, borrowed_chances, log_chances
from thali.events.record.fitted import NEXT, SOON, EventRecord
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks

_LEAST_SCORED, _SPARE = 1500, 5
_MEMORY = 8  # periods: customers come back for a season after many months


def audience_of(
    record: EventRecord, item: int, donors: Rows | None, n: int, repeats: int, workers: Workers
) -> tuple[Array, Array]:
    """Return up to n users and their chances, best first. An unsold item comes with its `donors`."""
    evidence, history = record.evidence, record.evidence.history
    has_had = np.zeros(history.n_people, bool)
    events = np.flatnonzero((history.item == item) & history.is_goal)
    has_had[np.searchsorted(history.starts, events, "right") - 1] = True
    users = np.flatnonzero({NEVER: ~has_had, ONLY: has_had}.get(repeats, np.ones_like(has_had))[: len(record.users)])
    if len(users) > (most := max(_LEAST_SCORED, _SPARE * n)):
        like = item if donors is None else np.append(donors.indices, evidence.activity.most_popular[0])[0]
        users = np.sort(users[np.argsort(-_promise(record, like, repeats)[users], kind="stable")[:most]])
    head = SOON if record.knows_soon else NEXT

    def log_chances_of(block: slice) -> Array:
        questions = Questions.about(history, users[block], evidence.clock.now)
        given = Rows(np.arange(len(questions.first) + 1), np.full(len(questions.first), item, np.int32))
        if donors is not None:
            return borrowed_chances(record, questions, Rows(given.starts, 0 * given.indices), donors, head)
        return log_chances(record, Candidates.of(evidence, questions, depths=(0, 0), given=given), head).data

    found = np.concatenate([np.zeros(0), *workers.map(log_chances_of, blocks(len(users), BLOCK))])
    best = np.argsort(-found, kind="stable")[:n]
    return users[best], np.exp(found[best])


def _promise(record: EventRecord, item: int, repeats: int) -> Array:
    """Score every person roughly, in one pass: by their recent events, those near the item above all."""
    evidence, history = record.evidence, record.evidence.history
    nearness = np.zeros(evidence.n_items, np.float32)
    for table in (evidence.tables.by_people, evidence.tables.by_basket, evidence.tables.by_order):
        pairs = slice(table.starts[item], table.starts[item + 1])
        weights = table.values[pairs].max(axis=1)
        nearness[table.indices[pairs]] += weights / max(weights.max(initial=0), 1e-20)
    nearness[item] = 10 * (evidence.has_repeats and repeats != NEVER)
    weights = (nearness + np.float32(nearness.mean() / 2 + 1e-6))[history.item]
    if evidence.clock.own_period:
        weights *= decay(evidence.clock.now - history.time, _MEMORY * evidence.clock.period)
    sums = np.bincount(history.items.owners(), weights, history.n_people)
    return sums if record.knows_soon else sums / np.sqrt(history.items.sizes + 1)
