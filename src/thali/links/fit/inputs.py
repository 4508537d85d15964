"""A graph and its side tables on one node numbering, ready to learn from."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from thali.data.containers import Links
from thali.data.features import Features, PairFeatures
from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.data.side import read_pair_features, read_side_tables
from thali.errors import InputError, Remark, counted, examples, option, warn
from thali.links.fit.latent.cells import Cells
from thali.links.record.contacts import ContactLog
from thali.links.record.graph import BOTH, IN, NON_LINK, OUT, RELATION, Graph
from thali.links.record.latent import Attributes
from thali.links.record.sides import Sides
from thali.numerics.arrays import Array, joined
from thali.numerics.rows import Rows

_LEAST_NON_LINKS = 20


@dataclass(frozen=True, eq=False)
class GraphData:
    links: Links  # with the nodes that only a side table lists, no unknown cells, and values only if some are non-links
    node_features: Features | None  # its ids are the node numbers
    pair_features: PairFeatures | None
    tables: dict[str, SideTable | None]  # as the model keeps them

    @classmethod
    def of(cls, links: Links, node_table: Any, target_table: Any, pair_table: Any, categorical: Any) -> Self:
        if links.value is not None:
            if not (links.value > 0).any():
                raise InputError("The data holds no link: no value is 1. Give at least one.")
            known = links._subset(np.flatnonzero(links.value))
            links = replace(known, value=known.value if (links.value < 0).any() else None, reading=links.reading)
        if target_table is not None and links.targets is None:
            raise InputError(f"{option('target_features')} is for a bipartite graph. Use {option('node_features')}.")
        joint = Sides(links.nodes, links.targets).joint if node_table is not None and target_table is None else None
        tables = {
            "node_features": (node_table, joint.ids if joint else links.nodes),
            "target_features": (target_table, links.targets or links.nodes),
        }
        nodes, targets = read_side_tables(tables, categorical)
        kept = (
            {"items": targets or (nodes if joint else None), "sources": nodes} if links.bipartite else {"items": nodes}
        )
        of_nodes, of_targets = Features.of(nodes), Features.of(targets)
        if of_nodes is not None and joint and links.targets is not None:
            of_nodes, of_targets = _by_side(of_nodes, links.nodes, links.targets)
        links = _with_listed_nodes(links, of_nodes, of_targets)
        pairs = None if pair_table is None else read_pair_features(pair_table, links, categorical)
        return cls(links, _numbered(links, of_nodes, of_targets), pairs, kept)

    @property
    def n_relations(self) -> int:
        return len(self.links.relations or [0])

    @property
    def n_sources(self) -> int | None:
        return len(self.links.nodes) if self.links.bipartite else None

    def fingerprint(self) -> object:
        """Return everything that a fit depends on, for a checkpoint to be matched against."""
        links = self.links
        cells = (links.source, links.target, links.relation, links.value, ContactLog.of(links))
        return (*cells, links.n_nodes, self.n_sources, links.directed, self.node_features, self.pair_features)

    def graph(self, value: int = 1) -> Graph:
        """Return the links of all relations together or, for the value -1, the known non-links."""
        links = self.links
        chosen = slice(None if value > 0 else 0) if links.value is None else links.value == value
        ends = links.source[chosen], links.target[chosen]
        return Graph.of(*ends, links.n_nodes, directed=links.directed, n_sources=self.n_sources)

    def known(self) -> Rows | None:
        """Return the record's `known` cells."""
        links = self.links
        if self.n_relations == 1 and links.value is None:
            return None
        ways = (OUT, IN) if links.directed or links.bipartite else (BOTH, BOTH)
        cells = RELATION * self._relations() + (0 if links.value is None else NON_LINK * (links.value < 0))
        codes = np.concatenate([cells + way for way in ways], dtype=np.int32)
        ends = np.concatenate([links.source, links.target]), np.concatenate([links.target, links.source])
        return Rows.from_pairs(*ends, links.n_nodes, codes)

    def for_training(self) -> Self:
        """Leave out known non-links that are too few to learn from. Every unlisted pair then stands in for them."""
        value = self.links.value
        if value is None or (count := int((value < 0).sum())) >= min(_LEAST_NON_LINKS, 0.4 * (value > 0).sum()):
            return self
        warn(f"With only {counted(count, 'known non-link')}, unlisted pairs stand in for non-links in the fit.")
        return replace(self, links=replace(self.links._subset(np.flatnonzero(value > 0)), value=None))

    def _telling_pairs(self) -> PairFeatures | None:
        pairs = self.pair_features
        if pairs is None or not self.graph().has_links(pairs.source, pairs.target).all():
            return pairs
        warn("The table of pairs lists only links, so it was not used. List pairs that are not linked too.")
        return None

    def cells(self) -> Cells:
        """Return the data as the latent feature trainers take it."""
        links = self.links
        symmetric = not links.directed and not links.bipartite
        rows = None if self.node_features is None else self.node_features.rows
        return Cells(
            links.n_nodes,
            self.n_relations,
            links.source,
            links.target,
            self._relations(),
            None if links.value is None else links.value > 0,
            symmetric,
            Attributes.of(links.n_nodes, rows, self._telling_pairs(), symmetric),
            self.n_sources,
        )

    def _relations(self) -> Array:
        return np.zeros(len(self.links), np.int32) if self.links.relation is None else self.links.relation


