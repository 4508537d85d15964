"""Popularity at time scales from a few events to the whole log, an item's age, and its share of negative events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family, Reason
from thali.events.features._history import AWAY
from thali.events.features._popularity import deal_leaders
from thali.events.features.requests import Requests
from thali.events.log.clock import Clock
from thali.events.log.history import NEGATIVE
from thali.events.log.log import Batch, EventLog
from thali.features.fading import FadingCounts
from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.keyed import KeyedTable, distinct, numbered
from thali.numerics.keys import find
from thali.numerics.lookup import entries_in
from thali.numerics.rows import Ragged, Rows
from thali.numerics.scratch import scratch

GOALS, USERS = range(2)  # kinds of count: goal events, and people's first events on an item
SCALES, SLOW, WHOLE = 8, 6, 7
_RECENT = 5
_PRIOR_EVENTS = single(
    [[4, 10, 20, 20, 20, 20, 0, 0], [2, 4, 6, 10, 20, 20, 20, 0]]
)  # spread as the SLOW goal count is
_RETRIEVAL = single([[0.5, 0.5, 0.5, 0.5, 2, 2, 0.5, 0.5], [0.3, 0.5, 0.5, 0.5, 0.3, 0.3, 0.3, 0.1]])
_FOUND, _FOUND_FOR_NEWCOMERS, _ALL_FOUND = 40, 100, 300  # where rules leave no more than the last, all are scored
_ALWAYS_SORTED = 2000  # items; a larger catalogue is sorted again only when a twentieth of it has changed
_OLDEST = 4  # periods: past that, an age only tells how long the log is
_FEW_COLD, _MOST_COLD_LIFT = 20, 3.0
_RISING, _STEADY = 1.2, 0.25
_CRAZE_SCALES, _CRAZE_ERRORS, _MILD = slice(1, 5), 2.0, 0.007  # the last is a share of all events
_ENOUGH_STRANGERS = 1000  # events
_COLUMNS = (
    *(f"{kind} {scale}" for kind in ("goals", "first users") for scale in range(SCALES)),
    *("users", "age", "age in events", "idle", "age over absence", "negative share"),
)


@dataclass(frozen=True, eq=False)
class Popularity(Family[Requests]):
    name: ClassVar[str] = "popularity"

    counts: FadingCounts  # by item, over ticks
    negatives: FadingCounts
    lives: KeyedTable  # the time and tick of an item's first event, and minus the time of its last
    n_active: int
    has_trends: bool
    cold_lift: float = 0.0  # log-odds for an item with no event: see `with_cold_lift`
    craze_weight: float = 0.0  # turns a share of events into a floor on the chance for one step: see `_crazes`

    @classmethod
    def empty(cls, clock: Clock) -> Self:
        length = clock.ticks_in_period
        if clock.period:
            goals = np.maximum([40, 300, length / 200, length / 40, length / 10, length / 3, 1.5 * length], 20).tolist()
            half_lives = [[*goals, np.inf], [12, 40, 150, 600, 2500, max(length / 16, 20), max(length / 2, 40), np.inf]]
        else:  # in a person's steps
            half_lives = [[0.3, 1, 2, 3, 5, 10, 40, np.inf], [0.3, 0.5, 1, 2, 4, 10, 40, np.inf]]
        counts, negatives = (FadingCounts.empty(each, -1) for each in (half_lives, [[np.inf]]))
        return cls(counts, negatives, KeyedTable.empty(np.zeros((0, 3))), 0, clock.ordered or clock.period > 0)

    @classmethod
    def summed(cls, parts: Sequence[Self]) -> Self:
        counts, negatives = (
            FadingCounts.summed([getattr(part, name) for part in parts]) for name in ("counts", "negatives")
        )
        items = counts.table.keys_between(0, 2**62)
        lives = np.full((len(items), 3), np.inf)
        for is_known, (theirs,) in (part.lives.get(items) for part in parts):
            lives[is_known] = np.minimum(lives, theirs)[is_known]
        return cls(counts, negatives, parts[0].lives.put(items, lives), len(items), parts[0].has_trends)

    def updated(self, change: Batch) -> Self:
        rows = np.flatnonzero(change.is_once | change.is_first)
        items, ticks, negatives = change.item[rows], change.tick[rows], self.negatives
        amounts = np.column_stack([change.is_once[rows], change.is_first[rows]])
        if len(disliked := change.item[change.role == NEGATIVE]):
            negatives = negatives.added(disliked, np.zeros(len(disliked)), np.ones((len(disliked), 1)), 0)
        touched, seats = numbered(items)
        is_known, (lives,) = self.lives.get(touched)
        lives[~is_known] = np.inf
        times = change.time[rows] if len(change.time) else 0 * ticks
        for column, values in zip(lives.T, (times, ticks, -times), strict=True):
            np.minimum.at(column, seats, values)
        later = replace(
            self,
            counts=self.counts.added(items, ticks, amounts, change.clock.tick),
            negatives=negatives,
            lives=self.lives.put(touched, lives),
            n_active=self.n_active + int((~is_known).sum()),
        )
        if (known := vars(self).get("_sorted")) and len(known[0]) > max(
            _ALWAYS_SORTED, 20 * (len(known[1]) + len(rows))
        ):
            vars(later)["_sorted"] = known[0], np.append(known[1], touched)
        return later

    @property
    def columns(self) -> tuple[str, ...]:
        return _COLUMNS

    def shares(self, items: Array) -> Array:
        """Return items x kinds x SCALES: each item's share of a count. A few made-up events steady the fast ones."""
        return self._shares(self.counts.at(items))

    def _shares(self, counts: Array) -> Array:
        totals = single(self.counts.totals)
        slow = counts[:, GOALS, SLOW] / max(totals[GOALS, SLOW], 1e-20)
        return (counts + _PRIOR_EVENTS * slow[:, None, None]) / np.maximum(totals + _PRIOR_EVENTS, 1e-20)

    def users(self, items: Array) -> Array:
        return self.counts.table.get(items)[1][1][:, USERS, WHOLE]

    @cached_property
    def rejected(self) -> Array:
        """The items that have had only negative events."""
        items = self.negatives.table.keys_between(0, 2**62)
        return items[self.users(items) == 0] if len(items) else items

    def values(self, candidates: Candidates[Requests]) -> Array:
        """Counts become multiples of the average item's, so that they mean the same however long the log has grown."""
        requests, clock = candidates.requests, candidates.requests.log.clock
        items, seats = numbered(candidates.items) if len(requests) > 1 else (candidates.items, slice(None))
        counts, out = self.counts.at(items), np.empty((len(items), len(_COLUMNS)), np.float32)
        shares = self._shares(counts) * np.float32(self.n_active)
        if not self.has_trends:
            shares[:, :, :WHOLE] = 0
        is_known, (lives,) = self.lives.get(items)
        units = [clock.period or np.inf, 1 if clock.period else np.inf, clock.period or np.inf]
        times = ([clock.now, clock.tick, clock.now] + lives * [-1, -1, 1]) / units * is_known[:, None]
        out[:, : 2 * SCALES], out[:, 2 * SCALES] = shares.reshape(len(items), 2 * SCALES), counts[:, USERS, WHOLE]
        out[:, -5:-2] = np.minimum(times, [_OLDEST, _OLDEST * clock.ticks_in_period, np.inf])
        out[:, -1] = self._negative_shares(items)
        out = out[seats]
        out[:, -2] = np.minimum(
            out[:, _COLUMNS.index("age")] / candidates.repeated(requests.own.person[:, AWAY] + 1e-4), 30
        )
        return out

    def adjusted(self, candidates: Candidates[Requests], log_odds: Array) -> Array:
        if self.cold_lift:
            log_odds = log_odds + np.float32(self.cold_lift) * (self.users(candidates.items) == 0)
        if self.craze_weight and len((crazes := self._crazes(candidates.requests.log))[0]):
            requests, floors = candidates.requests, np.append(crazes[1], -np.inf)[find(crazes[0], candidates.items)]
            is_open = (entries_in(requests.items, candidates.rows) < 0) & ~candidates.repeated(requests.is_blank)
            log_odds = np.where(is_open, np.maximum(log_odds, single(floors)), log_odds)
        if len(self.negatives.table):
            log_odds = log_odds + np.log1p(-self._negative_shares(candidates.items))
        return log_odds

    def with_cold_lift(self, n_items: int, cold_in_training: float) -> Self:
        """In training the cold items include all that came later. Fewer are left now to share the same demand."""
        ratio = (cold_in_training + _FEW_COLD) / (n_items - self.n_active + _FEW_COLD)
        return replace(self, cold_lift=float(np.log(np.clip(ratio, 1, _MOST_COLD_LIFT))))

    def retrieve(self, candidates: Candidates[Requests], wanted: Wanted) -> Candidates[Requests]:
        """Add what is popular now. This source alone finds enough for a whole list, if the rules allow one."""
        requests = candidates.requests
        own, barred = requests.items, wanted.barred or Rows.empty(len(requests))
        counts = np.where(own.sizes < 3, _FOUND_FOR_NEWCOMERS, _FOUND).clip(wanted.depth)
        if wanted.allowed is not None and np.count_nonzero(wanted.allowed) <= _ALL_FOUND:
            counts = counts.clip(_ALL_FOUND)
        most = counts + own.sizes + barred.sizes
        best = self.leaders(int(most.max(initial=0)), requests.log.n_items, wanted.allowed)
        found, marks = Ragged.room(len(counts), int(counts.sum()) * 2), scratch("slots", requests.log.n_items, np.int32)
        had, unwanted = ((rows.starts, rows.indices.astype(np.int32, copy=False)) for rows in (own, barred))
        deal_leaders(best, counts, wanted.depth, had, unwanted, marks, found)
        return candidates.adding(found.rows())

    def leaders(self, count: int, n_items: int, allowed: Array | None) -> Array:
        """Return up to `count` items that the mask allows, most popular first."""
        order, changed = self._sorted
        order = np.append(order, np.arange(len(order), n_items)) if len(order) < n_items else order
        if allowed is not None:
            order, changed = order[allowed[order]], changed[allowed[changed]]
        if not len(changed):
            return order[:count].astype(np.int32)
        pool = distinct(order[: 2 * count], changed)
        return pool[np.argsort(-self.scores(pool), kind="stable")[:count]].astype(np.int32)

    def neutral(self, row: Array) -> Array:
        """An ordinary item's: a little below the average, and neither rising nor falling."""
        return np.where(np.arange(len(row)) < 2 * SCALES, np.float32(0.5) * (row > 0), row)

    def reasons(self, candidate: Candidates[Requests], row: Array) -> Iterator[Reason]:
        usual, rise = row[WHOLE], row[_RECENT] / max(row[WHOLE], 1e-9)
        if rise > _RISING and candidate.requests.log.clock.period:
            yield Reason(f"It is rising: lately {rise:.1f} times its usual share", -1, float(np.log(rise)) * 2)
        if usual > 1:
            yield Reason("It is popular", -1, float(np.log(usual)))

    def check(self, n_items: int) -> None:
        self.counts.check("items' counts", (2, SCALES))
        self.negatives.check("items' counts", (1, 1))
        self.lives.check("items' ages", (np.float64, (3,)))
        expect(not len(self.counts.table.keys_between(n_items, 2**62)), "items' counts")

    def scores(self, items: Array) -> Array:
        return np.einsum("ijk,jk->i", self.shares(items), _RETRIEVAL)

    def _crazes(self, log: EventLog) -> tuple[Array, Array]:
        """Return the items that new users take far more than ever, and the least log-odds that this bears out.

        A ranker whose log held no craze would not believe in one. A mild one, such as a week's offer, is left to it.
        """
        if "_found_crazes" not in vars(self):
            items = np.sort(self.leaders(_FOUND, log.n_items, None))
            counts, rates = self.counts.at(items), self.counts.rates[USERS, _CRAZE_SCALES]
            window, users = -np.expm1(-rates * max(log.clock.tick, 1)) / rates, counts[:, USERS, _CRAZE_SCALES]
            usual = (counts[:, :, WHOLE] / self.counts.totals[:, WHOLE].clip(1)).max(axis=1, keepdims=True) * window
            excess = ((users - _CRAZE_ERRORS * np.sqrt(users / 2) - usual) / window).max(axis=1)
            floors = np.minimum(self.craze_weight * excess[excess > _MILD], 0.5)
            vars(self)["_found_crazes"] = items[excess > _MILD], np.log(floors / (1 - floors))
        return vars(self)["_found_crazes"]

    def _negative_shares(self, items: Array) -> Array:
        if not len(self.negatives.table):
            return np.zeros(len(items), np.float32)
        negatives = self.negatives.at(items)[:, 0, 0]
        return negatives / (negatives + self.users(items) + 3)

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """The items up to the last that has a count, by falling score, and those that have changed since."""
        count = max(int(run.keys[-1:].sum()) + 1 for run in (self.counts.table.settled, self.counts.table.recent))
        return np.argsort(-self.scores(np.arange(count * bool(self.n_active))), kind="stable"), np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Mixture:
    """How much each of the shares says about a stranger's next event: what `trending` ranks by."""

    weights: Array  # float32, kinds x SCALES, adding up to 1
    step_size: float  # goal events in a step

    @classmethod
    def fit(cls, shares: Array, is_strangers: Array, step_size: float) -> Self:
        """Maximise the likelihood of events whose items had these `shares` just before them, by EM.

        Strangers' events alone count, if there are enough. Made-up events hold the weights near a usual mix, so
        that a craze counts even if the log had none before.
        """
        usual = _RETRIEVAL * single([[1], [0]]) * (np.arange(SCALES) >= 1)
        usual = (usual / usual.sum()).ravel()
        shares = shares.reshape(len(shares), 2 * SCALES)[is_strangers | (is_strangers.sum() < _ENOUGH_STRANGERS)]
        shares = shares[shares.sum(axis=1) > 0]
        made_up, weights = 200 + 0.05 * len(shares), (usual + 1 / len(usual)) / 2
        for _ in range(60):
            weights = weights * (shares.T @ (1 / (shares @ weights + 1e-30))) + made_up * usual
            weights = single(weights / weights.sum())
        return cls(weights.reshape(2, SCALES), float(step_size))

    @property
    def steadiness(self) -> float:
        """From 0 for news, where only fast trends tell, to 1 for a shop."""
        slow = self.weights[GOALS, _RECENT:].sum() + self.weights[USERS, SLOW:].sum()
        return float(np.clip(slow / _STEADY - 0.5, 0, 1))

    def check(self) -> None:
        expect_array(self.weights, "the trends' weights", np.float32, (2, SCALES))
        expect(self.weights.min() >= 0 and 0 < self.step_size < np.inf, "the trends' weights")
