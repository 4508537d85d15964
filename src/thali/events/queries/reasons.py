"""Why an item is likely for a user: the ranker's log-odds, shared out among the kinds of evidence.

Each kind gets its Shapley value, against an ordinary item that has nothing to do with the user. The share of a kind
that comes from the user's other items is then divided among those, as their votes were.
"""

from collections.abc import Iterator
from itertools import compress
from math import comb
from typing import NamedTuple

import numpy as np

from thali.events.queries.evidence import _own
from thali.events.queries.evidence.candidates import Candidates, Questions
from thali.events.record.columns import COLUMNS, KINDS, columns_named
from thali.events.record.evidence import Embedding
from thali.events.record.fitted import EventRecord
from thali.numerics.arrays import Array
from thali.numerics.rows import Ragged, Rows

_ABSENT = {
    "own": columns_named("own:"),
    "order": columns_named("votes: next", "votes: soon", "votes: before", "match: order"),
    "basket": columns_named("votes: basket", "match: basket"),
    "people": columns_named("votes: people", "votes: like", "match: taste"),
}
_KINDS = (*_ABSENT, "trend", "popular")
_ITEM, _TRENDS = columns_named("item:"), columns_named("item: trend", "item: first takers")
_LIFE = columns_named("item: age", "item: idle")  # part of the trend, though not multiples of the share
_SHARE, _RECENT = COLUMNS.index("item: share"), COLUMNS.index("item: trend 3")
_PHRASES = {
    "order": ("It often follows {}", "It often follows what you took lately"),
    "basket": ("It often goes with {}", "It often goes with what you took lately"),
    "people": ("People who take {} take it too", "People like you take it"),
}
_UNITS = {"year": 31_557_600, "month": 2_629_800, "week": 604_800, "day": 86_400, "hour": 3600, "minute": 60}
_LAPSED = 4  # a habit is over after this many of its usual gaps
_MOST_SOURCES, _LEAST_SCORE, _RISING = 3, 0.02, 1.2


class Reason(NamedTuple):
    text: str
    item: int  # the user's item that it rests on, or -1
    score: float


def reasons_for(record: EventRecord, question: Questions, item: int) -> list[Reason]:
    """Return what speaks for the item, strongest first."""
    candidate = Candidates.of(record.evidence, question, depths=(0, 0), given=Rows.one(np.array([item], np.int32)))
    row = candidate.columns()[0]
    shares = dict(zip(_KINDS, _shapley(record, row).tolist(), strict=True))
    if not record.coding.has_baskets:  # those columns then hold more votes of like people
        shares["people"], shares["basket"] = shares["people"] + shares["basket"], 0
    by_item: dict[int, Reason] = {}
    for reason in sorted(_from_items(record, candidate, item, shares), key=lambda reason: -reason.score):
        first = by_item.get(reason.item, reason._replace(score=0))  # each item gets one reason, its strongest
        by_item[reason.item] = first._replace(score=first.score + reason.score)
    reasons = list(by_item.values())
    if candidate.found.entries[0] >= 0:
        reasons.append(Reason(_habit(record, question, item, row), item, shares["own"]))
    if (rise := row[_RECENT] / max(row[_SHARE], 1e-9)) > _RISING and record.evidence.clock.period:
        reasons.append(Reason(f"It is rising: lately {rise:.1f} times its usual share", -1, shares["trend"]))
    else:
        shares["popular"] += shares["trend"]
    if row[_SHARE] > 1:
        reasons.append(Reason("It is popular", -1, shares["popular"]))
    return sorted((reason for reason in reasons if reason.score > _LEAST_SCORE), key=lambda reason: -reason.score)


def borrowed_reasons(record: EventRecord, question: Questions, donor: int) -> list[Reason]:
    """Explain an unsold item by what speaks for its first donor, apart from that one's own sales."""
    reasons = reasons_for(record, question, donor)
    is_borrowed = [reason.item not in (-1, donor) for reason in reasons]
    rest = sum(reason.score for reason, borrowed in zip(reasons, is_borrowed, strict=True) if not borrowed)
    like = Reason(f"It is new, and like {_label(record, donor)}", donor, max(rest, _LEAST_SCORE))
    return sorted([like, *compress(reasons, is_borrowed)], key=lambda reason: -reason.score)


def _label(record: EventRecord, item: int) -> str:
    return str((record.items.names and record.items.names[item]) or record.items.ids[item])


