"""Slates: lists that users were really shown, which a model should order so that the clicked items come first."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from thali.data.containers import Events
from thali.data.ids import Vocabulary
from thali.data.impressions import Impressions, read_impressions
from thali.engine.snapshots import as_numbers
from thali.errors import InputError, blaming, option, warn
from thali.evaluation.event_lists import context_of
from thali.evaluation.event_splits import has_role
from thali.evaluation.metrics import Scores, list_metrics
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import pack
from thali.numerics.rows import Rows

MOST_SLATES = 3_600
_CLICK_SECONDS = 1800  # after a showing, within which an event on the item is a click


def cut_impressions(impressions: Any, train: Events, test: Events) -> tuple[Impressions, Impressions]:
    """Return the impressions up to the end of the training log, and those from then to the end of the held-out one."""
    with blaming("impressions"):
        shown = read_impressions(impressions, like=train)
    if shown.time is None or train.time is None or test.time is None:
        raise InputError(
            f"{option('impressions')} are cut in time, so they and the log need times.", argument="impressions"
        )
    times, later, last = as_numbers(shown.time), as_numbers(test.time), as_numbers(train.time).max()
    if np.median(later) < last:
        problem = f"{option('impressions')} would give away held-out clicks, unless those come after the training data."
        raise InputError(f"{problem} Pass {option('split', 'time')}.", argument="impressions")
    is_earlier, is_later = known_times(shown, test) <= last, (times > last) & (times <= later.max())
    return shown._subset(np.flatnonzero(is_earlier)), shown._subset(np.flatnonzero(is_later))


def known_times(shown: Impressions, log: Events) -> Array:
    """Return when each impression's slate can be known: one that says what was clicked, only after those clicks."""
    assert shown.time is not None
    times, slate = as_numbers(shown.time), _slate_numbers(shown)
    if shown.clicked is not None:
        times = np.where(shown.clicked, np.fmax(times, _next_events(shown, log, np.ones(len(log), bool))), times)
    latest = np.full(len(shown), -np.inf)
    np.maximum.at(latest, slate, times)
    return latest[slate]


