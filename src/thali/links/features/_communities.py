"""Kernels that find communities: greedy moves for a partition, then a Poisson model's EM step for the overlaps."""

from typing import NamedTuple

import numpy as np

from thali.links.record.graph import Adjacency
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import prefetch

SLOTS = 4  # the most communities that one node belongs to

_AHEAD = 16  # neighbours' labels fetched in advance


class Partition(NamedTuple):
    labels: Array  # each node's community
    volumes: Array  # the sum of the degrees in each community


class Shares(NamedTuple):
    """The share of each node's links that each of its communities accounts for. A slot with no share is unused."""

    labels: Array  # nodes x SLOTS
    shares: Array  # nodes x SLOTS
    volumes: Array  # the sum of share * degree in each community


@inline
def _soon(graph: Adjacency, entry: int) -> int:
    return graph.nodes[np.uint64(min(entry + _AHEAD, len(graph.nodes) - 1))]


@inline
def _tally(graph: Adjacency, node: int, labels: Array, links: Array, seen: Array, count: int) -> int:
    """Count a node's links to each community, and list the communities met for the first time."""
    for entry in range(graph.starts[node], graph.starts[node + 1]):
        prefetch(labels, _soon(graph, entry))
        label = np.uint32(labels[np.uint32(graph.nodes[np.uint64(entry)])])
        seen[np.uint64(count)] = label
        count += links[label] == 0
        links[label] += 1
    return count


@kernel
def move_groups(graph: Adjacency, starts: Array, members: Array, partition: Partition) -> int:
    """Move each group of nodes, in turn and as a whole, to where modularity gains most. Return how many moved."""
    labels, volumes = partition
    nowhere = len(volumes)
    links = np.zeros(nowhere + 1, np.int32)
    seen = np.empty(nowhere + 2, np.int32)
    moved = 0
    for group in range(len(starts) - 1):
        home, volume, count = labels[members[starts[group]]], 0, 0
        for place in range(starts[group], starts[group + 1]):
            labels[members[place]] = nowhere  # links inside the group go wherever it goes
            volume += graph.starts[members[place] + 1] - graph.starts[members[place]]
        for place in range(starts[group], starts[group + 1]):
            count = _tally(graph, members[place], labels, links, seen, count)
        volumes[home] -= volume
        chance = volume / len(graph.nodes)
        choice, gain = home, links[home] - chance * volumes[home]
        for place in range(count):
            label = seen[place]
            if label != nowhere and links[label] > gain and links[label] - chance * volumes[label] > gain:
                choice, gain = label, links[label] - chance * volumes[label]
            links[label] = 0
        volumes[choice] += volume
        moved += choice != home
        for place in range(starts[group], starts[group + 1]):
            labels[members[place]] = choice
    return moved


@kernel
def open_shares(graph: Adjacency, first: int, last: int, partition: Partition, out: Shares) -> None:
    """Give each node its own community, and the others to which its links most exceed chance."""
    labels, volumes = partition
    links = np.zeros(len(volumes), np.int32)
    seen = np.empty(len(volumes) + 1, np.int32)
    for node in range(first, last):
        degree = graph.starts[node + 1] - graph.starts[node]
        count = _tally(graph, node, labels, links, seen, 0)
        choice = labels[node]
        for slot in range(SLOTS):
            out.labels[node, slot], out.shares[node, slot] = choice, links[choice] / max(degree, 1)
            links[choice], excess = 0, 0.0
            for place in range(count):
                label = seen[place]
                if links[label] > 1 and links[label] - degree * volumes[label] / len(graph.nodes) > excess:
                    choice, excess = label, links[label] - degree * volumes[label] / len(graph.nodes)
        for place in range(count):
            links[seen[place]] = 0


@kernel
def update_shares(graph: Adjacency, first: int, last: int, now: Shares, out: Array) -> None:
    """Split each link among the communities of both its ends and plain chance, and add up each node's parts."""
    labels, shares, volumes = now
    rates, parts = np.empty(SLOTS, np.float32), np.empty(SLOTS, np.float32)
    chance = np.float32(0.25 / len(graph.nodes))
    for node in range(first, last):
        for slot in range(SLOTS):
            rates[slot] = shares[node, slot] / max(volumes[labels[node, slot]], 1.0)
        for entry in range(graph.starts[node], graph.starts[node + 1]):
            prefetch(labels, _soon(graph, entry) * SLOTS)
            prefetch(shares, _soon(graph, entry) * SLOTS)
            other, whole = np.uint32(graph.nodes[np.uint64(entry)]), chance
            for slot in range(SLOTS):
                held = np.float32(0)
                for place in range(SLOTS):
                    held += shares[other, place] * np.float32(labels[other, place] == labels[node, slot])
                parts[slot] = rates[slot] * held
                whole += parts[slot]
            for slot in range(SLOTS):
                out[node, slot] += parts[slot] / whole


@kernel
def weigh_affinities(state: Shares, sources: Array, targets: Array, out: Array) -> None:
    """Set `out` to each pair's expected links for each unit of its degree product, by the source's slot."""
    labels, shares, volumes = state
    for pair in range(len(sources)):
        source, target = np.uint32(sources[pair]), np.uint32(targets[pair])
        for slot in range(SLOTS):
            label, held = labels[source, slot], np.float32(0)
            for place in range(SLOTS):
                held += shares[target, place] * (labels[target, place] == label)
            out[pair, slot] = shares[source, slot] * held / max(volumes[np.uint32(label)], np.float32(1))
