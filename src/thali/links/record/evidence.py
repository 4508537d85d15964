"""What LinkModel derives from a graph and its side tables, beyond the paths that it walks at query time."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from thali.learning._dense import WIDE
from thali.links.record.graph import OUT, Graph
from thali.links.record.pair_table import PairTable
from thali.links.record.timeline import HALF_LIVES, Timeline
from thali.numerics.arrays import Array, expect, expect_array, starts_of
from thali.numerics.keys import find
from thali.numerics.rows import Rows
from thali.numerics.simd import LANES

BANDS = (0, 4, 12)  # where each group of components starts; the ranker weighs each group's score by itself
N_LATENT = 1 + len(BANDS)  # columns of the evidence, last but for those of a timeline
SLOTS = 4  # the most communities that one node belongs to
LEAST_SHARE = 0.05  # of a node's links, for it to belong to a community
LEADERS = 32  # the best linked members of a group, which are candidates for all the others
SIGN_BITS = 6


@dataclass(frozen=True, eq=False)
class Communities:
    """The share of each node's links that each of its few communities accounts for. Community 0 is the largest."""

    labels: Array  # nodes x SLOTS
    shares: Array  # nodes x SLOTS; zero in an unused slot
    volumes: Array  # each community's links, counted from both ends
    leaders: Rows  # each community's members with the most links in it

    def affinity(self, sources: Array, targets: Array) -> Array:
        """Return each pair's expected links for each unit of its degree product, by the source's slot."""
        labels, other_labels, other_shares = self.labels[sources], self.labels[targets], self.shares[targets]
        held = sum((labels == other_labels[:, [slot]]) * other_shares[:, [slot]] for slot in range(SLOTS))
        return self.shares[sources] * held / np.maximum(self.volumes[labels], 1)

    def hints(self, nodes: Array) -> Rows:
        """Return the leaders of the two main communities of each node."""
        leaders = self.leaders.take(self.labels[nodes, :2].ravel())
        return Rows(leaders.starts[::2], leaders.indices)

    def memberships(self) -> Rows:
        nodes, slots = np.nonzero(self.shares)
        sizes = np.bincount(nodes, minlength=len(self.shares))
        return Rows(starts_of(sizes), self.labels[nodes, slots], self.shares[nodes, slots])

    def check(self, n_nodes: int) -> None:
        expect_array(self.volumes, "the communities", np.float32, (None,))
        expect_array(self.labels, "the communities", np.int32, (n_nodes, SLOTS), below=len(self.volumes))
        expect_array(self.shares, "the communities", np.float32, (n_nodes, SLOTS))
        expect(self.shares.min() >= 0, "the communities")
        self.leaders.check("the communities", len(self.volumes), n_nodes)


@dataclass(frozen=True, eq=False)
class PairFactors:
    """A pair's score is `sum(senders[source] * signs * receivers[target])`, strongest component first."""

    senders: Array  # nodes x WIDE
    receivers: Array | None  # None: the same as the senders
    signs: Array

    stored_name: ClassVar[str] = "Factors"

    def scores(self, sources: Array, targets: Array) -> Array:
        """Return each pair's score from each band of components."""
        terms = self.senders[sources]
        terms *= (self.senders if self.receivers is None else self.receivers)[targets]
        terms *= self.signs
        return np.stack([np.einsum("pk->p", band) for band in np.split(terms, BANDS[1:], axis=1)], axis=1)

    def patterns(self, nodes: Array, as_receivers: bool) -> Array:
        """Number the nodes by the signs of their leading components."""
        vectors = self.receivers if as_receivers and self.receivers is not None else self.senders
        return (vectors[nodes, :SIGN_BITS] > 0) @ (1 << np.arange(SIGN_BITS))

    def check(self, n_nodes: int) -> None:
        expect_array(self.senders, "factors", np.float32, (n_nodes, WIDE))
        expect(self.receivers is None or self.receivers.shape == self.senders.shape, "factors")
        expect_array(self.senders if self.receivers is None else self.receivers, "factors", np.float32, (None, None))
        expect_array(self.signs, "factors", np.float32, (WIDE,))


