"""The attributes of listed pairs, as every link model holds them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from thali.data.features import PairFeatures
from thali.links.record.graph import IN, OUT
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.keys import find, pack, unpack
from thali.numerics.memory import require_memory
from thali.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class PairTable:
    n_nodes: int
    keys: Array  # each pair's source and target, packed and ascending
    values: Array  # pairs x attributes; float32

    @classmethod
    def none(cls, n_nodes: int) -> Self:
        return cls(n_nodes, np.zeros(0, np.int64), np.zeros((0, 0), np.float32))

    @classmethod
    def of(cls, features: PairFeatures, n_nodes: int, symmetric: bool, most_columns: int | None = None) -> Self:
        """Keep the commonest columns. An undirected pair is listed both ways."""
        rows, width = features.rows, len(features.columns)
        if most_columns is not None and width > most_columns:
            places = np.argsort(np.argsort(-np.bincount(rows.indices, minlength=width), kind="stable"))
            rows = Rows(rows.starts, places[rows.indices], rows.values).where(places[rows.indices] < most_columns)
            width = most_columns
        table = cls(n_nodes, pack(features.source, features.target), dense(rows, width))
        return table.mirrored() if symmetric else table

    def mirrored(self) -> Self:
        """Give each pair the same attributes either way round: their mean, where it has both."""
        both = np.concatenate([self.keys, pack(*reversed(unpack(self.keys)))])
        keys, places, counts = np.unique(both, return_inverse=True, return_counts=True)
        values = np.zeros((len(keys), self.values.shape[1]), np.float32)
        np.add.at(values, places, np.tile(self.values, (2, 1)))
        return type(self)(self.n_nodes, keys, values / counts[:, None].astype(np.float32))

    def lookup(self, sources: Array, targets: Array) -> tuple[Array, Array]:
        """Return each pair's attributes, which are zeros unless it is listed, and whether it is."""
        places = find(self.keys, pack(sources, targets))
        values = np.zeros((len(places), self.values.shape[1]), np.float32)
        values[places >= 0] = self.values[places[places >= 0]]
        return values, places >= 0

    def partners(self, nodes: Array, way: int) -> Rows:
        """Return each node's listed targets (OUT) or sources (IN), with the pairs' rows as values."""
        return self._by_end[way].take(nodes)

    @cached_property
    def _by_end(self) -> dict[int, Rows]:
        (sources, targets), places = unpack(self.keys), np.arange(len(self.keys))
        return {
            OUT: Rows.from_keys(self.keys, self.n_nodes, places),
            IN: Rows.from_pairs(targets, sources, self.n_nodes, places),
        }

    def check(self, n_nodes: int) -> None:
        expect_array(self.keys, "attributed pairs", np.int64, (None,), below=n_nodes << 32)
        expect_array(unpack(self.keys)[1], "attributed pairs", np.int32, (None,), below=n_nodes)
        expect(self.n_nodes == n_nodes and (np.diff(self.keys) > 0).all(), "attributed pairs")
        expect_array(self.values, "pair attributes", np.float32, (len(self.keys), None))


def dense(rows: Rows, width: int) -> Array:
    require_memory(8 * len(rows) * width, f"A side table with {width:,} columns and categories")
    values = np.zeros((len(rows), width), np.float32)
    values[rows.owners(), rows.indices] = rows.values
    return values
