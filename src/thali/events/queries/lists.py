"""Lists of what people take next: shortlist, score, and pick."""

from dataclasses import replace

import numpy as np

from thali.events.evidence._shortlist import MIX
from thali.events.evidence.candidates import DEPTH, OWN_DEPTH, Candidates, Questions
from thali.events.record.fitted import NEXT, EventRecord
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.lists import pick_shortlisted
from thali.selection.options import ListOptions

BLOCK = 200  # questions that share the kernels' working memory
_SPARE = 3  # a shortlist is this many times as long as the list that is picked from it


def log_chances(record: EventRecord, candidates: Candidates, head: int = NEXT) -> Rows:
    """Return the candidates, with the logarithms of their chances."""
    rows = candidates.rows
    odds = record.ranker.odds(candidates.columns(), head)
    return Rows(rows.starts, rows.indices, -np.logaddexp(np.float32(0), -odds))


def lists_for(questions: Questions, options: ListOptions, record: EventRecord, repeats: int) -> Rows:
    """Return each question's list, with log chances. What is in its cart is left out."""
    evidence = record.evidence

    def shortlist(places: Array, allowed: Array | None, depth: int) -> Rows:
        own_depth = max(OWN_DEPTH, _SPARE * depth) if evidence.has_repeats or repeats != MIX else depth
        depths, parts = (max(DEPTH, _SPARE * depth), own_depth), []
        for block in blocks(len(places), BLOCK * DEPTH // depths[0]):
            some = questions.take(places[block])
            barred = some.carts if options.barred is None else some.carts.beside(options.barred.take(places[block]))
            found = Candidates.of(evidence, some, depths=depths, repeats=repeats, allowed=allowed, barred=barred)
            parts.append(log_chances(record, found))
        return Rows.stacked(parts)

    return pick_shortlisted(shortlist, len(questions.first), replace(options, barred=None), record.variety)


def lists_of_users(users: Array, options: ListOptions, record: EventRecord, repeats: int, now: float) -> Rows:
    return lists_for(Questions.about(record.evidence.history, users, now), options, record, repeats)
