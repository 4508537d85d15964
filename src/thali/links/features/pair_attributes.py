"""The columns of the user's table of pairs. As a source, it offers the pairs that it lists."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from thali.data.features import PairFeatures
from thali.engine.candidates import Wanted
from thali.links.features.base import LinkFamily, NodePairs, Partners, offering
from thali.links.record.change import GraphChange
from thali.links.record.graph import Graph
from thali.links.record.pair_table import PairTable
from thali.numerics.arrays import Array
from thali.numerics.keys import pack, unpack

_MOST_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class PairAttributes(LinkFamily):
    table: PairTable

    name: ClassVar[str] = "pair attributes"

    @classmethod
    def fit(cls, features: PairFeatures, graph: Graph) -> Self:
        return cls(PairTable.of(features, graph.n_nodes, graph.symmetric, _MOST_COLUMNS))

    def hiding(self, whole: Graph, visible: Graph, rng: np.random.Generator) -> Self:
        """Leave out the rows of enough hidden links that no more are listed than the table has unlinked pairs.

        A table of little but links would otherwise give every answer away in training, and none in a query.
        """
        table, ends = self.table, unpack(self.table.keys)
        is_link = whole.has_links(*ends)
        is_hidden = is_link & ~visible.has_links(*ends)
        pairs = pack(np.minimum(*ends), np.maximum(*ends)) if whole.symmetric else table.keys
        draws = rng.random(len(pairs))[np.searchsorted(table.keys, pairs)]
        kept = ~is_hidden | (draws * is_hidden.sum() < (~is_link).sum())
        return type(self)(replace(table, keys=table.keys[kept], values=table.values[kept]))

    @property
    def columns(self) -> tuple[str, ...]:
        # A category's label could be the id of a node that is later forgotten.
        return (*(f"column {at + 1}" for at in range(self.table.values.shape[1])), "is listed")

    def values(self, candidates: Partners) -> Array:
        return np.column_stack(self.table.lookup(*NodePairs.of(candidates)[:2]))

    def retrieve(self, candidates: Partners, wanted: Wanted) -> Partners:
        requests = candidates.requests
        return offering(candidates, wanted, self.table.partners(requests.nodes, requests.way))

    def updated(self, change: GraphChange) -> Self:
        return replace(self, table=change.numbering.pairs(self.table))

    def check(self, n_items: int) -> None:
        self.table.check(n_items)
