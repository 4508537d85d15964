"""Overlapping communities, as many as the graph has, in time and memory that follow its links."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from thali.engine.candidates import Wanted
from thali.links.features._communities import (
    SLOTS,
    Partition,
    Shares,
    move_groups,
    open_shares,
    update_shares,
    weigh_affinities,
)
from thali.links.features.base import LEADERS, LinkFamily, Partners, ends_of, heaviest, offering
from thali.links.record.change import GraphChange
from thali.links.record.graph import Graph
from thali.numerics.arrays import Array, expect, expect_array, starts_of
from thali.numerics.keys import pack, unpack
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks

_LEAST_SHARE = 0.05  # of a node's links, for it to belong to a community
_BLOCK = 2_000_000  # links visited by one kernel call
_SWEEPS = 12
_SETTLED = 0.01  # sweeps end when a smaller share of the groups moves
_EM_STEPS = 4


@dataclass(frozen=True, eq=False)
class Communities(LinkFamily):
    """The share of each node's links that each of its few communities accounts for. Community 0 is the largest."""

    labels: Array  # nodes x SLOTS
    shares: Array  # nodes x SLOTS; zero in an unused slot
    volumes: Array  # each community's links, counted from both ends
    leaders: Rows  # each community's members with the most links in it

    name: ClassVar[str] = "communities"

    @classmethod
    def fit(cls, graph: Graph, workers: Workers) -> Self:
        degrees = graph.neighbours.sizes
        labels, shares = _overlaps(graph, _partition(graph), workers)
        shares[shares < _LEAST_SHARE] = 0
        volumes = _volumes(labels, shares, degrees)
        order = np.argsort(-volumes, kind="stable")[: max(np.count_nonzero(volumes), 1)]
        numbers = np.zeros(len(volumes), np.int32)
        numbers[order] = np.arange(len(order))
        return cls._counted(numbers[labels], shares, degrees)

    @classmethod
    def _counted(cls, labels: Array, shares: Array, degrees: Array) -> Self:
        volumes, (nodes, slots) = _volumes(labels, shares, degrees), np.nonzero(shares)
        leaders = heaviest(labels[nodes, slots], nodes, shares[nodes, slots] * degrees[nodes], len(volumes), LEADERS)
        return cls(labels, shares, volumes, leaders)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("affinity",)

    def values(self, candidates: Partners) -> Array:
        return np.einsum("ps->p", self.affinity(*ends_of(candidates)))[:, None]

    def retrieve(self, candidates: Partners, wanted: Wanted) -> Partners:
        """Offer the leaders of each node's two main communities."""
        leaders = self.leaders.take(self.labels[candidates.requests.nodes, :2].ravel())
        return offering(candidates, wanted, Rows(leaders.starts[::2], leaders.indices))

    def affinity(self, sources: Array, targets: Array) -> Array:
        """Return each pair's expected links for each unit of its degree product, by the source's slot."""
        out, ends = np.empty((len(sources), SLOTS), np.float32), np.array([sources, targets], np.int32)
        weigh_affinities(Shares(self.labels, self.shares, self.volumes), ends[0], ends[1], out)
        return out

    def memberships(self) -> Rows:
        nodes, slots = np.nonzero(self.shares)
        sizes = np.bincount(nodes, minlength=len(self.shares))
        return Rows(starts_of(sizes), self.labels[nodes, slots], self.shares[nodes, slots])

    def updated(self, change: GraphChange) -> Self:
        """Give each unplaced node the communities that its neighbours have the largest shares in."""
        labels, shares = change.numbering.of_nodes(self.labels), change.numbering.of_nodes(self.shares)
        nodes, links = change.unplaced, change.graph.neighbours.take(change.unplaced)
        keys, places = np.unique(pack(links.owners().repeat(SLOTS), labels[links.indices].ravel()), return_inverse=True)
        owners, found = unpack(keys)
        parts = np.bincount(places, shares[links.indices].ravel()) / links.sizes[owners]
        best = heaviest(owners, np.arange(len(keys)), parts, len(nodes), SLOTS)
        best = best.where(parts[best.indices] >= _LEAST_SHARE)
        labels[nodes] = shares[nodes] = 0
        slots = nodes[best.owners()], best.places()
        labels[slots], shares[slots] = found[best.indices], parts[best.indices]
        return replace(self, labels=labels, shares=shares, leaders=change.numbering.members(self.leaders))

    def without(self, change: GraphChange) -> Self:
        left = self.updated(change)
        return self._counted(left.labels, left.shares, change.graph.neighbours.sizes)

    def check(self, n_items: int) -> None:
        expect_array(self.volumes, "the communities", np.float32, (None,))
        expect_array(self.labels, "the communities", np.int32, (n_items, SLOTS), below=len(self.volumes))
        expect_array(self.shares, "the communities", np.float32, (n_items, SLOTS))
        expect(self.shares.min() >= 0, "the communities")
        self.leaders.check("the communities", len(self.volumes), n_items)


