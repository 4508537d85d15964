"""What a dated graph adds: how active a pair's ends are, and how fresh the paths between them."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar, Self

import numpy as np

from thali.engine.candidates import Wanted
from thali.links.features._recent_paths import weigh_recent_paths
from thali.links.features.base import LinkFamily, NodePairs, Partners, best_of_all
from thali.links.record.change import GraphChange
from thali.links.record.graph import falling_order
from thali.links.record.timeline import COUNT, FIRST, HALF_LIVES, LAST, Timeline
from thali.numerics.arrays import Array
from thali.numerics.simd import LANES

# Each lane weighs a link by count ** 0.5 or 1, over (1 + age / span) ** 2. The age is that of its FIRST or LAST
# contact, the span is in periods, and one or both of a path's two steps are weighed so.
_BOTH, _NEAR, _FAR = [0, 1], [0], [1]
_LANES = {
    "paths used lately": (LAST, 2, _BOTH, False),
    "paths used just now": (LAST, 1 / 3, _BOTH, False),
    "paths used often": (LAST, 8, _BOTH, True),
    "new paths": (FIRST, 2, _BOTH, False),
    "paths with a busy first step": (LAST, 1 / 2, _NEAR, True),
    "paths with a busy second step": (LAST, 1 / 2, _FAR, True),
    "paths with a new first step": (FIRST, 1 / 2, _NEAR, False),
    "paths with a new second step": (FIRST, 1 / 2, _FAR, False),
}
_OF_NODE = (
    *(f"{count}, half-life {life:.2g}" for count in ("sent", "received", "new links") for life in HALF_LIVES),
    "first contact",
    "last contact",
    "contacts",
)
_SEEN_BACKWARDS = np.array([0, 1, 2, 3, 5, 4, 7, 6])
_FAINT = 0.02  # of a contact. Less is no activity, which keeps the ranker's log scale on the range that matters
_ACTIVE = 100  # nodes that are candidates for everyone


@dataclass(frozen=True, eq=False)
class LinkRecency(LinkFamily):
    timeline: Timeline
    directed: bool

    name: ClassVar[str] = "recency"

    @property
    def columns(self) -> tuple[str, ...]:
        ends = (f"{end}'s {column}" for end in ("source", "target") for column in _OF_NODE)
        reply = ("freshness of the reverse link", "contacts of the reverse link") if self.directed else ()
        return (*_LANES, *ends, *reply)

    def values(self, candidates: Partners) -> Array:
        timeline, graph, pairs = self.timeline, candidates.requests.graph, NodePairs.of(candidates)
        origins, ends = candidates.repeated(candidates.requests.nodes), candidates.items
        sums = np.empty((len(origins), LANES), np.float32)
        weigh_recent_paths(graph.adjacency, timeline.links, _fading(), origins, ends, sums)
        parts = [np.where(pairs.backwards[:, None], sums[:, _SEEN_BACKWARDS], sums)]
        for nodes in pairs.sources, pairs.targets:
            activity = timeline.activity.reshape(graph.n_nodes, -1).take(nodes, axis=0)
            parts += [activity * (activity >= _FAINT), timeline.nodes.take(nodes, axis=0)]
        if self.directed:  # a contact the other way may be about to get its reply
            spans = timeline.links.take(graph.entries(origins, ends), axis=0, mode="clip")
            is_linked = graph.ways(origins, ends) > 0
            parts += [is_linked / (spans[:, LAST] + HALF_LIVES[0]), is_linked * spans[:, COUNT]]
        return np.column_stack(parts)

    def retrieve(self, candidates: Partners, wanted: Wanted) -> Partners:
        return candidates.adding(best_of_all(self._by_activity, np.full(len(candidates.requests), _ACTIVE), wanted))

    def updated(self, change: GraphChange) -> Self:
        return type(self)(self.timeline.updated(change), self.directed)

    def without(self, change: GraphChange) -> Self:
        return type(self)(self.timeline.without(change), self.directed)

    @cached_property
    def _by_activity(self) -> Array:
        return falling_order(self.timeline.recent_activity())


@cache
def _fading() -> Array:
    fading = np.zeros((2, 3, LANES), np.float32)
    for lane, (age, span, steps, by_count) in enumerate(_LANES.values()):
        fading[steps, age, lane], fading[steps, COUNT, lane] = 1 / span, by_count
    return fading