@dataclass(frozen=True, eq=False)
class Slates:
    """Showings with a clicked and an unclicked item, in order of time."""

    shown: Impressions
    rows: Rows  # each slate's rows of `shown`, shuffled, so that no tie is broken by the order of showing
    times: Array
    users: Vocabulary
    items: Vocabulary

    @classmethod
    def of(
        cls,
        model: Any,
        test: Events,
        shown: Impressions | None,
        users: Vocabulary,
        items: Vocabulary,
        rng: np.random.Generator,
    ) -> Self | None:
        """Take the held-out impressions or, failing those, the held-out log's rows of a kind that means shown."""
        is_given, is_shown = shown is not None, has_role(model, test, "shown")
        if shown is None:
            if test.time is None or not is_shown.any():
                return None
            log = test._subset(np.flatnonzero(is_shown))
            shown = Impressions(
                user=log.user, item=log.item, users=log.users, items=log.items, time=log.time, context=log.context
            )
        if (clicked := shown.clicked) is None:
            clicked = np.isfinite(_next_events(shown, test, ~is_shown & ~has_role(model, test, "negative")))
        slate = _slate_numbers(shown)
        order = np.lexsort((rng.random(len(slate)), ~clicked))
        distinct = rng.permutation(order[np.unique(pack(slate, shown.item)[order], return_index=True)[1]])
        sizes = np.bincount(slate[distinct])
        clicks = np.bincount(slate[distinct], clicked[distinct])
        rows = Rows(starts_of(sizes), distinct[np.argsort(slate[distinct], kind="stable")])
        rows = rows.take(np.flatnonzero((clicks > 0) & (clicks < sizes)))
        if not len(rows) or shown.time is None:
            if is_given:
                warn("No held-out list of impressions has both a clicked and an unclicked item, so none is measured.")
            return None
        times = as_numbers(shown.time)[rows.indices[rows.starts[:-1]]]
        slates = cls(
            replace(shown, clicked=clicked), rows, times, users.extended(shown.users), items.extended(shown.items)
        )
        return slates.take(np.argsort(times, kind="stable"))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, slates: Array) -> Self:
        return replace(self, rows=self.rows.take(slates), times=self.times[slates])

    def pairs(self) -> tuple[Array, Array]:
        """Return the user and the item of every entry. A visitor with no id comes after all users."""
        shown, rows = self.shown, self.rows.indices
        user = np.append(shown.users.positions_in(self.users), len(self.users))[shown.user[rows]]
        return user, shown.items.positions_in(self.items)[shown.item[rows]]

    def scored_by(self, model: Any) -> Array:
        """Score every entry by its place in the model's order."""
        shown, scores = self.shown, list[Array]([np.zeros(0)])
        assert shown.time is not None
        for slate in range(len(self)):
            rows = self.rows[slate]
            first, items = int(rows[0]), shown.items.take(shown.item[rows])
            numbers = {name: pl.Series(values[rows], nan_to_null=True) for name, values in shown.numbers.items()}
            offered = pl.DataFrame({"item": list(items), **numbers}) if numbers else list(items)
            user = shown.users.ids[shown.user[first]] if shown.user[first] >= 0 else None
            ranked = model.rank(user, offered, at=shown.time[first], **context_of(shown, first))
            scores.append(-np.argsort(items.encode(ranked["item"])))
        return np.concatenate(scores)

    def reciprocal_ranks(self, scores: Array) -> Array:
        assert self.shown.clicked is not None
        ordered = self._ordered(scores)
        return np.maximum.reduceat(self.shown.clicked[ordered.indices] / (ordered.places() + 1), ordered.starts[:-1])

    def _ordered(self, scores: Array) -> Rows:
        return Rows(self.rows.starts, self.rows.indices[np.lexsort((-scores, self.rows.owners()))])

    def measure(self, scores: Array) -> Scores:
        rows, longest = self.rows, int(self.rows.sizes.max())
        assert self.shown.clicked is not None
        users = self.shown.user[rows.indices[rows.starts[:-1]]]
        groups = np.where(users < 0, -1 - np.arange(len(users)), users)
        found = list_metrics(
            self._ordered(scores), rows.where(self.shown.clicked[rows.indices]), longest, groups=groups
        )
        return {f"slate_{name}": found[f"{name}@{longest}"] for name in ("mrr", "ndcg")}


def _slate_numbers(shown: Impressions) -> Array:
    """Number the showings by their ids or, where they have none, by user and time."""
    assert shown.time is not None
    ids = np.full(len(shown), -1) if shown.impression is None else shown.impression
    frame = pl.DataFrame({"id": ids, "user": shown.user, "time": as_numbers(shown.time) * (ids < 0)})
    return frame.select(pl.struct(pl.all()).rank("dense") - 1).to_series().to_numpy().astype(np.int64)


def _next_events(shown: Impressions, log: Events, marked: Array) -> Array:
    """Return the time of the marked event on each impression's user and item that soon follows it, or NaN."""
    assert shown.time is not None and log.time is not None
    user = np.append(shown.users.positions_in(log.users), -1)[shown.user]
    showings = pl.DataFrame(
        {"pair": pack(user, shown.items.positions_in(log.items)[shown.item]), "time": as_numbers(shown.time)}
    )
    events = pl.DataFrame({"pair": pack(log.user, log.item), "time": as_numbers(log.time)}).with_columns(found="time")
    joined = (
        showings.with_row_index()
        .sort("time")
        .join_asof(
            events.filter(marked & (log.user >= 0)).sort("time"),
            on="time",
            by="pair",
            strategy="forward",
            tolerance=_CLICK_SECONDS,
            check_sortedness=False,
        )
    )
    return joined.sort("index")["found"].to_numpy()