def _shapley(record: EventRecord, row: Array) -> Array:
    """Score the row with every subset of the kinds of evidence, and average what each kind adds."""
    count, table = len(_KINDS), record.evidence.activity.columns
    present = (np.arange(1 << count)[:, None] >> np.arange(count) & 1).astype(bool)
    rows = np.tile(row, (len(present), 1))
    for kind, columns in enumerate(_ABSENT.values()):
        rows[np.ix_(~present[:, kind], np.array(columns))] = 0
    ordinary = np.median(table[:: len(table) // 1000 + 1], axis=0)
    rows[np.ix_(~present[:, -1], np.array(_ITEM))] = ordinary
    rows[:, _LIFE] = np.where(present[:, -2:-1], row[_LIFE], ordinary[np.subtract(_LIFE, _ITEM[0])])
    rises = np.where(present[:, -2:-1], row[_TRENDS] / max(row[_SHARE], 1e-9), row[_TRENDS] > 0)
    rows[:, _TRENDS] = rises * rows[:, _SHARE, None]
    odds, sizes = record.ranker.log_odds(rows, COLUMNS), present.sum(axis=1)
    weights = np.array([1 / (count * comb(count - 1, size)) for size in range(count)] + [0])
    return odds @ np.where(present, weights[sizes - 1, None], -weights[sizes, None])


def _from_items(record: EventRecord, candidate: Candidates, item: int, shares: dict[str, float]) -> Iterator[Reason]:
    tables, own = record.evidence.tables, candidate.own
    last, short, long, recent = own.profiles[:, [_own.LAST, _own.SHORT, _own.LONG, _own.RECENT]].T
    votes = {
        "order": _weights(tables.by_order, own.items, item)[:, :2].sum(axis=1) * (last + short + long),
        "basket": _weights(tables.by_basket, own.items, item)[:, 0] * long,
        "people": (_weights(tables.by_people, own.items, item)[:, 0] + _products(tables.taste, own.items, item))
        * (1 + recent),
    }
    for kind, (about_one, about_all) in _PHRASES.items():
        weights = np.where(own.items != item, votes[kind], 0).clip(0)
        best = np.argsort(-weights, kind="stable")[: min(_MOST_SOURCES, np.count_nonzero(weights))]
        for source, part in zip(own.items[best].tolist(), weights[best] / weights[best].sum(), strict=True):
            yield Reason(about_one.format(_label(record, source)), source, shares[kind] * float(part))
        if not len(best) and len(own.items):
            yield Reason(about_all, -1, shares[kind])


def _weights(table: Ragged, sources: Array, item: int) -> Array:
    """Return the weights with which each source votes for the item."""
    rows, weights = Rows(*table).take(sources), np.zeros((len(sources), table.values.shape[1]))
    weights[rows.owners()[rows.indices == item]] = rows.data[rows.indices == item]
    return weights


def _products(embedding: Embedding, sources: Array, item: int) -> Array:
    vectors, products = embedding.vectors, np.zeros(len(sources))
    if item < len(vectors):
        known = sources < len(vectors)
        products[known] = vectors[sources[known]] @ vectors[item] / 10
    return products


def _habit(record: EventRecord, question: Questions, item: int, row: Array) -> str:
    count, gap, idle = (row[COLUMNS.index(f"own: {name}")] for name in ("count", "gap", "idle"))
    coding, period, history = record.coding, record.evidence.clock.own_period, question.history
    times = "once" if count == 1 else "twice" if count == 2 else f"{count:,.0f} times"
    text = f"You have taken it {times}"
    events = slice(question.first[0], question.stop[0])
    if not count:
        kinds = np.unique(history.kind[events][history.item[events] == item]).tolist()
        told_apart = [str(coding.kinds.ids[kind]) for kind in kinds if kind < KINDS - 1 or len(coding.kinds) <= KINDS]
        text = "You have shown interest in it" + f" ({', '.join(told_apart)})" * bool(told_apart)
    if coding.is_dated and period:
        if count > 2 and idle < _LAPSED * gap:
            text += f", about every {_span(gap * period).removeprefix('1 ')}"
        is_today = idle * period < _UNITS["day"] * 0.99 and not (history.time[events] % _UNITS["day"]).any()
        text += f", {'last ' * bool(count != 1)}{'under a day' if is_today else _span(idle * period)} ago"
    return text


def _span(seconds: float) -> str:
    unit = next(
        (unit for unit, length in _UNITS.items() if seconds >= 1.75 * length or 0.9 < seconds / length < 1.15), "minute"
    )
    count = max(round(seconds / _UNITS[unit]), 1)
    return f"{count} {unit}{'s' * (count > 1)}"
