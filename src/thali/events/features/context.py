"""Who is asking, from where and when: how much more an item is taken in the request's groups than by everyone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family, Reason
from thali.events.features.groupings import Grouping, groups_of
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
    def empty(cls, groupings: tuple[Grouping, ...], by_user: Array, log: EventLog) -> Self:
        counts = FadingCounts.empty([[_HALF_LIFE * log.clock.ticks_in_period or np.inf]], -1)
        return cls(groupings, tuple(log.coding.context), by_user, counts, counts)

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

    def log_lifts(self, candidates: Candidates[Requests]) -> Array:
        """Combine the lifts without the ranker. Groupings overlap, so the weaker ones count for less."""
        gains = (self._groups(candidates.requests) >= 0) * np.array([grouping.gain for grouping in self.groupings])
        weights = gains / np.maximum(np.linalg.norm(gains, axis=1, keepdims=True), 1e-20)
        return single((self.values(candidates)[:, ::2] * candidates.repeated(weights)).sum(axis=1))

    def retrieve(self, candidates: Candidates[Requests], wanted: Wanted) -> Candidates[Requests]:
        """Add the favourites of each request's most telling group."""
        groups = self._groups(candidates.requests)
        first = (groups >= 0).argmax(axis=1)
        own = groups[np.arange(len(groups)), first]
        cells, seats = np.unique(np.where(own >= 0, first * _GROUPS + own + 1, -1), return_inverse=True)
        found = Rows.stacked([Rows.one(self._favourites(cell)) for cell in cells.tolist()]).take(seats)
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

    def _favourites(self, cell: int) -> Array:
        if cell not in self._known_favourites:
            keys = self.counts.table.keys_between(cell << 32, cell + 1 << 32)
            order = np.argsort(-self.counts.at(keys)[:, 0, 0], kind="stable")
            self._known_favourites[cell] = keys[order[: 10 * _FOUND]].astype(np.int32)
        return self._known_favourites[cell]

    @cached_property
    def _known_favourites(self) -> dict[int, Array]:
        return {}


def latest_firsts(batch: Batch) -> Array:
    rows = np.flatnonzero(batch.is_first)
    return rows if len(rows) <= WINDOW else rows[np.sort(np.argpartition(-batch.tick[rows], WINDOW)[:WINDOW])]