def _partition(graph: Graph) -> Array:
    """Merge nodes level by level, as the Louvain method does, and keep the level that describes the graph best.

    Modularity alone would go on to merge small communities that a large graph plainly has.
    """
    alone = np.arange(graph.n_nodes, dtype=np.int32)
    best = labels = _settle(graph, alone, alone)
    best_length = _description_length(graph, best)
    while (merged := _settle(graph, labels, labels)).max() < labels.max():
        labels, length = merged, _description_length(graph, merged)
        if length >= best_length:
            break
        best, best_length = labels, length
    return _settle(graph, alone, best)


def _settle(graph: Graph, groups: Array, labels: Array) -> Array:
    """Move whole groups between the communities that `labels` gives until few move. Return new labels, with no gaps."""
    degrees = graph.neighbours.sizes
    n_groups = int(groups.max()) + 1
    members = Rows.from_pairs(groups, np.arange(graph.n_nodes), n_groups)
    blocks = balanced_blocks(starts_of(np.bincount(groups, degrees + 1).astype(np.int64)), _BLOCK)
    partition = Partition(labels.copy(), np.bincount(labels, degrees))
    for _ in range(_SWEEPS):
        moved = sum(
            move_groups(graph.adjacency, members.starts[block.start : block.stop + 1], members.indices, partition)
            for block in blocks
        )
        if moved <= _SETTLED * n_groups:
            break
    return np.unique(partition.labels, return_inverse=True)[1].astype(np.int32)


def _description_length(graph: Graph, labels: Array) -> float:
    """Return the nats that encode the labels, less those that they save on the links.

    The model has one rate of links inside each community and one between communities, each times the ends' degrees.
    """
    own = np.repeat(labels, graph.neighbours.sizes)
    volumes = np.bincount(labels, graph.neighbours.sizes)
    inside = np.bincount(own[own == labels[graph.neighbours.indices]], minlength=len(volumes))
    by_chance = volumes**2 / len(own)
    found, expected = np.append(inside, len(own) - inside.sum()), np.append(by_chance, len(own) - by_chance.sum())
    saved = found[found > 0] @ np.log(found[found > 0] / expected[found > 0]) / 2
    sizes = np.bincount(labels)
    return float(sizes @ np.log(graph.n_nodes / sizes) - saved)


def _overlaps(graph: Graph, labels: Array, workers: Workers) -> tuple[Array, Array]:
    adjacency, degrees = graph.adjacency, graph.neighbours.sizes
    blocks = balanced_blocks(adjacency.starts, _BLOCK)
    partition = Partition(labels, np.bincount(labels, degrees))
    shape = (graph.n_nodes, SLOTS)
    state = Shares(np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(len(partition.volumes), np.float32))
    links = np.zeros(shape, np.float32)
    workers.map(lambda block: open_shares(adjacency, block.start, block.stop, partition, state), blocks)
    for _ in range(_EM_STEPS):
        state.volumes[:] = _volumes(state.labels, state.shares, degrees)
        links.fill(0)
        workers.map(lambda block: update_shares(adjacency, block.start, block.stop, state, links), blocks)
        state.shares[:] = links / np.maximum(degrees, 1)[:, None]
    return state.labels, state.shares


def _volumes(labels: Array, shares: Array, degrees: Array) -> Array:
    return np.bincount(labels.ravel(), (shares * degrees[:, None]).ravel()).astype(np.float32)
