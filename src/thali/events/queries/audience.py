"""The users who are likeliest to take an item."""

import numpy as np

from thali.events.evidence._shortlist import NEVER, ONLY
from thali.events.evidence.candidates import Candidates, Questions
from thali.events.queries.lists import BLOCK, log_chances
from thali.events.record.fitted import NEXT, SOON, EventRecord
from thali.learning.rewinding import decay
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, blocks

_LEAST_SCORED, _SPARE = 3000, 5


def audience_of(record: EventRecord, item: int, n: int, repeats: int, workers: Workers) -> tuple[Array, Array]:
    """Return up to n users and their chances, best first."""
    evidence, history = record.evidence, record.evidence.history
    has_had = np.zeros(history.n_people, bool)
    has_had[np.searchsorted(history.starts, np.flatnonzero((history.item == item) & history.is_goal), "right") - 1] = (
        True
    )
    users = np.flatnonzero({NEVER: ~has_had, ONLY: has_had}.get(repeats, np.ones_like(has_had))[: len(record.users)])
    if len(users) > (most := max(_LEAST_SCORED, _SPARE * n)):
        users = np.sort(users[np.argsort(-_promise(record, item)[users], kind="stable")[:most]])

    def chances(block: slice) -> Array:
        questions = Questions.about(history, users[block], evidence.clock.now)
        given = Rows(np.arange(len(questions.first) + 1), np.full(len(questions.first), item, np.int32))
        candidates = Candidates.of(evidence, questions, depths=(0, 0), given=given)
        return np.exp(log_chances(record, candidates, SOON if record.knows_soon else NEXT).data, dtype=np.float64)

    found = np.concatenate([np.zeros(0), *workers.map(chances, blocks(len(users), BLOCK))])
    best = np.argsort(-found, kind="stable")[:n]
    return users[best], found[best]


def _promise(record: EventRecord, item: int) -> Array:
    """Score every person roughly, in one pass: by their recent events, those near the item above all."""
    evidence, history = record.evidence, record.evidence.history
    nearness = np.zeros(evidence.n_items, np.float32)
    for table in (evidence.tables.by_people, evidence.tables.by_basket, evidence.tables.by_order):
        pairs = slice(table.starts[item], table.starts[item + 1])
        weights = table.values[pairs].max(axis=1)
        nearness[table.indices[pairs]] += weights / max(weights.max(initial=0), 1e-20)
    nearness[item] = 10 * evidence.has_repeats
    weights = (nearness + np.float32(nearness.mean() / 2 + 1e-6))[history.item]
    if evidence.clock.period:
        weights *= decay(evidence.clock.now - history.time, 2 * evidence.clock.period)
    sums = np.bincount(history.items.owners(), weights, history.n_people)
    return sums if record.knows_soon else sums / np.sqrt(history.items.sizes + 1)
