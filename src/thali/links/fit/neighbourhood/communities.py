"""Overlapping communities, as many as the graph has, in time and memory that follow its links."""

import numpy as np

from thali.links.fit.neighbourhood._communities import Partition, Shares, move_groups, open_shares, update_shares
from thali.links.record.evidence import LEADERS, LEAST_SHARE, SLOTS, Communities, heaviest
from thali.links.record.graph import Graph
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks

_BLOCK = 2_000_000  # links visited by one kernel call
_SWEEPS = 12
_SETTLED = 0.01  # sweeps end when a smaller share of the groups moves
_EM_STEPS = 4


def find_communities(graph: Graph, workers: Workers) -> Communities:
    degrees = graph.neighbours.sizes
    labels, shares = _overlaps(graph, _partition(graph), workers)
    shares[shares < LEAST_SHARE] = 0
    volumes = _volumes(labels, shares, degrees)
    order = np.argsort(-volumes, kind="stable")[: max(np.count_nonzero(volumes), 1)]
    numbers = np.zeros(len(volumes), np.int32)
    numbers[order] = np.arange(len(order))
    labels = numbers[labels]
    nodes, slots = np.nonzero(shares)
    leaders = heaviest(labels[nodes, slots], nodes, shares[nodes, slots] * degrees[nodes], len(order), LEADERS)
    return Communities(labels, shares, volumes[order], leaders)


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
