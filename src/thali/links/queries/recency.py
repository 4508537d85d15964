"""What a dated graph adds to a pair's evidence: how active its ends are, and how fresh the paths between them."""

from functools import cache

import numpy as np

from thali.links.queries._recent_paths import weigh_recent_paths
from thali.links.record.graph import Graph
from thali.links.record.timeline import COUNT, FIRST, HALF_LIVES, LAST, Timeline
from thali.numerics.arrays import Array
from thali.numerics.simd import LANES

# Each lane weighs a link by count ** 0.5 or 1, over (1 + age / span) ** 2. The age is that of its FIRST or LAST
# contact, the span is in periods, and one or both of a path's two steps are weighed so.
_BOTH, _NEAR, _FAR = [0, 1], [0], [1]
_LANES = [
    (LAST, 2, _BOTH, False),
    (LAST, 1 / 3, _BOTH, False),
    (LAST, 8, _BOTH, True),
    (FIRST, 2, _BOTH, False),
    (LAST, 1 / 2, _NEAR, True),
    (LAST, 1 / 2, _FAR, True),
    (FIRST, 1 / 2, _NEAR, False),
    (FIRST, 1 / 2, _FAR, False),
]
_SEEN_BACKWARDS = np.array([0, 1, 2, 3, 5, 4, 7, 6])
_FAINT = 0.02  # of a contact. Less is no activity, which keeps the ranker's log scale on the range that matters


def recency_columns(timeline: Timeline, graph: Graph, origins: Array, ends: Array, backwards: Array) -> list[Array]:
    """Describe pairs that come grouped by origin. The origin is the link's source unless the pair is `backwards`."""
    sums = np.empty((len(origins), LANES), np.float32)
    origins, ends = np.array(origins, np.int32), np.array(ends, np.int32)
    weigh_recent_paths(graph.adjacency, timeline.links, _fading(), origins, ends, sums)
    columns = [*np.where(backwards, sums.T[_SEEN_BACKWARDS], sums.T)]
    for nodes in np.where(backwards, (ends, origins), (origins, ends)):
        activity = timeline.activity[nodes].reshape(len(nodes), 3 * len(HALF_LIVES))
        columns += [*np.where(activity < _FAINT, 0, activity).T, *timeline.nodes[nodes].T]
    if graph.directed:  # a contact the other way may be about to get its reply
        spans = timeline.links.take(graph.entries(origins, ends), axis=0, mode="clip")
        is_linked = graph.ways(origins, ends) > 0
        columns += [is_linked / (spans[:, LAST] + HALF_LIVES[0]), is_linked * spans[:, COUNT]]
    return columns


@cache
def _fading() -> Array:
    fading = np.zeros((2, 3, LANES), np.float32)
    for lane, (age, span, steps, by_count) in enumerate(_LANES):
        fading[steps, age, lane], fading[steps, COUNT, lane] = 1 / span, by_count
    return fading
