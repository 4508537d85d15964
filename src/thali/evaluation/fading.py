"""A log as a stream, the requests that a replay makes of it, and the baseline that keeps up with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from thali.evaluation.metrics import list_metrics
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import pack, run_starts
from thali.numerics.rows import Rows

_USERS_A_STEP = 12
_FOLLOWING = 0.03  # the weight of a fading count of successors, beside a share of all events
_MOST_FOLLOWERS = 2_000  # the latest successors of an item that are counted
_LASTING = 1e-9  # the weight of an item's share of all time, which breaks ties
_SHORTEST_HALF_LIFE = 12.5  # events


class Step(NamedTuple):
    """The requests made at one moment of a stream."""

    start: int  # how many events are known
    stop: int  # and how many will be after the step
    events: Array  # each asked user's first event on an item that is new to them
    wanted: Rows  # the new items of that event's basket


@dataclass(frozen=True, eq=False)
class Stream:
    """Goal events in order of time. A guest's user is -1."""

    user: Array
    item: Array
    basket: Array  # the number of each event's step in its own log
    time: Array
    n_items: int

    @cached_property
    def is_new(self) -> Array:
        is_new = self.user < 0
        is_new[np.unique(pack(self.user, self.item), return_index=True)[1]] = True
        return is_new

    def steps(self, cuts: Array, most: int, rng: np.random.Generator) -> list[Step]:
        """Ask in up to `most` of the steps between some cuts, spread evenly. Where they are fewer, each asks more."""
        askable = np.flatnonzero(self.is_new & (self.user >= 0))
        bounds = np.searchsorted(askable, cuts)
        usable = np.flatnonzero(np.diff(bounds))
        chosen = usable[np.linspace(0, len(usable) - 1, min(most, len(usable))).round().astype(int)]
        steps = []
        for at in chosen:
            events = askable[bounds[at] : bounds[at + 1]]
            firsts = events[np.unique(self.user[events], return_index=True)[1]]
            firsts = rng.permutation(firsts)[: _USERS_A_STEP * most // len(chosen)]
            wanted = [self.item[events[self.basket[events] == self.basket[first]]] for first in firsts]
            steps.append(Step(int(cuts[at]), int(cuts[at + 1]), firsts, _rows(wanted)))
        return steps

    def cuts(self, start: int, stop: int, size: int) -> Array:
        """Cut some of the events into steps of about `size`. Events with one time stay together."""
        moments = np.append(start + np.flatnonzero(run_starts(self.time[start:stop])), stop)
        return np.unique(moments[np.searchsorted(moments, np.append(np.arange(start, stop, size), stop))])

    def history(self, user: int, stop: int) -> Array:
        return self.item[_before(self._by_user[user + 1], stop)]

    def followers(self, item: int, stop: int) -> Array:
        """Return the latest events before `stop` that came straight after one of the same user on `item`."""
        return _before(self._by_predecessor[item], stop)[-_MOST_FOLLOWERS:]

    @cached_property
    def _by_user(self) -> Rows:
        return Rows.from_pairs(self.user + 1, np.arange(len(self.user)), self.user.max() + 2)

    @cached_property
    def _by_predecessor(self) -> Rows:
        earlier, later = self._by_user.indices[:-1], self._by_user.indices[1:]
        follows = (self.user[earlier] == self.user[later]) & (self.user[later] >= 0)
        return Rows.from_pairs(self.item[earlier[follows]], later[follows], self.n_items)


@dataclass(frozen=True)
class FadingCounts:
    """Each item's fading share of first-time users, plus a fading count of what followed the user's last item."""

    stream: Stream
    half_life: float  # in events

    @classmethod
    def choices(cls, stream: Stream, n_events: int) -> list["FadingCounts"]:
        """Double the half-life until it spans so many events."""
        doublings = np.arange(np.log2(max(n_events / _SHORTEST_HALF_LIFE, 2)) + 1)
        return [cls(stream, half_life) for half_life in _SHORTEST_HALF_LIFE * 2**doublings]

    @classmethod
    def tuned(cls, stream: Stream, steps: list[Step], n: int) -> "FadingCounts":
        """Choose the half-life that is best on some earlier steps."""
        if not steps:
            return cls(stream, len(stream.item))
        wanted = Rows.stacked([step.wanted for step in steps])
        return max(
            cls.choices(stream, steps[0].start),
            key=lambda counts: list_metrics(counts.lists(steps, n), wanted, n)[f"ndcg@{n}"].value,
        )

    def shares(self, stops: list[int]) -> Iterator[Array]:
        """Yield every item's share after each of some ascending numbers of events."""
        stream = self.stream
        fading, lasting = np.zeros((2, stream.n_items))
        for start, stop in pairwise([0, *stops]):
            events = start + np.flatnonzero(stream.is_new[start:stop])
            fading *= self._weights(start, stop)
            np.add.at(fading, stream.item[events], self._weights(events, stop))
            np.add.at(lasting, stream.item[events], _LASTING / len(stream.item))
            yield fading / (fading.sum() or 1) + lasting

    def lists(self, steps: list[Step], n: int) -> Rows:
        """Return the n best items that are new to each asked user."""
        stream, lists = self.stream, []
        for step, shares in zip(steps, self.shares([step.start for step in steps]), strict=True):
            histories = [stream.history(user, step.start) for user in stream.user[step.events]]
            depth = min(n + max(map(len, histories)), len(shares))
            popular = np.argpartition(-shares, depth - 1)[:depth]
            for history in histories:
                followers = stream.followers(history[-1], step.start) if len(history) else history
                items, places = np.unique(np.append(stream.item[followers], popular), return_inverse=True)
                following = np.bincount(places[: len(followers)], self._weights(followers, step.start), len(items))
                scores = np.where(np.isin(items, history), 0, shares[items] + _FOLLOWING * following)
                best = np.argsort(-scores, kind="stable")[:n]
                lists.append(items[best[scores[best] > 0]])
        return _rows(lists)

    def _weights(self, events: Array | int, stop: int) -> Array:
        return np.exp2(np.maximum((events - stop) / self.half_life, -200))


def _before(events: Array, stop: int) -> Array:
    return events[: np.searchsorted(events, stop)]


def _rows(lists: list[Array]) -> Rows:
    return Rows(starts_of(np.array([len(each) for each in lists])), np.concatenate(lists).astype(np.int32))
