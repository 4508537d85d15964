"""What was shown and passed over: an item's click rate among everyone, and how often this person has skipped it."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from thali.engine.candidates import Candidates
from thali.engine.family import Family
from thali.events.features.requests import Requests
from thali.events.features.slate import list_means, list_ranks
from thali.events.log.history import UNSEEN
from thali.events.log.impressions import OPEN, SLOTS, Shown, click_window
from thali.events.log.log import Batch, EventLog
from thali.features.fading import FadingCounts
from thali.numerics.arrays import Array, expect_array, joined, single
from thali.numerics.keyed import KeyedTable, distinct, numbered
from thali.numerics.keys import pack, run_starts

MOST_KEPT = 2_000_000  # rows, from which the counts are made again when someone is forgotten
LOOKS, CLICKS = range(2)  # a look is a showing, times its slot's attention
_SECONDS = np.array([600, 3600, 21_600, 172_800, 2_592_000])  # half-lives
_PRIOR_CLICKS, _LEAST_RATE, _MOST_LIFT = 3.0, 0.01, 1.5
_PASS, _CLICK_OUTWEIGHS = 0.3, 6  # each look divides the odds by one more plus this; a click undoes so many looks
_SLATE_SHARE = 0.25  # of that, where a ranker has learned the rest
_OF_ITEM = (
    *(f"{what} {scale}" for what in ("looks", "clicks", "click rate lift") for scale in range(len(_SECONDS))),
    "age",
)
_COLUMNS = (
    *_OF_ITEM,
    *(f"{column}, rank in the list" for column in _OF_ITEM),
    *(f"{what} {scale} in the list" for what in ("looks", "clicks") for scale in range(3)),
    *("age in the list", "own looks, fast", "own looks", "own clicks", "own idle", "click rate"),
)


@dataclass(frozen=True, eq=False)
class Impressions(Family[Requests]):
    """Only the slate ranker gets features: showing a thing goes with selling it, so the other would reward it."""

    name: ClassVar[str] = "impressions"

    attention: Array  # float32, by slot
    window: float  # an event this soon after a showing is its click
    by_item: FadingCounts
    by_pair: FadingCounts  # by person and item
    firsts: KeyedTable  # when each item was first shown
    lasts: KeyedTable  # when each pair was last shown, and whether that is still open
    kept: tuple[Shown, ...] = ()  # the latest rows, in batches, each less than half as large as the one before
    for_slates: bool = False

    @classmethod
    def empty(cls, attention: Array, log: EventLog) -> Self:
        clock, is_dated = log.clock, log.coding.is_dated
        half_lives = (_SECONDS if is_dated else _SECONDS / _SECONDS[-2] * (clock.period or np.inf)).tolist()
        own = [half_lives[1], max(half_lives[-2], clock.period / 4)]
        counts = FadingCounts.empty([half_lives] * 2, -1e18), FadingCounts.empty([own] * 2, -1e18)
        tables = KeyedTable.empty(np.zeros(0)), KeyedTable.empty(np.zeros(0), np.zeros(0, bool))
        return cls(attention, click_window(clock, is_dated), *counts, *tables)

    def updated(self, change: Batch) -> Self:
        if not self.kept and (change.shown is None or not len(change.shown.item)):
            return self
        shown = Shown.none() if change.shown is None else change.shown
        is_event = (change.role <= UNSEEN) & (change.person >= 0)
        events = (
            change.person[is_event],
            change.item[is_event],
            change.time[is_event] if len(change.time) else change.time,
        )
        waiting = self._waiting(*events[:2])
        both = joined([waiting, shown]).with_clicks(*events, self.window)
        is_new = np.arange(len(both.item)) >= len(waiting.item)
        if not (is_news := is_new | (both.clicked > 0)).any():
            return self
        kept = [*self.kept, *[both.take(is_new)] * bool(len(shown.item))]
        while len(kept) > 1 and len(kept[-2].item) <= 2 * len(kept[-1].item):
            kept[-2:] = [joined(kept[-2:]).take(slice(-MOST_KEPT, None))]
        later = replace(self, kept=tuple(kept))._counted(both.take(is_news), is_new[is_news])
        return later if len(later.lasts) < 2 * MOST_KEPT else later._with_recent_pairs()

    @property
    def rows(self) -> Shown:
        return joined([Shown.none(), *self.kept])

    @property
    def columns(self) -> tuple[str, ...]:
        return _COLUMNS if self.for_slates else ()

    def values(self, candidates: Candidates[Requests]) -> Array:
        if not self.for_slates:
            return np.zeros((len(candidates.items), 0), np.float32)
        items, now = candidates.items, self._now(candidates.requests)
        counts, totals = self.by_item.at(items, now), single(self.by_item.totals_at(now))
        (is_shown, (firsts,)), keys = self.firsts.get(items), self._keys(candidates)
        own, (is_own, (lasts, _)) = self.by_pair.at(keys, now), self.lasts.get(keys)
        lifts = self._lifts(counts, totals)
        rates = np.minimum(lifts[:, -1] * self._usual(totals)[-1], 0.95)
        ages, of_user = (now - firsts) * is_shown, [*own[:, LOOKS].T, own[:, CLICKS, 1], (now - lasts + 1) * is_own]
        of_item = np.column_stack([(counts / (totals + 10)).reshape(len(items), 2 * len(_SECONDS)), lifts, ages])
        compared = np.column_stack([counts[:, :, :3].reshape(len(items), 6) + 0.5, ages + 1])
        relative = [np.log(column) - list_means(candidates.rows, np.log(column)) for column in compared.T]
        ranks = list_ranks(candidates.rows, of_item)
        return np.column_stack([of_item, ranks, *relative, *of_user, np.log(rates / (1 - rates))])

    def adjusted(self, candidates: Candidates[Requests], log_odds: Array) -> Array:
        if not self.kept:
            return log_odds
        now = self._now(candidates.requests)
        own = self.by_pair.at(self._keys(candidates), now)[:, :, 1]
        passes = np.log1p(_PASS * np.maximum(own[:, LOOKS] - _CLICK_OUTWEIGHS * own[:, CLICKS], 0))
        if self.for_slates:
            return log_odds - _SLATE_SHARE * passes
        lifts = self._lifts(self.by_item.at(candidates.items, now), single(self.by_item.totals_at(now)))
        return log_odds - passes + np.log(np.minimum(lifts[:, -1], _MOST_LIFT))

    def expected_clicks(self, items: Array) -> Array:
        """How many clicks an average item would have had from each one's showings."""
        return self.by_item.at(items)[:, LOOKS, -1] * self._usual(single(self.by_item.totals))[-1]

    def check(self, n_items: int) -> None:
        expect_array(self.attention, "slots' attention", np.float32, (SLOTS + 1,))
        self.by_item.check("impressions", (2, len(_SECONDS)))
        self.by_pair.check("impressions", (2, 2))
        self.firsts.check("impressions", (np.float64, ()))
        self.lasts.check("impressions", (np.float64, ()), (np.bool_, ()))

    def unseen(self, shown: Shown) -> Shown:
        """Leave out rows that come again: those with a time of day that is not after their pair's last showing."""
        is_known, (lasts, _) = self.lasts.get(pack(shown.person + 1, shown.item))
        return shown.take(~(is_known & (shown.time <= lasts) & (shown.time % 86_400 != 0)))

    def _waiting(self, person: Array, item: Array) -> Shown:
        """Return the open showings of these pairs."""
        keys = distinct(pack(person + 1, item))
        _, (times, is_open) = self.lasts.get(keys)
        keys, unknown = keys[is_open], np.full(int(is_open.sum()), OPEN, np.int8)
        return Shown((keys >> 32).astype(np.int32) - 1, keys.astype(np.int32), times[is_open], unknown, unknown)

    def _counted(self, shown: Shown, is_new: Array) -> Self:
        """Add rows. Those that are not new are earlier showings, of which only the click is."""
        amounts, now = np.column_stack([self.attention[shown.slot] * is_new, shown.clicked > 0]), shown.time.max()
        items, seats = numbered(shown.item)
        is_shown, (firsts,) = self.firsts.get(items)
        firsts[~is_shown] = np.inf
        np.minimum.at(firsts, seats, shown.time)
        by_item = self.by_item.added(shown.item, shown.time, amounts, now)
        later = replace(self, by_item=by_item, firsts=self.firsts.put(items, firsts))
        return later._with_pairs(shown, amounts)

    def _with_pairs(self, shown: Shown, amounts: Array) -> Self:
        keys = pack(shown.person + 1, shown.item)
        order = np.lexsort([shown.time, keys])
        order = order[shown.person[order] >= 0]
        last = order[np.roll(run_starts(keys[order]), -1)]
        by_pair = self.by_pair.added(keys[order], shown.time[order], amounts[order], self.by_item.now)
        return replace(
            self, by_pair=by_pair, lasts=self.lasts.put(keys[last], shown.time[last], shown.clicked[last] == OPEN)
        )

    def _with_recent_pairs(self) -> Self:
        """Drop the pairs that only old rows tell of, so that memory stays bounded between fits."""
        rows, pairs = self.rows.take(slice(-MOST_KEPT, None)), self.by_pair
        table = KeyedTable.empty(*(column[:0] for column in pairs.table.recent.columns))
        lasts = KeyedTable.empty(*(column[:0] for column in self.lasts.recent.columns))
        cleared = replace(self, by_pair=replace(pairs, table=table), lasts=lasts)
        return cleared._with_pairs(rows, np.column_stack([self.attention[rows.slot], rows.clicked > 0]))

    def _now(self, requests: Requests) -> float:
        return max(self.by_item.now, requests.log.clock.now) if requests.log.clock.period else self.by_item.now

    def _keys(self, candidates: Candidates[Requests]) -> Array:
        return pack(candidates.repeated(candidates.requests.person + 1), candidates.items)

    def _usual(self, totals: Array) -> Array:
        return np.maximum((totals[CLICKS] + 1) / (totals[LOOKS] + 20), _LEAST_RATE)

    def _lifts(self, counts: Array, totals: Array) -> Array:
        return (counts[:, CLICKS] + _PRIOR_CLICKS) / (counts[:, LOOKS] * self._usual(totals) + _PRIOR_CLICKS)
