"""The numbers that describe a pair to the ranker."""

import numpy as np

from thali.links.queries._paths import ADAMIC_ADAR, ALLOCATION, COMMON, LONG, LONG_IN, LONG_OUT, TURNS, WAY
from thali.links.queries.paths import path_sums
from thali.links.queries.recency import recency_columns
from thali.links.record.evidence import Evidence
from thali.links.record.graph import IN, OUT, Graph
from thali.numerics.arrays import Array


def pair_columns(evidence: Evidence, graph: Graph, origins: Array, ends: Array, way: int | Array) -> Array:
    """Describe pairs that come grouped by origin, where the link would go out of the origin or come in.

    The result does not depend on which end is the origin.
    """
    if graph.symmetric:  # the end with fewer neighbours stands as the source
        own, other = graph.degrees(origins), graph.degrees(ends)
        backwards = (other < own) | ((other == own) & (ends < origins))
    else:
        backwards = np.broadcast_to(way == IN, len(origins))
    sources, targets = np.where(backwards, ends, origins), np.where(backwards, origins, ends)
    columns = _path_columns(graph, path_sums(graph, origins, ends).T, sources, targets, backwards)
    if evidence.traits is not None:
        columns += [*evidence.traits.scores(sources, targets).T]
    if evidence.pairs is not None:
        values, listed = evidence.pairs.lookup(sources, targets)
        columns += [*values.T, listed]
    if evidence.factors is not None:
        columns += [
            evidence.communities.affinity(sources, targets).sum(axis=1),
            *evidence.factors.scores(sources, targets).T,
        ]
    if evidence.timeline is not None:
        columns += recency_columns(evidence.timeline, graph, origins, ends, backwards)
    return np.stack(columns, axis=1, dtype=np.float32)


def _path_columns(graph: Graph, sums: Array, sources: Array, targets: Array, backwards: Array) -> list[Array]:
    def oriented(forwards: list[int], reverse: list[int]) -> list[Array]:
        return [np.where(backwards, sums[back], sums[forth]) for forth, back in zip(forwards, reverse, strict=True)]

    own, other = graph.degrees(sources).astype(np.float32), graph.degrees(targets).astype(np.float32)
    columns = [own, other, *sums[LONG : LONG + 4], sums[LONG] / np.maximum(own * other, 1)]
    if not graph.bipartite:
        common = sums[COMMON]
        columns += [common, sums[ADAMIC_ADAR], sums[ALLOCATION], common > 0]
        columns += [common / (own + other - common + 1), common / (np.minimum(own, other) + 1)]
    if not graph.directed:
        return columns + oriented([LONG + lane for lane in (4, 5, 6, 7)], [LONG + lane for lane in (5, 4, 7, 6)])

    # Seen from its other end, a path takes its steps in reverse order and each the opposite way.
    columns += oriented([TURNS + turn for turn in range(4)], [TURNS + turn for turn in (3, 1, 2, 0)])
    steps = [(a, b, c) for a in (0, 1) for b in (0, 1) for c in (0, 1)]
    place = {(a, b, c): (LONG_OUT, LONG_IN)[c] + 4 + 2 * a + b for a, b, c in steps}
    columns += oriented([place[a, b, c] for a, b, c in steps], [place[1 - c, 1 - b, 1 - a] for a, b, c in steps])
    columns += [graph.degrees(nodes, way) for nodes in (sources, targets) for way in (OUT, IN)]
    return [*columns, sums[WAY].astype(np.uint8) & np.where(backwards, OUT, IN) > 0]
