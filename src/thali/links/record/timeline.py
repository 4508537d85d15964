"""When a dated graph's nodes and links were active."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thali.engine.clock import believed
from thali.engine.snapshots import decay
from thali.errors import counted, warn
from thali.links.record.change import GraphChange
from thali.links.record.contacts import ContactLog
from thali.links.record.graph import Graph
from thali.numerics.arrays import Array, expect, expect_array

HALF_LIVES = (1 / 32, 1 / 6, 1, 6)  # in periods
SENT, RECEIVED, NEW_LINKS = range(3)
FIRST, LAST, COUNT = range(3)  # the ages of a first and a last contact, in periods, and the number of contacts
_OLDEST = 1e6
_SILENCE = 0.25  # periods. The clock crosses a longer one only if several nodes bear it out, and counts it as this long


@dataclass(frozen=True, eq=False)
class Timeline:
    """A graph's contacts, and float32 summaries of them as of `now`. One that is dated later counted as now."""

    contacts: ContactLog
    now: float
    period: float  # the unit of ages: about how long a tenth of the links lately took to form
    activity: Array  # nodes x (SENT, RECEIVED, NEW_LINKS) x HALF_LIVES: decayed counts
    nodes: Array  # nodes x (FIRST, LAST, COUNT)
    links: Array  # the same for each entry of the graph's neighbours

    @classmethod
    def of(cls, graph: Graph, log: ContactLog, period: float) -> Self:
        """Summarise a log. A link with no contact counts as old as the oldest."""
        activity = np.zeros((graph.n_nodes, 3, len(HALF_LIVES)), np.float32)
        spans = (np.zeros((count, 3), np.float32) for count in (graph.n_nodes, len(graph.neighbours.indices)))
        if not len(log.times):
            return cls(log, 0.0, period, activity, *spans)
        return cls(log, float(log.times.min()), period, activity, *spans)._counting(graph, log, clock(log, period))

    def updated(self, change: GraphChange) -> Self:
        assert change.contacts is not None
        numbering, log, gap = change.numbering, change.contacts, _SILENCE * self.period
        held, first = numbering.contacts(self.contacts), log.times.min(initial=np.inf)
        if first < self.now - gap or not len(held.times):  # late contacts may fill a silence, which changes all ages
            return self.of(change.graph, held.followed_by(log), self.period)
        waiting = held.where(np.flatnonzero(held.times > max(self.now, first - gap)))  # strays that these may bear out
        witnesses = log.followed_by(waiting.where(waiting.times <= first + gap))
        grown = replace(
            self,
            contacts=held.followed_by(log),
            activity=numbering.of_nodes(self.activity),
            nodes=numbering.of_nodes(self.nodes),
            links=np.insert(self.links, change.inserted, 0, axis=0),
        )
        return grown._counting(change.graph, log, believed(witnesses.times, witnesses.sources, self.now, gap))

    def without(self, change: GraphChange) -> Self:
        return self.of(change.graph, change.numbering.contacts(self.contacts), self.period)

    def _counting(self, graph: Graph, log: ContactLog, now: float) -> Self:
        """Move the clock, and add contacts along the graph's links to the summaries."""
        ages = _ages(np.append(np.minimum(log.times, now), [now, self.now]), self.period)
        ages, elapsed = ages[:-2], float(ages[-1])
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
        self.contacts.check(graph.n_nodes)
        expect_array(self.activity, "the nodes' activity", np.float32, (graph.n_nodes, 3, len(HALF_LIVES)))
        expect_array(self.nodes, "the nodes' ages", np.float32, (graph.n_nodes, 3), below=2**62)
        expect_array(self.links, "the links' ages", np.float32, (len(graph.neighbours.indices), 3), below=2**62)


def clock(log: ContactLog, period: float) -> float:
    """Return the latest time that a whole log bears out."""
    return believed(log.times, log.sources, -np.inf, _SILENCE * period)


def note_strays(log: ContactLog, now: float, period: float) -> None:
    if count := int(np.count_nonzero(log.times > now + period)):
        warn(
            f"Found {counted(count, 'row')} dated far later than all the rest, and gave each the latest ordinary time."
        )


def _ages(times: Array, period: float) -> Array:
    """Return how many periods each time lies before the last, with long silences cut short."""
    ordered = np.sort(times)
    excess = np.diff(ordered) - _SILENCE * period
    starts, excess = ordered[:-1][excess > 0], excess[excess > 0]
    skipped = np.append(excess[::-1].cumsum()[::-1], 0)[np.searchsorted(starts, times)]
    return np.clip((ordered[-1] - times - skipped) / period, 0, _OLDEST).astype(np.float32)


def _extended(spans: Array, elapsed: float, rows: Array, ages: Array) -> Array:
    """Let time pass for rows of (FIRST, LAST, COUNT), and add a contact of each age to its row."""
    spans = spans + np.array([elapsed, elapsed, 0], np.float32) if elapsed else spans.copy()
    fresh = rows[spans[rows, COUNT] == 0]
    spans[fresh, FIRST], spans[fresh, LAST] = 0, _OLDEST
    np.maximum.at(spans[:, FIRST], rows, ages)
    np.minimum.at(spans[:, LAST], rows, ages)
    np.add.at(spans[:, COUNT], rows, np.float32(1))
    return spans
