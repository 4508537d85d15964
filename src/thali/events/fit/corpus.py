"""A log as training reads it. A large one stays in shards, and only a sample of its people is held in one piece.

Every event is counted, in its shard. The sample gives the ranker its requests, and user-kNN its neighbours.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thali.cluster.executors import Executor, OnThreads
from thali.engine.snapshots import moments
from thali.events.log.clock import Clock
from thali.events.log.history import History
from thali.events.log.impressions import Slates
from thali.events.log.outliers import Limits
from thali.numerics.arrays import Array, starts_of
from thali.numerics.streams import generator
from thali.numerics.threads import Workers

SAMPLE_EVENTS, SHARD_EVENTS = 2_500_000, 2_000_000
LATEST_SHARE = 0.3  # of the log, in which the snapshots lie
_MOMENTS, _REPLAYED_EVENTS, _EVENTS_BESIDE_SLATES = 4, 20_000, 60_000


class Shard(NamedTuple):
    """Some consecutive people."""

    first: int
    history: History

    def only(self, is_kept: Array | None, before: float = np.inf) -> "Shard":
        """Keep the events before a time, of those that a mask over all the log's people marks."""
        history, people = self.history, slice(self.first, self.first + self.history.n_people)
        keep = np.ones(len(history.item), bool) if is_kept is None else is_kept[people].repeat(history.items.sizes)
        return Shard(self.first, history.where(keep & (history.time < before) if before < np.inf else keep))


@dataclass(frozen=True)
class Parts:
    """One state of the log: handles to shards, each with the arguments of its `Shard.only`."""

    executor: Executor
    cuts: list[tuple[Any, Any, float]]

    def keep(self, function: Callable[..., Any], *shared: Any) -> list[Any]:
        """Return a handle to `function(shard, *shared)` for each part."""
        handles = list(map(self.executor.share, shared))
        return self.executor.keep(_on_part, [(function, *cut, *handles) for cut in self.cuts])

    def map(self, function: Callable[..., Any], *shared: Any) -> list[Any]:
        return self.executor.get(self.keep(function, *shared))


def _on_part(function: Callable[..., Any], shard: Shard, is_kept: Array | None, before: float, *shared: Any) -> Any:
    return function(shard.only(is_kept, before), *shared)


class Windows(NamedTuple):
    """Where a sample holds every event: from each moment to its end, and from `slates_from` to the last impression."""

    moments: Array
    ends: Array
    slates_from: float
    is_drawn: Array  # by person: they are in the sample by chance, and not only for acting in a window


class Corpus:
    """`shards` are handles to a history that is on the cluster already."""

    def __init__(
        self,
        history: History,
        clock: Clock,
        slates: Slates,
        workers: Workers,
        executor: Executor,
        shards: Sequence[Any] = (),
    ) -> None:
        self.n_events, self.sample, self.windows = len(history.item), history, None
        if self.n_events <= SAMPLE_EVENTS:
            self.executor: Executor = OnThreads(workers)
            self.whole, self.limits = Parts(self.executor, [(Shard(0, history), None, np.inf)]), Limits.of(history)
            return
        shards = shards or [executor.share(Shard(*part)) for part in history.in_parts(SHARD_EVENTS)]
        self.executor, self.whole = executor, Parts(executor, [(shard, None, np.inf) for shard in shards])
        is_sampled = is_drawn = drawn_people(history.n_people, self.n_events)
        self.sample = sample_of(self.whole, is_drawn)
        share = len(self.sample.item) / self.n_events
        self.limits = Limits.of(self.sample, share)
        self.windows = windows = _windows(self.sample, share, clock, slates, is_drawn)
        spans = [*zip(windows.moments, windows.ends, strict=True)]
        if windows.slates_from < np.inf:
            spans.append((windows.slates_from, slates.rows.time[-1]))
        if spans:
            shown = slates.rows.person[slates.rows.time >= windows.slates_from]
            is_sampled = is_drawn | np.concatenate(self.whole.map(_acting, spans))
            is_sampled[shown[(shown >= 0) & (shown < history.n_people)]] = True
            self.sample = sample_of(self.whole, is_sampled)
        self._is_left = executor.share(~is_sampled)

    def past(self, kept: History, moment: float) -> Parts:
        """Return the state of some `kept` events of the sample, and of all the other people's before a moment."""
        rest = [] if self.windows is None else [(shard, self._is_left, moment) for shard, *_ in self.whole.cuts]
        return Parts(self.executor, [(self.executor.share(Shard(0, kept)), None, np.inf), *rest])


def drawn_people(n_people: int, n_events: int) -> Array:
    """The draw is the same for every seed, so that forgetting a user keeps to much the same sample."""
    return generator(0).random(n_people) < SAMPLE_EVENTS / n_events


def sample_of(parts: Parts, is_sampled: Array) -> History:
    """Gather the events of some people. The others stay in the history, with none."""
    return History.joined([shard.history for shard in parts.map(Shard.only, is_sampled)])


def _windows(sample: History, share: float, clock: Clock, slates: Slates, is_drawn: Array) -> Windows:
    times, none = np.sort(sample.time), np.zeros(0)
    cuts = moments(sample.time[sample.opens & sample.is_goal], _MOMENTS, LATEST_SHARE) if clock.own_period else none
    ends = np.append(times, np.inf).take(
        np.searchsorted(times, cuts, "right") + int(share * _REPLAYED_EVENTS), mode="clip"
    )
    slates_from = np.inf
    if clock.period and len(slates.rows.time):
        slates_from = times[
            max(np.searchsorted(times, slates.rows.time[-1]) - int(share * _EVENTS_BESIDE_SLATES) - 1, 0)
        ]
    return Windows(cuts, ends, float(slates_from), is_drawn)


def _acting(shard: Shard, spans: list[tuple[float, float]]) -> Array:
    times = shard.history.time
    is_within = np.logical_or.reduce([(times >= first) & (times <= last) for first, last in spans])
    return np.diff(starts_of(is_within)[shard.history.starts]) > 0
