"""What is known about nodes and pairs besides their links, as the columns of a linear term in each score."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thali.data.features import PairFeatures
from thali.links.graph import IN, OUT
from thali.links.pair_table import PairTable, dense
from thali.numerics.arrays import Array, expect_array
from thali.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Attributes:
    """A pair's columns are its source's attributes, its target's, their products, and the pair's own."""

    nodes: Array  # nodes x node attributes; float32
    pairs: PairTable

    @classmethod
    def none(cls, n_nodes: int) -> Self:
        return cls(np.zeros((n_nodes, 0), np.float32), PairTable.none(n_nodes))

    @classmethod
    def of(cls, n_nodes: int, nodes: Rows | None, pairs: PairFeatures | None, symmetric: bool) -> Self:
        """Take a row of features for each node, and the features of some pairs.

        Node attributes are centred and scaled to a mean length of 1, so that many of them do not drown the features.
        """
        attributes = cls.none(n_nodes)
        if nodes is not None:
            values = dense(nodes, int(nodes.indices.max(initial=-1)) + 1)
            values -= values.mean(axis=0)
            values /= np.float32(np.linalg.norm(values) / n_nodes**0.5 or 1)
            attributes = replace(attributes, nodes=values)
        return attributes if pairs is None else replace(attributes, pairs=PairTable.of(pairs, n_nodes, symmetric))

    def mirrored(self) -> Self:
        return replace(self, pairs=self.pairs.mirrored())

    def width(self, symmetric: bool = False) -> int:
        return (2 if symmetric else 3) * self.nodes.shape[1] + self.pairs.values.shape[1]

    def columns(self, sources: Array, targets: Array, symmetric: bool = False) -> Array:
        """Return the pairs' columns. The two ends of a symmetric pair share theirs."""
        left, right = self.nodes[sources], self.nodes[targets]
        own = self.pairs.lookup(sources, targets)[0]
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
        if len(self.pairs.keys):
            listed = self.pairs.partners(nodes, IN if incoming else OUT)
            scores[listed.owners(), listed.indices] += self.pairs.values[listed.values] @ own

    def check(self, n_nodes: int) -> None:
        expect_array(self.nodes, "node attributes", np.float32, (n_nodes, None))
        self.pairs.check(n_nodes)
