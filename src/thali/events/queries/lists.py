"""Lists of what people take next: shortlist, score, and pick."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thali.events.queries.evidence._shortlist import MIX, NEVER, ONLY
from thali.events.queries.evidence.candidates import DEPTH, OWN_DEPTH, Candidates, Questions
from thali.events.queries.unsold import Assortment
from thali.events.record.columns import COLUMNS, PLACES
from thali.events.record.fitted import NEXT, EventRecord
from thali.numerics.arrays import Array, single
from thali.numerics.keys import find
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks
from thali.selection.lists import pick_shortlisted
from thali.selection.options import ListOptions
from thali.selection.top import top_entries
from thali.selection.variety import Variety

BLOCK = 100  # questions that share the kernels' working memory
_SPARE = 3  # a shortlist is this many times as long as the list that is picked from it
_UNSOLD_DEPTH = 40
_LEAST_CHANCE = 1e-6


class Offer(NamedTuple):
    """What lists are made from."""

    record: EventRecord
    repeats: int
    variety: Variety
    unsold: Array  # the eligible ones
    donors: Rows  # their `loans`

    @classmethod
    def of(cls, record: EventRecord, assortment: Assortment, options: ListOptions, repeats: int) -> "Offer":
        unsold = np.arange(assortment.n_sold, len(assortment.items), dtype=np.int32)
        unsold = unsold if options.allowed is None else unsold[options.allowed[assortment.n_sold :]]
        if repeats == ONLY or not len(unsold):
            return cls(record, repeats, record.variety, unsold[:0], Rows.empty(0))
        return cls(record, repeats, assortment.variety, unsold, assortment.loans(unsold))


def log_chances(record: EventRecord, candidates: Candidates, head: int = NEXT, *, as_new: bool = False) -> Rows:
    """Return the candidates, with the logarithms of their chances: `as_new`, as if nobody had had them."""
    rows, columns = candidates.rows, candidates.columns()
    if as_new:
        columns[:, PLACES["own"]] = 0
    return Rows(
        rows.starts, rows.indices, -np.logaddexp(np.float32(0), -record.ranker.log_odds(columns, COLUMNS, head))
    )


def borrowed_chances(record: EventRecord, questions: Questions, asked: Rows, donors: Rows, head: int = NEXT) -> Array:
    """Return the log chance of each entry of `asked`, which is a row of `donors`."""
    lent = donors.take(asked.indices)
    given = Rows(lent.starts[asked.starts], lent.indices)
    scored = log_chances(
        record, Candidates.of(record.evidence, questions, depths=(0, 0), given=given), head, as_new=True
    )
    order = np.argsort(scored.keys())
    chances = np.exp(scored.data[order[find(scored.keys()[order], given.keys())]])
    return single(np.log(np.bincount(lent.owners(), lent.data * chances, len(lent)) + _LEAST_CHANCE))


def lists_for(questions: Questions, options: ListOptions, offer: Offer) -> Rows:
    """Return each question's list, with log chances."""
    record, repeats, evidence = offer.record, offer.repeats, offer.record.evidence

    def shortlist(places: Array, allowed: Array | None, depth: int) -> Rows:
        own_depth = max(OWN_DEPTH, _SPARE * depth) if evidence.has_repeats or repeats != MIX else depth
        depths, parts = (max(DEPTH, _SPARE * depth), own_depth), []
        for block in blocks(len(places), BLOCK * DEPTH // depths[0]):
            some = questions.take(places[block])
            barred = None if options.barred is None else options.barred.take(places[block])
            sold = None if barred is None else barred.where(barred.indices < evidence.n_items)
            found = Candidates.of(evidence, some, depths=depths, repeats=repeats, allowed=allowed, barred=sold)
            scored = log_chances(record, found)
            if evidence.clock.period and (is_blank := (some.first == some.stop) & (some.carts.sizes == 0)).any():
                # A ranker that never saw a craze would not believe in one, so strangers get plain counts.
                rows = is_blank.repeat(scored.sizes)
                scored.data[rows] = np.log(evidence.recent_shares[scored.indices[rows]].clip(1e-9))
            if len(offer.unsold):
                scored = scored.beside(_unsold(some, offer, allowed, barred, max(_UNSOLD_DEPTH, depth)))
            parts.append(scored)
        return Rows.stacked(parts)

    return pick_shortlisted(shortlist, len(questions.first), replace(options, barred=None), offer.variety)


def lists_of_users(users: Array, options: ListOptions, offer: Offer, now: float) -> Rows:
    return lists_for(Questions.about(offer.record.evidence.history, users, now), options, offer)


def _unsold(questions: Questions, offer: Offer, allowed: Array | None, barred: Rows | None, depth: int) -> Rows:
    """Shortlist unsold items by their donors' claims, and score them."""
    evidence, count = offer.record.evidence, len(questions.first)
    chosen = np.arange(len(offer.unsold)) if allowed is None else np.flatnonzero(allowed[offer.unsold])
    unsold, donors = offer.unsold[chosen], offer.donors.take(chosen)
    lent = donors.matrix(evidence.n_items, donors.data)
    claims = np.tile(1e-3 * (lent @ evidence.activity.popularity), (count, 1))
    if len(unsold) > depth:
        found = Candidates.of(evidence, questions, depths=(2 * DEPTH, 0), repeats=NEVER)
        claims += (found.rows.matrix(evidence.n_items, found.found.claims) @ lent.T).toarray()
    if barred is not None:
        places = find(unsold, barred.indices)
        claims[barred.owners()[places >= 0], places[places >= 0]] = -np.inf
    starts, entries = top_entries(single(claims).ravel(), np.arange(count + 1) * len(unsold), depth)
    asked = Rows(starts, (entries % max(len(unsold), 1)).astype(np.int32))
    return Rows(starts, unsold[asked.indices], borrowed_chances(offer.record, questions, asked, donors))
