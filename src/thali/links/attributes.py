"""What is known about nodes and pairs besides their links, as the columns of a linear term in each score."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from thali.data.features import PairFeatures
from thali.numerics.arrays import Array, Rows, expect_array
from thali.numerics.memory import require_memory


@dataclass(frozen=True, eq=False)
class Attributes:
    """A pair's columns are its source's attributes, its target's, their products, and the pair's own."""

    nodes: Array  # nodes x node attributes; float32
    pairs: Array  # source << 32 | target of each pair that has attributes; int64, ascending
    pair_values: Array  # pairs x pair attributes; float32

    @classmethod
    def none(cls, n_nodes: int) -> Self:
        return cls(np.zeros((n_nodes, 0), np.float32), np.zeros(0, np.int64), np.zeros((0, 0), np.float32))

    @classmethod
    def of(cls, n_nodes: int, nodes: Rows | None, pairs: PairFeatures | None, symmetric: bool) -> Self:
        """Take a row of features for each node, and the features of some pairs.

        Node attributes are centred and scaled to a mean length of 1, so that many of them do not drown the features.
        """
        attributes = cls.none(n_nodes)
        if nodes is not None:
            values = _dense(nodes, int(nodes.indices.max(initial=-1)) + 1)
            values -= values.mean(axis=0)
            values /= np.float32(np.linalg.norm(values) / n_nodes**0.5 or 1)
            attributes = replace(attributes, nodes=values)
        if pairs is not None:
            keys = pairs.source.astype(np.int64) << 32 | pairs.target
            attributes = replace(attributes, pairs=keys, pair_values=_dense(pairs.rows, len(pairs.columns)))
        return attributes.mirrored() if symmetric else attributes

    def mirrored(self) -> Self:
        """Give each pair the same attributes either way round: their mean, where it has both."""
        both = np.concatenate([self.pairs, (self.pairs & 0xFFFFFFFF) << 32 | self.pairs >> 32])
        pairs, places, counts = np.unique(both, return_inverse=True, return_counts=True)
        values = np.zeros((len(pairs), self.pair_values.shape[1]), np.float32)
        np.add.at(values, places, np.tile(self.pair_values, (2, 1)))
        return replace(self, pairs=pairs, pair_values=values / counts[:, None].astype(np.float32))

    def width(self, symmetric: bool = False) -> int:
        return (2 if symmetric else 3) * self.nodes.shape[1] + self.pair_values.shape[1]

    def columns(self, sources: Array, targets: Array, symmetric: bool = False) -> Array:
        """Return the pairs' columns. The two ends of a symmetric pair share theirs."""
        left, right = self.nodes[sources], self.nodes[targets]
        own = np.zeros((len(sources), self.pair_values.shape[1]), np.float32)
        if len(self.pairs):
            keys = sources.astype(np.int64) << 32 | targets
            places = np.minimum(np.searchsorted(self.pairs, keys), len(self.pairs) - 1)
            found = self.pairs[places] == keys
            own[found] = self.pair_values[places[found]]
        return np.hstack([*([left + right] if symmetric else [left, right]), left * right, own])

    def untied(self, weights: Array, symmetric: bool) -> Array:
        """Give each end its own copy of the weights (the last axis) that symmetric columns share."""
        return np.concatenate([weights[..., : self.nodes.shape[1]], weights], axis=-1) if symmetric else weights

    def add_to_rows(self, scores: Array, nodes: Array, weights: Array, incoming: bool) -> None:
        """Add the linear term to the scores of links from some nodes to every node or, if `incoming`, to them."""
        near, far, product, own = np.split(weights, self.nodes.shape[1] * np.arange(1, 4))
        if incoming:
            near, far = far, near
        if self.nodes.shape[1]:
            scores += (self.nodes[nodes] * product + far) @ self.nodes.T
            scores += (self.nodes[nodes] @ near)[:, None]
        if len(self.pairs):
            listed = self._pairs_by_end[incoming].take(nodes)
            scores[listed.owners(), listed.indices] += self.pair_values[listed.values] @ own

    @cached_property
    def _pairs_by_end(self) -> tuple[Rows, Rows]:
        """Each source's pairs and each target's, with their positions as values."""
        sources, targets, places = self.pairs >> 32, self.pairs & 0xFFFFFFFF, np.arange(len(self.pairs))
        count = len(self.nodes)
        return Rows.from_pairs(sources, targets, count, places), Rows.from_pairs(targets, sources, count, places)

    def check(self, n_nodes: int) -> None:
        expect_array(self.nodes, "node attributes", np.float32, (n_nodes, None))
        expect_array(self.pairs, "attributed pairs", np.int64, (None,), below=n_nodes << 32)
        expect_array(self.pairs & 0xFFFFFFFF, "attributed pairs", np.int64, (None,), below=n_nodes)
        expect_array(np.diff(self.pairs), "attributed pairs", np.int64, (None,), below=n_nodes << 32)
        expect_array(self.pair_values, "pair attributes", np.float32, (len(self.pairs), None))


def _dense(rows: Rows, width: int) -> Array:
    require_memory(8 * len(rows) * width, f"A side table with {width:,} columns and categories")
    values = np.zeros((len(rows), width), np.float32)
    values[rows.owners(), rows.indices] = rows.values
    return values
