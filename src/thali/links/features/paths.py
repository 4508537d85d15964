"""Paths of two and three steps between a pair, under several weightings. They are the main candidate source too."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import ClassVar

import numpy as np

from thali.engine.candidates import Wanted
from thali.links.features._paths import (
    ADAMIC_ADAR,
    ALLOCATION,
    COMMON,
    HUB,
    LONG,
    LONG_IN,
    LONG_OUT,
    TURNS,
    WAY,
    WIDTH,
    Weighting,
    weigh_paths,
)
from thali.links.features._walks import Origins, find_reached
from thali.links.features.base import LinkFamily, NodePairs, Partners, offering
from thali.links.record.graph import IN, OUT, Graph, GraphKind
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows

# Sizes that keep one kernel call short, even on a dense graph.
NODES_IN_BLOCK, PAIRS_IN_BLOCK = 64, 2048

# Each lane divides a three-step path by these powers of its two inner nodes' degrees.
L3_LANE = 1
_EVEN: list[tuple[float, float]] = [(0, 0), (0.5, 0.5), (1, 1), (0.75, 0.75)]
_UNEVEN: list[tuple[float, float]] = [(0, 1), (1, 0), (0.5, 1), (1, 0.5)]
# A directed graph gives its last four lanes to the ways of the first two steps.
_TURNS = [(OUT, OUT), (OUT, IN), (IN, OUT), (IN, IN)]
_REACH = 100  # candidates from each length of path


@dataclass(frozen=True, eq=False)
class Paths(LinkFamily):
    """Paths are walked at query time, so new links count as soon as the graph has them."""

    kind: GraphKind

    name: ClassVar[str] = "paths"

    @property
    def columns(self) -> tuple[str, ...]:
        shared = () if self.kind == "bipartite" else ("any common neighbour", "Jaccard", "overlap")
        reverse = ("reverse link",) if self.kind == "directed" else ()
        return (*_sums(self.kind), "3 steps over degrees", *shared, *reverse)

    def values(self, candidates: Partners) -> Array:
        graph, ends = candidates.requests.graph, candidates.items
        origins, backwards = candidates.repeated(candidates.requests.nodes), NodePairs.of(candidates).backwards
        sums = path_sums(graph, origins, ends).T
        columns = [
            sums[forth] if forth == back else np.where(backwards, sums[back], sums[forth])
            for forth, back in _sums(self.kind).values()
        ]
        own, other = (graph.degrees(nodes).astype(np.float32) for nodes in (origins, ends))
        columns.append(sums[LONG] / np.maximum(own * other, 1))
        if self.kind != "bipartite":
            common = sums[COMMON]
            columns += [common > 0, common / (own + other - common + 1), common / (np.minimum(own, other) + 1)]
        if self.kind == "directed":
            columns.append(sums[WAY].astype(np.uint8) & np.where(backwards, OUT, IN) > 0)
        return np.stack(columns, axis=1, dtype=np.float32)

    def retrieve(self, candidates: Partners, wanted: Wanted) -> Partners:
        assert wanted.allowed is not None and wanted.barred is not None
        graph, nodes = candidates.requests.graph, candidates.requests.nodes
        # A neighbour is eligible if it is linked only the other way, or in another relation.
        candidates = offering(candidates, wanted, graph.neighbours.take(nodes))
        found = np.full((len(nodes), 2, max(_REACH, wanted.depth)), -1, np.int32)
        find_reached(
            graph.adjacency, Origins(nodes, wanted.allowed, wanted.barred.starts, wanted.barred.indices), found
        )
        listed = found >= 0
        scores = np.broadcast_to(1 / np.arange(1, found.shape[2] + 1, dtype=np.float32), found.shape)
        return candidates.adding(Rows(starts_of(listed.sum(axis=(1, 2))), found[listed], scores[listed]))


@cache
def _sums(kind: GraphKind) -> dict[str, tuple[int, int]]:
    """Name some columns of `path_sums`: the one to read when walking from the source, and when from the target.

    Seen from its other end, a path takes its steps in reverse order and each the opposite way.
    """
    powers = _EVEN + ([] if kind == "directed" else _UNEVEN)
    sums = {
        f"3 steps, powers {near:g} and {far:g}": (LONG + lane, LONG + powers.index((far, near)))
        for lane, (near, far) in enumerate(powers)
    }
    if kind != "bipartite":
        shared = {"common neighbours": COMMON, "Adamic-Adar": ADAMIC_ADAR, "resource allocation": ALLOCATION}
        sums |= {name: (column, column) for name, column in shared.items()}
    if kind == "directed":
        for steps in (*product((0, 1), repeat=2), *product((0, 1), repeat=3)):
            reverse = tuple(1 - step for step in reversed(steps))
            sums["-".join(("out", "in")[step] for step in steps)] = _directed_column(steps), _directed_column(reverse)
    return sums


def _directed_column(steps: tuple[int, ...]) -> int:
    """Return the column of the paths whose steps go out (0) or in (1) like these."""
    first = TURNS if len(steps) == 2 else (LONG_OUT, LONG_IN)[steps[2]] + len(_EVEN)
    return first + 2 * steps[0] + steps[1]


def path_sums(graph: Graph, origins: Array, ends: Array) -> Array:
    """Return a row for each pair, with the columns that `_paths` names. Pairs should come grouped by origin."""
    sums = np.zeros((len(origins), WIDTH), np.float32)
    origins, ends = np.array(origins, np.int32), np.array(ends, np.int32)
    weigh_paths(graph.adjacency, _weighting(graph.directed), graph.directed, origins, ends, sums)
    return sums


def walking_order(graph: Graph, sources: Array, targets: Array) -> tuple[Array, Array]:
    """Return the order that groups pairs by their end with fewer neighbours, and where that end is the target."""
    backwards = graph.degrees(targets) < graph.degrees(sources)
    order = np.argsort(np.where(backwards, targets, sources), kind="stable")
    return order, backwards[order]


@cache
def _weighting(directed: bool) -> Weighting:
    powers = np.array(_EVEN + ([(0.5, 0.5)] * 4 if directed else _UNEVEN))
    degrees = np.maximum(np.arange(HUB + 1), 1)[:, None]
    turns = np.ones((4, 4, len(powers)), np.float32)
    if directed:
        ways = np.arange(4)
        for lane, (first, second) in enumerate(_TURNS, len(_EVEN)):
            turns[:, :, lane] = np.outer(ways & first > 0, ways & second > 0)
    near, far = ((degrees ** -powers[:, end]).astype(np.float32) for end in (0, 1))
    return Weighting(near, far, turns)
