"""Who is asking, from where and when: how much more an item is taken in the request's groups than by everyone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from thali.data.items import SideTable
from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family, Reason
from thali.events.features.groupings import Grouping, groups_of, groups_of_users
from thali.events.features.requests import Requests
from thali.events.log.log import Batch, EventLog
from thali.features.fading import FadingCounts
from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.keys import pack
from thali.numerics.rows import Rows

WINDOW = 400_000  # a fit counts this many of the latest first events
_HALF_LIFE = 6  # periods
_FOUND = 30
_GROUPS = 1 << 15  # in one grouping
_TELLING_LIFT = 1.15
_OWN_WEIGHT, _MOST_OWN, _FADED = 16.0, 0.9, 10.0


class Profile(NamedTuple):
    favourites: Array
    distance: float  # the share of a group's events that differ from everyone's, beyond chance


@dataclass(frozen=True, eq=False)
class Context(Family[Requests]):
    """A person counts once for an item, so one large customer cannot speak for a group."""

    name: ClassVar[str] = "context"

    groupings: tuple[Grouping, ...]
    visit_columns: tuple[str, ...]
    by_user: Array  # int16, people x groupings, from the user table
    counts: FadingCounts  # by cell and item. A grouping has a cell for each group, and before those one for them all
    sizes: FadingCounts  # by cell

    @classmethod
    def empty(cls, groupings: tuple[Grouping, ...], log: EventLog, table: SideTable | None) -> Self | None:
        if not groupings:
            return None
        counts = FadingCounts.empty([[_HALF_LIFE * log.clock.ticks_in_period or np.inf]], -1)
        return cls(groupings, tuple(log.coding.context), groups_of_users(groupings, log, table), counts, counts)

    @classmethod
    def summed(cls, parts: Sequence[Self]) -> Self:
        counts, sizes = (FadingCounts.summed([getattr(part, name) for part in parts]) for name in ("counts", "sizes"))
        return replace(parts[0], counts=counts, sizes=sizes)

    def updated(self, change: Batch) -> Self:
        rows = latest_firsts(change)
        context = dict(zip(self.visit_columns, change.context[rows].T, strict=True))
        times = change.time[rows] if len(change.time) else change.time
        groups = groups_of(self.groupings, self.by_user, change.person[rows], context, times)
        events, at = np.nonzero(groups >= 0)
        cells = np.append(at * _GROUPS + groups[events, at] + 1, at * _GROUPS)
        rows = np.tile(rows[events], 2)
        added = change.tick[rows], np.ones((len(rows), 1), np.float32), change.clock.tick
        counts = self.counts.added(pack(cells, change.item[rows]), *added)
        return replace(self, counts=counts, sizes=self.sizes.added(cells, *added))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(f"{each.source} {each.label}, {what}" for each in self.groupings for what in ("lift", "count"))

    def values(self, candidates: Candidates[Requests]) -> Array:
        """The lift is a logarithm, and 0 where the group is unknown."""
        groups, out = (
            self._groups(candidates.requests),
            np.zeros((len(candidates.items), len(self.groupings), 2), np.float32),
        )
        for at, grouping in enumerate(self.groupings):
            if len(rows := np.flatnonzero(candidates.repeated(groups[:, at] >= 0))):
                items, everyone = candidates.items[rows], np.array([at * _GROUPS])
                cells = np.append(at * _GROUPS + groups[:, at].astype(np.int64) + 1, everyone)
                sizes = self.sizes.at(cells)[:, 0, 0]
                own = self.counts.at(pack(candidates.repeated(cells[:-1])[rows], items))[:, 0, 0]
                share = candidates.repeated(sizes[:-1] / max(sizes[-1], 1e-20))[rows]
                expected = self.counts.at(pack(everyone.repeat(len(rows)), items))[:, 0, 0] * share
                out[rows, at, 0], out[rows, at, 1] = np.log((own + grouping.prior) / (expected + grouping.prior)), own
        return out.reshape(len(out), len(self.columns))

    def mixed_into(self, candidates: Candidates[Requests], trends: Array, lasting: Array, steadiness: float) -> Array:
        """Bend everyone's `trends` to each request's groups, without the ranker. They and `lasting` are shares.

        The more a group differs from everyone, the less everyone's fashions are its own, and the more it goes by its
        `lasting` favourites: if those are still taken at all, and as far as the log's `steadiness` says that any last.
        Groupings overlap, so weaker ones count for less.
        """
        groups = self._groups(candidates.requests)
        cells, seats = np.unique(np.where(groups >= 0, _cells(groups), -1), return_inverse=True)
        distances = np.array([self._profile(cell).distance for cell in cells.tolist()])[seats].reshape(groups.shape)
        weights = distances / np.maximum(np.linalg.norm(distances, axis=1, keepdims=True), 1e-20)
        log_lifts = (self.values(candidates)[:, ::2] * candidates.repeated(weights)).sum(axis=1)
        own = candidates.repeated(np.minimum(_OWN_WEIGHT * distances.max(axis=1), _MOST_OWN))
        favourites = np.minimum(lasting, _FADED * trends) * np.exp(log_lifts)
        return single((1 - own * steadiness) * trends * np.exp(own * log_lifts) + own * steadiness * favourites)

    def retrieve(self, candidates: Candidates[Requests], wanted: Wanted) -> Candidates[Requests]:
        """Add the favourites of each request's most telling group."""
        groups = self._groups(candidates.requests)
        if groups.max(initial=-1) < 0:
            return candidates
        first = (groups >= 0).argmax(axis=1)
        own = groups[np.arange(len(groups)), first]
        cells, seats = np.unique(np.where(own >= 0, first * _GROUPS + own + 1, -1), return_inverse=True)
        found = Rows.stacked([Rows.one(self._profile(cell).favourites) for cell in cells.tolist()]).take(seats)
        found = wanted.eligible(found).head(max(_FOUND, wanted.depth))
        return candidates.adding(Rows(found.starts, found.indices, single(1 / (2 + found.places() / 2))))

    def reasons(self, candidate: Candidates[Requests], row: Array) -> Iterator[Reason]:
        (groups,), log = self._groups(candidate.requests), candidate.requests.log
        for grouping, group, lift in zip(self.groupings, groups.tolist(), row[::2].tolist(), strict=True):
            if lift > np.log(_TELLING_LIFT):
                yield Reason(grouping.phrase(group, log), -1, lift)

    def check(self, n_items: int) -> None:
        for grouping in self.groupings:
            grouping.check()
        expect_array(self.by_user, "groups of users", np.int16, (None, len(self.groupings)))
        for counts in (self.counts, self.sizes):
            counts.check("groups' counts", (1, 1))
        for run in (self.counts.table.settled, self.counts.table.recent):
            expect((run.keys & 0xFFFFFFFF < n_items).all(), "groups' counts")

    def _groups(self, requests: Requests) -> Array:
        if self.name not in requests.memo:
            context = dict(zip(self.visit_columns, requests.context.T, strict=True))
            groups = groups_of(self.groupings, self.by_user, requests.person, context, requests.now)
            for at, grouping in enumerate(self.groupings):
                if grouping.source == "user" and grouping.label in requests.traits:
                    groups[:, at] = grouping.of_value(requests.traits[grouping.label])
                elif grouping.source in ("hour", "weekday"):
                    groups[~requests.knows_hour, at] = -1
            requests.memo[self.name] = groups
        return requests.memo[self.name]

    def _profile(self, cell: int) -> Profile:
        if cell < 0:
            return Profile(np.zeros(0, np.int32), 0.0)
        if cell not in self._profiles:
            keys, everyone = self.counts.table.keys_between(cell << 32, cell + 1 << 32), cell - cell % _GROUPS
            own, overall = (self.counts.at(each)[:, 0, 0] for each in (keys, keys - (cell - everyone << 32)))
            size, total = np.maximum(self.sizes.at(np.array([cell, everyone]))[:, 0, 0], 1e-20)
            prior = self.groupings[cell // _GROUPS].prior
            excess = overall / total * np.maximum((own + prior) / (overall * size / total + prior) - 1, 0)
            favourites = keys[np.argsort(-own, kind="stable")[: 10 * _FOUND]].astype(np.int32)
            self._profiles[cell] = Profile(favourites, float(excess.sum()))
        return self._profiles[cell]

    @cached_property
    def _profiles(self) -> dict[int, Profile]:
        return {}


def _cells(groups: Array) -> Array:
    return np.arange(groups.shape[1]) * _GROUPS + groups + 1


def latest_firsts(batch: Batch, most: int = WINDOW) -> Array:
    rows = np.flatnonzero(batch.is_first)
    return rows if len(rows) <= most else rows[np.sort(np.argpartition(-batch.tick[rows], most)[:most])]
