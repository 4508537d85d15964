"""From questions with answers to the ranker's examples: a weighted sample of each question's candidates."""

import numpy as np

from thali.engine.examples import Examples
from thali.events.fit.rewinds import Lessons, chances
from thali.events.queries.evidence.candidates import DEPTH, OWN_DEPTH, Candidates
from thali.events.record.evidence import Snapshot
from thali.numerics.arrays import Array
from thali.numerics.keys import find
from thali.numerics.rows import Rows
from thali.numerics.streams import generator

_SURE_NEW, _SURE_OWN = 14, 10  # this many of the best claims are always kept, and the others ever less often
_OUTSIDERS = 6  # negative samples from beyond the shortlist
_MOST_ANSWERS = 12
_UNREACHED = 0.2  # how much of its sample a question keeps if its shortlist holds no answer


def examples_of(task: tuple[int, int], lessons: Lessons, evidence: Snapshot, key: int) -> Examples:
    """Sample the candidates of a range of questions. Each row is weighted by one over its chance of being kept."""
    rng, lessons = generator(key, task[0]), lessons.take(np.arange(*task))
    count, popularity = len(lessons.next), evidence.activity.popularity
    odds = np.sqrt(popularity, dtype=np.float64)
    odds /= odds.sum()
    draws = np.searchsorted(odds.cumsum()[:-1], rng.random(count * _OUTSIDERS)).astype(np.int32)
    owners = [np.arange(count).repeat(_OUTSIDERS), lessons.next.owners(), lessons.soon.owners()]
    given = Rows.from_pairs(
        np.concatenate(owners), np.concatenate([draws, lessons.next.indices, lessons.soon.indices]), count
    )
    carts = lessons.questions.carts
    candidates = Candidates.of(evidence, lessons.questions, depths=(DEPTH, OWN_DEPTH), barred=carts, given=given)

    rows, found = candidates.rows, candidates.found
    owner, is_listed, is_own = rows.owners(), found.claims > 0, found.entries >= 0
    labels = np.column_stack([chances(lessons.next, rows), chances(lessons.soon, rows)])
    is_next, is_soon = labels.T > 0
    sure = np.where(is_own, _SURE_OWN if is_next[is_own].any() or is_soon[is_own].any() else 0.5, _SURE_NEW)
    kept = np.where(is_listed, np.minimum(sure / (1 + _ranks(owner * 2 + is_own, found.claims)), 1), 1.0)
    is_reached = np.bincount(owner, (is_next | is_soon) & is_listed, count) > 0
    kept *= np.where(is_reached[owner] | ~is_listed, 1, _UNREACHED)
    for is_answer, most in ((is_next & is_listed, _MOST_ANSWERS), (is_soon & is_listed, _MOST_ANSWERS / 2)):
        kept = np.maximum(kept, is_answer * np.minimum(most / np.bincount(owner, is_answer, count).clip(1), 1)[owner])
    is_beyond = (is_next | is_soon) & ~is_listed
    kept = np.where(is_beyond, np.minimum(3 / np.bincount(owner, is_beyond, count).clip(1), 1)[owner], kept)
    keep = (rng.random(len(kept)) < kept) & (find(carts.keys(), rows.keys()) < 0)
    kept = np.where(is_listed | is_beyond, kept, -np.expm1(_OUTSIDERS * np.log1p(-odds[found.items].clip(max=0.999))))

    groups = np.where(is_listed, 1 + candidates.had(), 0).astype(np.uint8)[keep]
    candidates = candidates.where(keep)
    weights = (1 / kept[keep]).astype(np.float32)
    return Examples(
        candidates.rows.sizes, candidates.columns(), labels[keep], weights, groups, lessons.weights.astype(np.float32)
    )


def _ranks(groups: Array, claims: Array) -> Array:
    """Return each row's place in its group by falling claim, from 0."""
    order = np.argsort((groups.astype(np.int64) << 32) - claims.view(np.int32), kind="stable")
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
