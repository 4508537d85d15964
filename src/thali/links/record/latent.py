"""The record that every latent feature link model fits, and its scores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from thali.data.features import PairFeatures
from thali.links.record.graph import IN, OUT
from thali.links.record.pair_table import PairTable, dense
from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks

_BLOCK = 1 << 20  # numbers in a temporary array
_SUREST = 60.0  # log-odds whose exponential stays well inside float32


@dataclass(frozen=True, eq=False)
class Attributes:
    """A score's linear terms: the source's attributes, the target's, their products, and the pair's own."""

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


@dataclass(frozen=True, eq=False)
class LatentFeatures:
    """Draws of the score `features[source] @ weights[relation] @ features[target] + bias + attributes' term`.

    A draw is a sample of a posterior or a late round of a variational fit. A pair's score is the log-odds of its
    draws' mean probability, which ranks far better than any one draw. All arrays are float32.
    """

    features: Array  # draws x nodes x features, from 0 to 1
    weights: Array  # draws x relations x features x features
    biases: Array  # draws x relations
    attribute_weights: Array  # draws x relations x attribute columns
    attributes: Attributes

    @property
    def memberships(self) -> Array:
        """The chance that each node holds each feature."""
        return self.features.mean(axis=0)

    @property
    def n_used(self) -> int:
        """The features that some node more likely holds than not."""
        return int(np.count_nonzero(self.memberships.max(axis=0, initial=0) > 0.5))

    def mean_weights(self) -> Array:
        """Return the weights with which the mean memberships come closest to the draws' mean scores."""
        mean = self.memberships.astype(np.float64)
        gram = mean.T @ mean + np.eye(mean.shape[1])  # the ridge keeps a feature that is barely held from blowing up
        mixes = [np.linalg.solve(gram, mean.T @ draw + np.eye(len(gram))) for draw in self.features]
        return np.mean([mix @ weights @ mix.T for mix, weights in zip(mixes, self.weights, strict=True)], axis=0)

    def score(self, sources: Array, targets: Array, relations: Array) -> Array:
        """Return the log-odds of each pair's link."""
        scores = np.empty(len(sources), np.float32)
        size = _BLOCK // (self.features.shape[2] + self.attributes.width() + 1)
        for relation in np.unique(relations):
            chosen = np.flatnonzero(relations == relation)
            for block in blocks(len(chosen), size):
                pairs = chosen[block]
                scores[pairs] = _pooled(self._pair_draws(sources[pairs], targets[pairs], relation))
        return scores

    def score_rows(self, nodes: Array, relation: int, incoming: bool = False) -> Array:
        """Return the log-odds of a link from each of `nodes` to every node or, if `incoming`, from every node."""
        scores = np.empty((len(nodes), self.features.shape[1]), np.float32)
        for block in blocks(len(nodes), _BLOCK // self.features.shape[1]):
            scores[block] = _pooled(self._row_draws(nodes[block], relation, incoming))
        return scores

    def contributions(self, source: int, target: int, relation: int) -> Array:
        """Return what each feature of the source adds to the score with each feature of the target."""
        held = self.features[:, source, :, None] * self.features[:, target, None, :]
        return np.mean(held * self.weights[:, relation], axis=0)

    def _pair_draws(self, sources: Array, targets: Array, relation: int) -> Iterable[Array]:
        # Double precision keeps a pair's score the same in any batch, and either way round when symmetric.
        columns = self.attributes.columns(sources, targets).astype(np.float64)
        for draw, features in enumerate(self.features):
            sent = features[sources].astype(np.float64) @ self.weights[draw, relation]
            linear = columns @ self.attribute_weights[draw, relation] + self.biases[draw, relation]
            yield np.einsum("pk,pk->p", sent, features[targets]) + linear

    def _row_draws(self, nodes: Array, relation: int, incoming: bool) -> Iterable[Array]:
        for draw, features in enumerate(self.features):
            weights = self.weights[draw, relation]
            scores = features[nodes] @ (weights.T if incoming else weights) @ features.T
            scores += self.biases[draw, relation]
            self.attributes.add_to_rows(scores, nodes, self.attribute_weights[draw, relation], incoming)
            yield scores

    def check(self, n_nodes: int, n_relations: int) -> None:
        expect_array(self.features, "features", np.float32, (None, n_nodes, None), below=2)
        n_draws, _, n_features = self.features.shape
        expect(n_draws, "features")
        self.attributes.check(n_nodes)
        expect_array(self.weights, "weights", np.float32, (n_draws, n_relations, n_features, n_features))
        expect_array(self.biases, "biases", np.float32, (n_draws, n_relations))
        shape = (n_draws, n_relations, self.attributes.width())
        expect_array(self.attribute_weights, "attribute weights", np.float32, shape)


def _pooled(draws: Iterable[Array]) -> Array:
    """Return the log-odds of the mean probability. Both tails are summed, so neither rounds to certainty."""
    linked = unlinked = np.zeros((), np.float32)
    for scores in draws:
        odds = np.exp(np.clip(scores, -_SUREST, _SUREST, out=scores), out=scores)
        against = 1 / (1 + odds)
        linked, unlinked = linked + odds * against, unlinked + against
    return np.log(linked / unlinked)
