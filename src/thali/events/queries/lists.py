"""Lists of what people take next: retrieve, score, and pick."""

from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from thali.engine.candidates import Wanted
from thali.events.features.requests import Requests
from thali.events.log.log import EventLog
from thali.events.queries.asking import Visit
from thali.events.queries.exploration import Exploration
from thali.events.queries.scoring import Scorer
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection.lists import pick_among, pick_shortlisted
from thali.selection.options import ListOptions
from thali.selection.variety import Variety

Repeats: TypeAlias = Literal["mix", "never", "only"]


class Query(NamedTuple):
    """All that decides a list, but for its user and its options."""

    log: EventLog
    scorer: Scorer
    variety: Variety
    visit: Visit
    repeats: Repeats = "mix"
    cooldown: float | None = None
    exploration: Exploration | None = None


def lists_of(people: Array, options: ListOptions, query: Query) -> Rows:
    """Return each person's list, with log probabilities. With exploration, a second column marks what it added."""
    requests = query.visit.requests(query.log, people)
    options = replace(options, barred=barred_items(requests, options, query))
    requests, scorer = query.scorer.with_stand_ins(requests), query.scorer
    if query.repeats == "only":
        own = Wanted(0, options.allowed, options.barred).eligible(requests.had)
        lists = pick_among(scorer.given(requests, own), replace(options, barred=None), query.variety)
        return lists if query.exploration is None else Exploration.unexplored(lists)

    def scored(some: Array, allowed: Array | None, depth: int) -> Rows:
        barred = None if options.barred is None else options.barred.take(some)
        return scorer.retrieved(requests.take(some), Wanted(depth, allowed, barred))

    lists = pick_shortlisted(scored, len(requests), replace(options, barred=None), query.variety)
    return lists if query.exploration is None else query.exploration.mixed_into(lists, requests, scorer, options)


def barred_items(requests: Requests, options: ListOptions, query: Query) -> Rows | None:
    parts = [] if options.barred is None else [options.barred]
    if len(cart := query.visit.cart):
        parts.append(Rows.one(cart))
    if query.repeats == "never":
        parts.append(requests.had)
    if query.cooldown is not None:
        history = requests.history
        is_recent = history.time > requests.now.repeat(history.items.sizes) - query.cooldown
        parts.append(history.items.where(is_recent & history.is_goal))
    barred = None
    for part in parts:
        rows = Rows(part.starts, part.indices.astype(np.int32, copy=False))
        barred = rows if barred is None else barred.beside(rows)
    return barred
