"""When a dated graph's nodes and links were active."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from thali.data.containers import Links
from thali.engine.snapshots import as_numbers, decay, has_dates
from thali.errors import counted, warn
from thali.links.record.graph import Graph
from thali.numerics.arrays import Array, expect, expect_array

HALF_LIVES = (1 / 32, 1 / 6, 1, 6)  # in periods
SENT, RECEIVED, NEW_LINKS = range(3)
FIRST, LAST, COUNT = range(3)  # the ages of a first and a last contact, in periods, and the number of contacts
_OLDEST = 1e6
_LONGEST_GAP, _MOST_STRAYS = 10, 10  # so few contacts, after so many periods of silence, have a mistyped time


class ContactLog(NamedTuple):
    """Each time that a link was used. Times are seconds if the data has dates, else its own numbers."""

    sources: Array
    targets: Array
    times: Array
    has_dates: bool

    @classmethod
    def of(cls, links: Links) -> "ContactLog | None":
        if (contacts := links.contacts) is None or not len(contacts.link):
            return None
        ends = np.array([links.source[contacts.link], links.target[contacts.link]])
        sources, targets = np.where(contacts.is_reversed, ends[::-1], ends)
        return cls(sources, targets, as_numbers(contacts.time), has_dates(contacts.time))

    def without_strays(self, period: float, now: float = -np.inf) -> "ContactLog":
        """Bring back a few times that lie far beyond the rest and `now`. They would make all else look ancient."""
        latest = np.sort(np.append(self.times[self.times > now], now))[-_MOST_STRAYS - 1 :]
        latest = latest[np.isfinite(latest)]
        if not len(gaps := np.flatnonzero(np.diff(latest) > _LONGEST_GAP * period)):
            return self
        strays = counted(len(latest) - 1 - int(gaps[0]), "row")
        warn(f"Found {strays} dated far later than all the rest, and gave each the latest ordinary time.")
        return self._replace(times=np.minimum(self.times, latest[gaps[0]]))

    def where(self, keep: Array) -> "ContactLog":
        return ContactLog(self.sources[keep], self.targets[keep], self.times[keep], self.has_dates)


@dataclass(frozen=True, eq=False)
class Timeline:
    """Summaries of the contacts up to `now`, to which later ones can be added. All arrays are float32."""

    now: float
    period: float  # the unit of ages: about how long a tenth of the links lately took to form
    has_dates: bool
    activity: Array  # nodes x (SENT, RECEIVED, NEW_LINKS) x HALF_LIVES: decayed counts
    nodes: Array  # nodes x (FIRST, LAST, COUNT)
    links: Array  # the same for each entry of the graph's neighbours

    @classmethod
    def of(cls, graph: Graph, log: ContactLog, period: float) -> Self:
        """Summarise a log. A link with no contact counts as old as the oldest."""
        activity = np.zeros((graph.n_nodes, 3, len(HALF_LIVES)), np.float32)
        spans = (np.zeros((count, 3), np.float32) for count in (graph.n_nodes, len(graph.neighbours.indices)))
        start = cls(float(log.times.min()), period, log.has_dates, activity, *spans)
        return start.with_contacts(graph, log)

    def with_contacts(self, graph: Graph, log: ContactLog) -> Self:
        """Add contacts along the graph's links, and move the clock to the latest."""
        now = float(log.times.max(initial=self.now))
        elapsed = min((now - self.now) / self.period, _OLDEST)
        ages = np.minimum((now - log.times) / self.period, _OLDEST).astype(np.float32)
        ends, both = np.concatenate([log.sources, log.targets]), np.tile(ages, 2)
        entries = graph.entries(ends, np.concatenate([log.targets, log.sources]))
        nodes, links = _extended(self.nodes, elapsed, ends, both), _extended(self.links, elapsed, entries, both)
        new, once = np.unique(entries[(is_new := self.links[entries, COUNT] == 0)], return_index=True)
        kinds = {SENT: (log.sources, ages), RECEIVED: (log.targets, ages)}
        kinds[NEW_LINKS] = ends[is_new][once], links[new, FIRST]
        activity = self.activity * decay(elapsed / np.array(HALF_LIVES), 1)
        for kind, (owners, own_ages) in kinds.items():
            for place, half_life in enumerate(HALF_LIVES):
                np.add.at(activity[:, kind, place], owners, decay(own_ages, half_life))
        activity[activity < 1e-12] = 0  # or later decay would leave subnormal numbers, which are slow
        return replace(self, now=now, activity=activity, nodes=nodes, links=links)

    def recent_activity(self) -> Array:
        """Return one figure for each node: its contacts, with the latest counting most."""
        return np.einsum("nkh,h->n", self.activity, np.array(HALF_LIVES, np.float32) ** -1)

    def check(self, graph: Graph) -> None:
        expect(np.isfinite(self.now) and 0 < self.period < np.inf, "the graph's clock")
        expect_array(self.activity, "the nodes' activity", np.float32, (graph.n_nodes, 3, len(HALF_LIVES)))
        expect_array(self.nodes, "the nodes' ages", np.float32, (graph.n_nodes, 3), below=2**62)
        expect_array(self.links, "the links' ages", np.float32, (len(graph.neighbours.indices), 3), below=2**62)


def _extended(spans: Array, elapsed: float, rows: Array, ages: Array) -> Array:
    """Let time pass for rows of (FIRST, LAST, COUNT), and add a contact of each age to its row."""
    spans = spans + np.array([elapsed, elapsed, 0], np.float32) if elapsed else spans.copy()
    fresh = rows[spans[rows, COUNT] == 0]
    spans[fresh, FIRST], spans[fresh, LAST] = 0, _OLDEST
    np.maximum.at(spans[:, FIRST], rows, ages)
    np.minimum.at(spans[:, LAST], rows, ages)
    np.add.at(spans[:, COUNT], rows, np.float32(1))
    return spans