@dataclass(frozen=True, eq=False)
class Traits:
    """Nodes' attributes, as canonical factors of the links' two ends and as groups of nodes that share a category."""

    factors: PairFactors
    groups: Rows  # each node's categories, ascending; a larger group has a higher number
    sizes: Array  # of the groups
    leaders: Rows  # the best linked nodes of each group
    attracted: Rows  # the same for each pattern of signs of the leading factors, as receivers and then as senders

    def scores(self, sources: Array, targets: Array) -> Array:
        """Return the factors' scores, and the sum over shared categories of one over their size."""
        own, other = self.groups.take(sources), self.groups.take(targets)
        shared = find(other.keys(), own.keys()) >= 0
        rarity = np.bincount(own.owners()[shared], 1 / np.maximum(self.sizes[own.indices[shared]], 1), len(sources))
        return np.column_stack([self.factors.scores(sources, targets), rarity])

    def hints(self, nodes: Array, way: int) -> Rows:
        """Return the leaders of each node's two rarest categories, and of the kind of node that it is drawn to."""
        rarest = self.groups.take(nodes).head(2)
        alike = self.leaders.take(rarest.indices)
        wanted = self.factors.patterns(nodes, way != OUT) + (way != OUT) * 2**SIGN_BITS
        drawn = self.attracted.take(wanted)
        owners = np.concatenate([rarest.owners()[alike.owners()], drawn.owners()])
        return Rows.from_pairs(owners, np.concatenate([alike.indices, drawn.indices]), len(nodes))

    def check(self, n_nodes: int) -> None:
        self.factors.check(n_nodes)
        expect_array(self.sizes, "the categories", np.float32, (None,))
        self.groups.check("the categories", n_nodes, len(self.sizes))
        self.leaders.check("the categories", len(self.sizes), n_nodes)
        self.attracted.check("the categories", 2 * 2**SIGN_BITS, n_nodes)


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that describes a pair to the ranker, with the graph itself."""

    communities: Communities
    popular: Array  # all nodes, by falling degree or, with a timeline, recent activity
    factors: PairFactors | None = None  # None: neither they nor the communities count as evidence
    traits: Traits | None = None
    pairs: PairTable | None = None
    timeline: Timeline | None = None

    def width(self, graph: Graph) -> int:
        """Return the number of columns that describe a pair."""
        paths = 30 if graph.directed else 11 if graph.bipartite else 17
        tables = (self.traits is not None) * (len(BANDS) + 1) + (self.pairs.values.shape[1] + 1 if self.pairs else 0)
        return paths + tables + (self.factors is not None) * N_LATENT + (self.timeline is not None) * n_dated(graph)

    def check(self, graph: Graph) -> None:
        self.communities.check(graph.n_nodes)
        Rows.one(self.popular).check("the popular nodes", 1, graph.n_nodes)
        for part in (self.factors, self.traits, self.pairs):
            if part is not None:
                part.check(graph.n_nodes)
        if self.timeline is not None:
            self.timeline.check(graph)


def degree_scales(degrees: Array) -> Array:
    """Return what normalises each node's links for the spectral factors.

    Adding the mean degree to each degree keeps the vectors from settling on small detached pieces.
    """
    return ((degrees + degrees.sum() / np.count_nonzero(degrees)) ** -0.5).astype(np.float32)


def n_dated(graph: Graph) -> int:
    """Return how many columns a timeline adds: for paths, for each end, and for a link the other way."""
    return LANES + 2 * (3 * len(HALF_LIVES) + 3) + 2 * graph.directed


def by_popularity(graph: Graph, timeline: Timeline | None = None) -> Array:
    return np.argsort(
        -(graph.neighbours.sizes if timeline is None else timeline.recent_activity()), kind="stable"
    ).astype(np.int32)


def heaviest(groups: Array, nodes: Array, weights: Array, n_groups: int, most: int) -> Rows:
    """Return the `most` heaviest nodes of each group, heaviest first."""
    order = np.lexsort((-weights, groups))
    return Rows(starts_of(np.bincount(groups, minlength=n_groups)), nodes[order].astype(np.int32)).head(most)
