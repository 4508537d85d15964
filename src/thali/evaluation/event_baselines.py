"""The baselines of a log that is cut once: best sellers, what is trending, and each user's usual."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from thali.data.containers import Events
from thali.engine.snapshots import as_numbers, decay, period
from thali.evaluation.event_splits import step_numbers
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import find, pack
from thali.numerics.rows import Rows
from thali.selection.top import top_entries

Repeats: TypeAlias = Literal["mix", "never", "only"]

_TRENDING, _USUAL = 0.25, 1.5  # half-lives, in periods
_USUAL_STEPS = 8.0  # the same, for a log with no times


@dataclass(frozen=True)
class Counts:
    """One score for each item and, if `had` has values, a user's own items before those."""

    general: Array
    had: Rows  # each user's distinct goal items, ascending

    def lists(self, users: Array, repeats: Repeats, n: int) -> Rows:
        had = self.had.take(users)
        if repeats == "never":
            return self._best_sellers(had, n)
        scores = self.general[had.indices] if had.values is None else had.values
        starts, entries = top_entries(scores.astype(np.float32), had.starts, n)
        own = Rows(starts, had.indices[entries])
        if repeats == "only":
            return own
        if had.values is None:
            return self._best_sellers(Rows.empty(len(users)), n)
        return own.beside(self._best_sellers(had, n)).head(n)

    def scores(self, user: Array, item: Array) -> Array:
        """Score pairs, in the order of the lists."""
        general = self.general[item]
        if self.had.values is None:
            return general
        places = find(self.had.keys(), pack(user, item))
        return np.where(places < 0, general, self.general.max() + 1 + self.had.values[places])

    def _best_sellers(self, barred: Rows, n: int) -> Rows:
        starts = starts_of(np.minimum(n + barred.sizes, np.count_nonzero(self.general)))
        places = np.arange(starts[-1]) - starts[:-1].repeat(np.diff(starts))
        lists = Rows(starts, np.argsort(-self.general, kind="stable").astype(np.int32)[places])
        return lists.where(find(barred.keys(), lists.keys()) < 0).head(n)


def counting_baselines(past: Events, is_goal: Array, had: Rows, n_items: int) -> Iterator[tuple[str, Counts]]:
    """The last one yielded is "your usual", which is of use only where users repeat."""
    trending = np.bincount(past.item, is_goal, n_items)
    yield "best sellers", Counts(trending, had)
    step = step_numbers(past)
    times = None if past.time is None else as_numbers(past.time)
    if times is not None and np.ptp(times):
        ages = (times.max() - times) / period(times[past._steps()[:-1]])
        trending = np.bincount(past.item, is_goal * decay(ages, _TRENDING), n_items)
        yield "trending", Counts(trending, had)
        freshness = decay(ages, _USUAL)
    else:
        last_rows = np.searchsorted(past.user, past.user, "right") - 1
        freshness = decay((step[last_rows] - step) * (past.position is not None), _USUAL_STEPS)
    own = is_goal & (past.user >= 0)
    counts = np.bincount(find(had.keys(), pack(past.user, past.item)[own]), freshness[own], len(had.indices))
    counts *= 1 + 1e-3 * trending[had.indices] / trending.max()  # breaks ties
    yield "your usual", Counts(trending, Rows(had.starts, had.indices, counts))
