"""From requests with answers to the ranker's examples: a weighted sample of each request's candidates."""

from typing import NamedTuple, Self

import numpy as np

from thali.engine.candidates import Candidates, Wanted
from thali.engine.examples import NEW, REPEAT, UNRANKED, Examples, chances_by_rank, chances_of_at_most, labels_of
from thali.engine.family import feature_values, retrieve
from thali.engine.packing import Packed
from thali.events.features.cooccurrence import Cooccurrence
from thali.events.features.popularity import SLOW, USERS, Popularity
from thali.events.features.requests import Requests
from thali.events.fit.families import Families
from thali.events.fit.snapshots import Cases
from thali.features.content import Content
from thali.features.item_content import Index
from thali.numerics.arrays import Array, joined, single
from thali.numerics.keyed import distinct
from thali.numerics.keys import pack
from thali.numerics.lookup import entries_in
from thali.numerics.rows import Rows

_DEPTH = 10
_SURE_NEW, _SURE_OWN = 14, 10  # this many of the best retrieved are always kept, and the others ever less often
_OUTSIDERS = 6  # negative samples from beyond the candidates
_MOST_ANSWERS = 12
_UNREACHED = 0.2  # how much of its sample a request keeps if its candidates hold no answer
_COLD_SHARE = 0.2  # of people's recent first events: the items that get them stand for cold ones
_COLD_FOUND, _COLD_DRAWN = 8, 12
_ENOUGH_COLD = 20


class Sampler(NamedTuple):
    """What the requests of one snapshot draw their negative samples from."""

    odds: Array  # of each item
    bounds: Array
    newest: Index | None  # with content: the newest items or, without times, the least popular
    n_cold: int  # items with no event; if they are enough, the ordinary examples teach their level

    @classmethod
    def of(cls, families: Families, n_items: int) -> Self:
        fitted = families[-1]
        assert isinstance(fitted, Cooccurrence)
        odds = np.sqrt(fitted.popularity.take(np.arange(n_items), mode="clip"), dtype=np.float64)
        counts, newest = np.pad(fitted.counts, (0, n_items - len(fitted.counts))), None
        if content := _content(families):
            popularity, items = next(each for each in families if isinstance(each, Popularity)), np.arange(n_items)
            has_begun, (lives,) = popularity.lives.get(items)
            order = np.lexsort([counts, np.where(has_begun, -lives[:, 0], -np.inf)])
            shares = popularity.shares(items)[order, USERS, SLOW].cumsum()
            newest = content.items.index(np.sort(order[: np.searchsorted(shares, _COLD_SHARE * shares[-1]) + 1])[::-1])
        return cls(odds / odds.sum(), odds.cumsum()[:-1] / odds.sum(), newest, int((counts == 0).sum()))


def examples_of(
    families: Families, requests: Requests, cases: Cases, sampler: Sampler, rng: np.random.Generator
) -> Packed:
    """Sample the candidates of some requests. Each row is weighted by one over its chance of being kept."""
    count = len(requests)
    draws = np.searchsorted(sampler.bounds, rng.random(count * _OUTSIDERS))
    keys = np.concatenate([pack(np.arange(count).repeat(_OUTSIDERS), draws), cases.next.keys(), cases.soon.keys()])
    candidates = retrieve(families, requests, Wanted(_DEPTH, barred=cases.carts), Rows.from_keys(distinct(keys), count))

    rows = candidates.rows
    owner, is_found, is_own = rows.owners(), rows.data > 0, entries_in(requests.items, rows) >= 0
    labels = np.column_stack([labels_of(cases.next, rows), labels_of(cases.soon, rows)])
    is_next, is_soon = labels.T > 0
    is_answer = is_next | is_soon
    sure = np.where(is_own, _SURE_OWN if is_answer[is_own].any() else 0.5, _SURE_NEW)
    is_reached = np.bincount(owner, is_answer & is_found, count) > 0
    kept = chances_by_rank(owner * 2 + is_own, rows.data, sure) * np.where(is_reached[owner], 1, _UNREACHED)
    for marked, most in ((is_next, _MOST_ANSWERS), (is_soon, _MOST_ANSWERS / 2)):
        kept = np.maximum(kept, chances_of_at_most(owner, marked & is_found, most))
    kept = np.where(is_found, kept, np.where(is_answer, chances_of_at_most(owner, is_answer & ~is_found, 3), 1))
    keep = (rng.random(len(kept)) < kept) & (entries_in(cases.carts, rows) < 0)
    drawn = -np.expm1(_OUTSIDERS * np.log1p(-sampler.odds[rows.indices].clip(max=0.999)))
    weights = 1 / np.where(is_found | is_answer, kept, drawn)[keep]

    groups = np.where(is_found, np.where(entries_in(requests.had, rows) >= 0, REPEAT, NEW), UNRANKED).astype(np.uint8)
    candidates = candidates.where(keep)
    columns = feature_values(families, candidates)
    examples = Examples(
        candidates.rows.sizes, columns, labels[keep], single(weights), groups[keep], single(cases.counts)
    )
    parts = [examples] if sampler.newest is None else [examples, _cold(families, requests, cases, sampler, rng)]
    return Packed.of(joined(parts) if len(parts) > 1 else examples)


def _cold(families: Families, requests: Requests, cases: Cases, sampler: Sampler, rng: np.random.Generator) -> Examples:
    """Rank newest items with their pasts hidden, so that the ranker learns what content alone is worth."""
    content, newest = _content(families), sampler.newest
    assert content is not None and newest is not None
    answers = Rows.from_keys(distinct(cases.next.keys(), cases.soon.keys()), len(requests))
    answers = answers.where(np.isin(answers.indices, newest.items) & (entries_in(requests.items, answers) < 0))
    asked = np.flatnonzero((answers.sizes > 0) & ~requests.is_blank)
    share, requests, answers = len(asked) / len(requests), requests.take(asked), answers.take(asked)
    draws = pack(np.arange(len(asked)).repeat(_COLD_DRAWN), rng.choice(newest.items, len(asked) * _COLD_DRAWN))
    chances = chances_of_at_most(answers.owners(), np.ones(len(answers.indices), bool), 3)
    given = Rows.from_keys(distinct(draws, answers.where(rng.random(len(chances)) < chances).keys()), len(asked))
    candidates = Candidates.given(requests, given).adding(
        *content.nearest(requests, [(newest, _COLD_FOUND)], Wanted(0))
    )
    candidates = candidates.where(entries_in(requests.items, candidates.rows) < 0)

    rows = candidates.rows
    unknown = Candidates.given(requests, Rows(rows.starts, np.full_like(rows.indices, requests.log.n_items)))
    unknown.computed[content.name] = content.values(candidates)
    is_answer = entries_in(answers, rows) >= 0
    weights = np.where(is_answer | (rows.data > 0), 1, max(len(newest.items) / _COLD_DRAWN, 1))
    labels, groups = np.tile(share * is_answer[:, None], 2), np.full(len(weights), REPEAT, np.uint8)
    counts = np.full((len(asked), 2), 0.0 if sampler.n_cold >= _ENOUGH_COLD else 0.3) * [1, cases.counts[:, 1].any()]
    return Examples(
        rows.sizes, feature_values(families, unknown), single(labels), single(weights), groups, single(counts)
    )


def _content(families: Families) -> Content | None:
    return next((family for family in families if isinstance(family, Content)), None)
