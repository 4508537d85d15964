"""A change to a graph, as the parts of a model are told of it: nodes that come or go, and new links."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from thali.links.record.contacts import ContactLog
from thali.links.record.graph import Graph
from thali.links.record.pair_table import PairTable
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import pack, unpack
from thali.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Renumbering:
    """A change of node numbers that keeps their order, so that sorted rows stay sorted."""

    old: Array  # each node's former number, or -1 if it is new
    new: Array  # each former node's number, or -1 if it is removed
    n_sources: int | None

    @classmethod
    def removing(cls, graph: Graph, nodes: Array) -> Self:
        kept = np.ones(graph.n_nodes, bool)
        kept[nodes] = False
        n_sources = None if graph.n_sources is None else int(kept[: graph.n_sources].sum())
        return cls(np.flatnonzero(kept), np.where(kept, kept.cumsum() - 1, -1).astype(np.int32), n_sources)

    @classmethod
    def adding(cls, graph: Graph, n_sources: int, n_targets: int) -> Self:
        """Add nodes at the end of each side. With one side, they all come last."""
        places = np.repeat([graph.n_sources or graph.n_nodes, graph.n_nodes], [n_sources, n_targets])
        old = np.insert(np.arange(graph.n_nodes), places, -1)
        return cls(old, np.flatnonzero(old >= 0).astype(np.int32), graph.n_sources and graph.n_sources + n_sources)

    @property
    def keeps_numbers(self) -> bool:
        return bool(self.new.min() >= 0 and self.new[-1] == len(self.new) - 1)

    def of_nodes(self, table: Array, axis: int = 0) -> Array:
        """Renumber an array's rows. A new node's is zeros."""
        taken = np.asarray(table).take(self.old, axis)
        np.moveaxis(taken, axis, 0)[self.old < 0] = 0
        return taken

    def owners(self, rows: Rows) -> Rows:
        """Renumber the rows that nodes own."""
        if self.new.min() < 0:
            return rows.take(self.old)
        return replace(rows, starts=starts_of(self.of_nodes(rows.sizes)))

    def members(self, rows: Rows) -> Rows:
        """Renumber the nodes that rows list."""
        if self.keeps_numbers:
            return rows
        rows = replace(rows, indices=self.new[rows.indices])
        return rows if self.new.min() >= 0 else rows.where(rows.indices >= 0)

    def both_ends(self, rows: Rows) -> Rows:
        return self.members(self.owners(rows))

    def graph(self, graph: Graph) -> Graph:
        return Graph(self.both_ends(graph.neighbours), graph.directed, self.n_sources)

    def pairs(self, table: PairTable) -> PairTable:
        sources, targets = (self.new[ends] for ends in unpack(table.keys))
        kept = (sources >= 0) & (targets >= 0)
        return PairTable(len(self.old), pack(sources[kept], targets[kept]), table.values[kept])

    def contacts(self, log: ContactLog) -> ContactLog:
        if self.keeps_numbers:
            return log
        log = log._replace(sources=self.new[log.sources], targets=self.new[log.targets])
        return log.where((log.sources >= 0) & (log.targets >= 0))


@dataclass(frozen=True, eq=False)
class GraphChange:
    """Nodes are given by their new numbers."""

    numbering: Renumbering
    graph: Graph  # as it is afterwards
    touched: Array  # the nodes that gained or lost a link
    unplaced: Array  # those of them that had none before, or have none left
    inserted: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # the old entries that new ones precede
    contacts: ContactLog | None = None  # for a dated model
