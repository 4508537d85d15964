"""The numbers that describe a pair to the ranker, and the search for the pairs that are worth describing."""

from dataclasses import dataclass

import numpy as np

from thali.links._paths import ADAMIC_ADAR, ALLOCATION, COMMON, LONG, LONG_IN, LONG_OUT, TURNS, WAY, WIDTH
from thali.links.graph import IN, OUT, Graph
from thali.links.neighbourhood._shortlist import Request, find_shortlists
from thali.links.neighbourhood.communities import Communities
from thali.links.neighbourhood.factors import BANDS, Factors
from thali.links.neighbourhood.traits import Traits
from thali.links.pair_table import PairTable
from thali.links.paths import path_sums
from thali.links.scorer import Search
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows

N_LATENT = 1 + len(BANDS)  # the last columns of the evidence, where latent features are used

_REACH = 100  # candidates from each length of path
_LEAST = 200  # popular nodes fill a shortlist up to this
_ALL = 1500  # with no more allowed nodes than this, every one is scored
_MOST_HINTS = 200  # from one source of hints


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is derived from a graph and its side tables, beyond the paths that are walked at query time."""

    communities: Communities
    popular: Array  # all nodes, by falling degree
    factors: Factors | None = None  # None: neither they nor the communities count as evidence
    traits: Traits | None = None
    pairs: PairTable | None = None

    def shortlists(self, graph: Graph, search: Search, always: Array | None = None) -> Rows:
        """Return each node's candidates, `always` among them.

        A value is the place among the candidates found in the same way.
        """
        neighbours = graph.neighbours.take(search.nodes)  # some could be linked the other way, or in another relation
        hints = [neighbours.where(~np.isin(neighbours.keys(), search.barred.keys()))]
        hints += [self.communities.hints(search.nodes)]
        if always is not None:
            hints += [Rows(np.arange(len(search.nodes) + 1) * len(always), np.tile(always, len(search.nodes)))]
        if self.traits is not None:
            hints += [self.traits.hints(search.nodes, search.way)]
        if self.pairs is not None:
            hints += [self.pairs.partners(search.nodes, search.way)]
        hinted = _side_by_side(hints)

        reach, n_allowed = max(_REACH, search.depth), int(np.count_nonzero(search.allowed))
        least = n_allowed if n_allowed <= _ALL else max(_LEAST, search.depth)
        reserves = self._reserves(search.allowed, least + 1 + int(search.barred.sizes.max()))
        barred = search.barred
        request = Request(
            search.nodes, search.allowed, barred.starts, barred.indices, hinted.starts, hinted.indices, reserves
        )
        width = min(max(2 * reach + int(hinted.sizes.max()), least), n_allowed)
        found, places = np.full((2, len(search.nodes), width), -1, np.int32)
        find_shortlists(graph.adjacency, request, reach, least, found, places)
        listed = found >= 0
        return Rows(starts_of(listed.sum(axis=1)), found[listed], places[listed])

    def _reserves(self, allowed: Array, count: int) -> Array:
        """Return at least `count` of the most popular allowed nodes, or all of them."""
        head = self.popular[: 16 * count]
        head = head[allowed[head]]
        return head if len(head) >= count else self.popular[allowed[self.popular]]

    def columns(self, graph: Graph, origins: Array, ends: Array, way: int | Array) -> Array:
        """Describe pairs that come grouped by origin, where the link would go out of the origin or come in.

        The result does not depend on which end is the origin.
        """
        if graph.symmetric:  # the end with fewer neighbours stands as the source
            own, other = graph.degrees(origins), graph.degrees(ends)
            backwards = (other < own) | ((other == own) & (ends < origins))
        else:
            backwards = np.broadcast_to(way == IN, len(origins))
        sources, targets = np.where(backwards, ends, origins), np.where(backwards, origins, ends)
        columns = self._columns(graph, path_sums(graph, origins, ends).T, sources, targets, backwards)
        return np.stack(columns, axis=1, dtype=np.float32)

    def width(self, graph: Graph) -> int:
        """Return the number of columns, without running a kernel."""
        none = np.zeros(0, np.int32)
        return len(self._columns(graph, np.zeros((WIDTH, 0), np.float32), none, none, none > 0))

    def _columns(self, graph: Graph, sums: Array, sources: Array, targets: Array, backwards: Array) -> list[Array]:
        columns = _path_columns(graph, sums, sources, targets, backwards)
        if self.traits is not None:
            columns += [*self.traits.scores(sources, targets).T]
        if self.pairs is not None:
            values, listed = self.pairs.lookup(sources, targets)
            columns += [*values.T, listed]
        if self.factors is not None:
            columns += [
                self.communities.affinity(sources, targets).sum(axis=1),
                *self.factors.scores(sources, targets).T,
            ]
        return columns

    def check(self, graph: Graph) -> None:
        self.communities.check(graph.n_nodes)
        Rows.one(self.popular).check("the popular nodes", 1, graph.n_nodes)
        for part in (self.factors, self.traits, self.pairs):
            if part is not None:
                part.check(graph.n_nodes)


def by_popularity(graph: Graph) -> Array:
    return np.argsort(-graph.neighbours.sizes, kind="stable").astype(np.int32)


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


def _side_by_side(parts: list[Rows]) -> Rows:
    """Join the first hints of each kind for each node."""
    parts = [part.head(_MOST_HINTS) for part in parts]
    order = np.argsort(np.concatenate([part.owners() for part in parts]), kind="stable")
    return Rows(starts_of(sum(part.sizes for part in parts)), np.concatenate([part.indices for part in parts])[order])
