"""What the feature families of a graph share: its requests, and the ways to offer nodes as candidates."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from thali.engine.candidates import Candidates, Wanted
from thali.engine.family import Family
from thali.links.record.change import GraphChange
from thali.links.record.graph import IN, Graph
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import find
from thali.numerics.rows import Rows

LEADERS = 32  # the best linked members of a group, which are candidates for all the others
_MOST_OFFERED = 200  # to one node, by a source that lists what it has


@dataclass(frozen=True, eq=False)
class NodeRequests:
    """Nodes of a graph that ask for partners: targets if `way` is OUT, sources if it is IN."""

    graph: Graph
    nodes: Array  # int32
    way: int

    def __len__(self) -> int:
        return len(self.nodes)

    def take(self, chosen: Array) -> Self:
        return replace(self, nodes=self.nodes[chosen])


Partners: TypeAlias = Candidates[NodeRequests]


class NodePairs(NamedTuple):
    """Candidates as links. Features describe these, and so do not depend on which end asked."""

    sources: Array
    targets: Array
    backwards: Array  # whether the node that asked is the target

    @classmethod
    def of(cls, candidates: Partners) -> Self:
        """In an undirected graph, the end with fewer neighbours stands as the source."""
        graph, (sources, targets) = candidates.requests.graph, ends_of(candidates)
        if not graph.symmetric:
            return cls(sources, targets, np.full(len(sources), candidates.requests.way == IN))
        own, other = graph.order_keys.take(sources), graph.order_keys.take(targets)
        lighter, heavier = np.minimum(own, other).astype(np.int32), np.maximum(own, other).astype(np.int32)
        return cls(lighter, heavier, lighter == candidates.items)


def ends_of(candidates: Partners) -> tuple[Array, Array]:
    """Return the sources and targets, for a feature that an undirected pair has either way round."""
    ends = candidates.repeated(candidates.requests.nodes), candidates.items
    return ends[::-1] if candidates.requests.way == IN else ends


@dataclass(frozen=True, eq=False)
class LinkFamily(Family[NodeRequests]):
    """A family whose `updated` takes a GraphChange. Unless it says otherwise, that serves for removals too."""

    def without(self, change: GraphChange) -> Self:
        return self.updated(change)


def by_place(rows: Rows) -> Rows:
    """Give retrieval scores to rows that are in order of merit, so that every source's best are level."""
    return replace(rows, values=1 / (1 + rows.places()).astype(np.float32))


def offering(candidates: Partners, wanted: Wanted, found: Rows) -> Partners:
    """Add the first eligible nodes of rows that are in order of merit."""
    return candidates.adding(by_place(wanted.eligible(found).head(_MOST_OFFERED)))


def best_of_all(order: Array, counts: Array, wanted: Wanted) -> Rows:
    """Return, for each request, its count of the first eligible nodes in one order."""
    assert wanted.allowed is not None and wanted.barred is not None
    sizes = np.where(counts > 0, counts + wanted.barred.sizes, 0)
    head = order[: 16 * sizes.max()]  # which spares most queries a pass over all nodes
    if len(allowed := head[wanted.allowed[head]]) < sizes.max():
        allowed = order[wanted.allowed[order]]
    allowed = allowed[: sizes.max()]
    sizes = np.minimum(sizes, len(allowed))
    starts, sorter = starts_of(sizes), np.argsort(allowed)
    places = np.arange(starts[-1]) - starts[:-1].repeat(sizes)
    # Looking up the few barred nodes is much quicker than looking up every candidate.
    owners, barred = (
        wanted.barred.owners(),
        np.append(sorter, len(sorter))[find(allowed[sorter], wanted.barred.indices)],
    )
    is_eligible = np.ones(len(places), bool)
    is_eligible[(starts[owners] + barred)[barred < sizes[owners]]] = False
    rows = Rows(starts, allowed[places]).where(is_eligible)
    return by_place(rows.where(rows.places() < counts.repeat(rows.sizes)))


def heaviest(groups: Array, nodes: Array, weights: Array, n_groups: int, most: int) -> Rows:
    """Return the `most` heaviest nodes of each group, heaviest first."""
    order = np.lexsort((-weights, groups))
    return Rows(starts_of(np.bincount(groups, minlength=n_groups)), nodes[order].astype(np.int32)).head(most)