def _by_side(table: Features, sources: Vocabulary, targets: Vocabulary) -> tuple[Features | None, Features | None]:
    """Split one table between the sides of a bipartite graph. Ids with no link belong to its side, if it has one."""
    on_sides = [table.ids.positions_in(side) >= 0 for side in (sources, targets)]
    if not on_sides[1].any():
        return table, None
    if not on_sides[0].any():
        return None, table
    if len(strays := np.flatnonzero(~on_sides[0] & ~on_sides[1])):
        warn(
            Remark(
                f"Left out {counted(len(strays), 'id')} of the node table that could be on either side",
                examples(table.ids.take(strays)),
                f"To keep them, give the targets' table as {option('target_features')}.",
            )
        )
    of_sources, of_targets = (
        replace(table, ids=table.ids.take(rows), rows=table.rows.take(rows)) for rows in map(np.flatnonzero, on_sides)
    )
    return of_sources, of_targets


def _with_listed_nodes(links: Links, of_nodes: Features | None, of_targets: Features | None) -> Links:
    nodes = links.nodes if of_nodes is None else links.nodes.extended(of_nodes.ids)
    if links.targets is None:
        return replace(links, nodes=nodes)
    targets = links.targets if of_targets is None else links.targets.extended(of_targets.ids)
    return replace(links, nodes=nodes, targets=targets, target=links.target + (len(nodes) - len(links.nodes)))


def _numbered(links: Links, of_nodes: Features | None, of_targets: Features | None) -> Features | None:
    """Put the sides' tables into one, with a row for each node number. Columns of one name are one column."""
    if of_nodes is None and of_targets is None:
        return None
    is_category: dict[str, bool] = {}
    entries = []
    for table, ids, first in (of_nodes, links.nodes, 0), (of_targets, links.targets, len(links.nodes)):
        if table is not None and ids is not None:
            is_category |= zip(table.columns, table.is_category.tolist(), strict=True)
            columns = Vocabulary(tuple(is_category)).positions(table.columns)
            rows = table.aligned(ids)
            entries.append((rows.owners() + first, columns[rows.indices], rows.values))
    nodes, columns, values = joined(entries)
    rows = Rows.from_pairs(nodes, columns, links.n_nodes, values)
    numbers = Vocabulary(tuple(range(links.n_nodes)))
    return Features(numbers, rows, tuple(is_category), np.array(list(is_category.values()), bool))
