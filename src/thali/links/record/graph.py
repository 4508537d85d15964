"""A graph on integer nodes, as every link model and baseline sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from thali.numerics.arrays import Array, expect, starts_of
from thali.numerics.keys import pack, run_starts
from thali.numerics.rows import Rows

# The ways in which a link joins a node to a neighbour. A link without direction goes both ways.
OUT, IN, BOTH = 1, 2, 3
# A known cell's code is its way, plus NON_LINK if it is one, plus RELATION times its relation.
NON_LINK, RELATION = 4, 8

GraphKind: TypeAlias = Literal["undirected", "directed", "bipartite"]


class Adjacency(NamedTuple):
    """A graph's neighbours, in the form that kernels take."""

    starts: Array
    nodes: Array
    ways: Array


@dataclass(frozen=True, eq=False)
class Graph:
    """Each node's neighbours in ascending order, whichever way the links go, with the ways as values.

    A bipartite graph numbers its `n_sources` sources first, and its links go out from them to the other nodes.
    """

    neighbours: Rows
    directed: bool
    n_sources: int | None

    @classmethod
    def of(
        cls, sources: Array, targets: Array, n_nodes: int, *, directed: bool = False, n_sources: int | None = None
    ) -> Self:
        """Build a graph from links, none of them a loop. Repeats are merged."""
        directed = directed and n_sources is None
        two_way = not directed and n_sources is None
        keys = np.empty(2 * len(sources), np.int64)  # node, neighbour and whether the link comes in
        for half, ends, way in zip(np.split(keys, 2), ((sources, targets), (targets, sources)), (OUT, IN), strict=True):
            half[:] = ends[0]
            half <<= 32
            half |= ends[1]
            half <<= 1
            half |= way == IN
        keys.sort()
        ways = np.full(len(keys), BOTH, np.uint8) if two_way else (keys.astype(np.uint8) & 1) + np.uint8(OUT)
        keys >>= 1
        if not (first := run_starts(keys)).all():
            keys, ways = keys[first], np.bitwise_or.reduceat(ways, np.flatnonzero(first))
        return cls(Rows.from_keys(keys, n_nodes, ways), directed, n_sources)

    def with_only(self, sources: Array, targets: Array) -> Self:
        """Return a graph of this kind, on these nodes, with other links."""
        return self.of(sources, targets, self.n_nodes, directed=self.directed, n_sources=self.n_sources)

    @property
    def n_nodes(self) -> int:
        return len(self.neighbours)

    @property
    def bipartite(self) -> bool:
        return self.n_sources is not None

    @property
    def symmetric(self) -> bool:
        """Whether a pair is the same pair when its ends are swapped."""
        return not self.directed and not self.bipartite

    @property
    def kind(self) -> GraphKind:
        return "directed" if self.directed else "bipartite" if self.bipartite else "undirected"

    @property
    def adjacency(self) -> Adjacency:
        return Adjacency(self.neighbours.starts, self.neighbours.indices, self.neighbours.data)

    @property
    def n_links(self) -> int:
        return int(np.count_nonzero(self.adjacency.ways & OUT)) if self.directed else len(self.neighbours.indices) // 2

    @property
    def n_pairs(self) -> int:
        """How many links there could be."""
        if self.n_sources is not None:
            return self.n_sources * (self.n_nodes - self.n_sources)
        return self.n_nodes * (self.n_nodes - 1) // (1 if self.directed else 2)

    def degrees(self, nodes: Array, way: int = BOTH) -> Array:
        """Return how many neighbours these nodes have. In a directed graph, `way` picks the links that count."""
        if self.directed and way != BOTH:
            return self._directed_degrees[way][nodes]
        return self.neighbours.starts[1:][nodes] - self.neighbours.starts[:-1][nodes]

    @cached_property
    def _directed_degrees(self) -> dict[int, Array]:
        return {way: np.diff(starts_of(self.adjacency.ways & way > 0)[self.neighbours.starts]) for way in (OUT, IN)}

    @cached_property
    def order_keys(self) -> Array:
        """Each node's degree and number, packed."""
        return pack(self.neighbours.sizes, np.arange(self.n_nodes))

    @cached_property
    def by_degree(self) -> Array:
        return falling_order(self.neighbours.sizes)

    def partners(self, way: int, allowed: Array | None = None) -> Array:
        """Return the mask of the (allowed) nodes that a link can lead to (OUT) or come from (IN)."""
        mask = np.ones(self.n_nodes, bool) if allowed is None else allowed.copy()
        if self.n_sources is not None:
            mask[slice(self.n_sources) if way == OUT else slice(self.n_sources, None)] = False
        return mask

    def entries(self, nodes: Array, others: Array) -> Array:
        """Return where each of `others` stands among its node's neighbours, or would stand if it were one."""
        starts, neighbours, _ = self.adjacency
        found, end = starts[nodes], starts[nodes + 1]
        for power in reversed(range(int((end - found).max(initial=0)).bit_length())):  # all rows bisect at once
            probe = found + (1 << power)
            found = np.where((probe <= end) & (neighbours.take(probe - 1, mode="clip") < others), probe, found)
        return found

    def ways(self, nodes: Array, others: Array) -> Array:
        """Return the way in which each node is linked to the other of its pair, or 0."""
        (starts, neighbours, ways), at = self.adjacency, self.entries(nodes, others)
        return ways.take(at, mode="clip") * ((at < starts[nodes + 1]) & (neighbours.take(at, mode="clip") == others))

    def has_links(self, sources: Array, targets: Array) -> Array:
        """Return whether each source links to its target."""
        return self.ways(sources, targets) & OUT > 0

    def one_way(self, way: int) -> Rows:
        """Return the neighbours that each node links to (OUT) or is linked from (IN)."""
        rows = Rows(self.neighbours.starts, self.neighbours.indices)
        return rows if self.symmetric else rows.where(self.adjacency.ways & way > 0)

    def links(self) -> tuple[Array, Array]:
        """Return the source and target of each link, sorted. Without direction, the source is the lower node."""
        sources, targets = self.neighbours.owners(), self.neighbours.indices
        keep = sources < targets if self.symmetric else self.adjacency.ways & OUT > 0
        return sources[keep], targets[keep]

    def non_links(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw distinct unlinked pairs uniformly: `count` of them, or all if there are fewer.

        Pairs are numbered and the numbers of links are skipped, so a dense graph costs no more than a sparse one.
        """
        nodes = np.arange(self.n_nodes if self.n_sources is None else self.n_sources)
        lowest = nodes + 1 if self.symmetric else np.full(len(nodes), self.n_sources or 0)
        starts = starts_of(self.n_nodes - lowest)
        sources, targets = self.links()
        taken = starts[sources] + targets - lowest[sources]
        if self.directed:
            taken = np.sort(np.concatenate([taken, starts[:-1] + nodes]))
        free = int(starts[-1]) - len(taken)
        drawn = rng.choice(free, min(count, free), replace=False)
        drawn += np.searchsorted(taken - np.arange(len(taken)), drawn, side="right")
        sources = np.searchsorted(starts, drawn, side="right") - 1
        return sources.astype(np.int32), (drawn - starts[sources] + lowest[sources]).astype(np.int32)

    def check(self) -> None:
        self.neighbours.check("the graph", None, self.n_nodes, np.uint8)
        ways = self.adjacency.ways
        expect(len(ways) and ways.min() >= OUT and ways.max() <= BOTH, "the links' directions")
        expect(self.n_sources is None or (0 < self.n_sources < self.n_nodes and not self.directed), "the two sides")


def falling_order(merits: Array) -> Array:
    """Return the nodes by falling merit, which is not negative. Sorting keys is far quicker than a stable argsort."""
    return np.sort(pack(2**31 - 1 - merits.astype(np.float32).view(np.int32), np.arange(len(merits)))).astype(np.int32)
