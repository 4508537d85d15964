"""Features from the nodes' tables: which attributes attract which, and which rare categories a pair shares."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from thali.data.features import Features
from thali.engine.candidates import Wanted
from thali.links.features._factors import WIDE
from thali.links.features.base import LEADERS, LinkFamily, NodePairs, Partners, heaviest, offering
from thali.links.features.factors import BANDS, PairFactors
from thali.links.record.change import GraphChange
from thali.links.record.graph import BOTH, IN, OUT, Graph
from thali.numerics.arrays import Array
from thali.numerics.keys import find
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks

_MOST_COLUMNS = 512  # the commonest ones enter the factors
_MOST_LINKS = 200_000  # sampled to estimate them
_CURVED = 16  # with no more numeric columns than this, each also enters as steps, so that closeness can count
_RIDGE = 0.01
_SIGN_BITS = 6


@dataclass(frozen=True, eq=False)
class NodeAttributes(LinkFamily):
    """Canonical factors of the links' two ends, and groups of nodes that share a category."""

    factors: PairFactors
    groups: Rows  # each node's categories, ascending; a larger group has a higher number
    leaders: Rows  # the best linked nodes of each group
    attracted: Rows  # the same for each pattern of signs of the leading factors, as receivers and then as senders

    name: ClassVar[str] = "node attributes"

    @classmethod
    def fit(cls, features: Features, graph: Graph, rng: np.random.Generator) -> Self:
        rows, degrees = features.rows, graph.neighbours.sizes
        held = rows.where(features.is_category[rows.indices])
        sizes = np.bincount(held.indices, minlength=len(features.columns))
        held = held.where(sizes[held.indices] > 1)
        order = np.argsort(sizes, kind="stable")
        groups = Rows.from_pairs(held.owners(), np.argsort(order)[held.indices], graph.n_nodes)
        leaders = heaviest(groups.indices, groups.owners(), degrees[groups.owners()], len(sizes), LEADERS)

        factors = _canonical_factors(_design(features), graph, rng)
        patterns = np.concatenate([_patterns(factors.side(BOTH - way), way) for way in (OUT, IN)])
        fit = np.concatenate([graph.partners(way) for way in (OUT, IN)])
        nodes = np.tile(np.arange(graph.n_nodes), 2)[fit]
        attracted = heaviest(patterns[fit], nodes, degrees[nodes], 2 * 2**_SIGN_BITS, 2 * LEADERS)
        return cls(factors, groups, leaders, attracted)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*BANDS, "rarity of shared categories")

    def values(self, candidates: Partners) -> Array:
        sources, targets, _ = NodePairs.of(candidates)
        own, other = self.groups.take(sources), self.groups.take(targets)
        shared = find(other.keys(), own.keys()) >= 0
        rarity = np.bincount(own.owners()[shared], 1 / self._sizes[own.indices[shared]], len(sources))
        return np.column_stack([self.factors.scores(sources, targets), rarity])

    def retrieve(self, candidates: Partners, wanted: Wanted) -> Partners:
        """Offer the leaders of each node's two rarest categories, and of the kind of node that it is drawn to."""
        nodes, way = candidates.requests.nodes, candidates.requests.way
        rarest = self.groups.take(nodes).head(2)
        alike = self.leaders.take(rarest.indices)
        drawn = self.attracted.take(_patterns(self.factors.side(way)[nodes], way))
        return offering(candidates, wanted, Rows(alike.starts[rarest.starts], alike.indices).beside(drawn))

    def updated(self, change: GraphChange) -> Self:
        numbering = change.numbering
        leaders, attracted = numbering.members(self.leaders), numbering.members(self.attracted)
        return type(self)(self.factors.renumbered(numbering), numbering.owners(self.groups), leaders, attracted)

    def check(self, n_items: int) -> None:
        self.factors.check(n_items)
        self.leaders.check("the categories", None, n_items)
        self.groups.check("the categories", n_items, len(self.leaders))
        self.attracted.check("the categories", 2 * 2**_SIGN_BITS, n_items)

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(self.groups.indices)


def _patterns(vectors: Array, way: int) -> Array:
    """Number vectors by the signs of their leading components, and by the way of the links that are wanted."""
    return (vectors[:, :_SIGN_BITS] > 0) @ (1 << np.arange(_SIGN_BITS)) + (way == IN) * 2**_SIGN_BITS


def _design(features: Features) -> Any:
    """Return the commonest columns as a sparse matrix, with steps for the numeric ones if they are few."""
    from scipy import sparse

    rows = features.rows
    matrix = rows.matrix(len(features.columns), rows.data)
    common = np.argsort(-np.bincount(rows.indices, minlength=matrix.shape[1]), kind="stable")[:_MOST_COLUMNS]
    numeric = common[~features.is_category[common]]
    parts = [matrix[:, common]]
    for column in matrix[:, numeric].toarray().T if len(numeric) <= _CURVED else ():
        knots = np.unique(np.quantile(column, np.arange(1, 8) / 8))
        parts.append(sparse.csr_array(column[:, None] > knots, dtype=np.float32))
    return sparse.hstack(parts, format="csr")


def _canonical_factors(design: Any, graph: Graph, rng: np.random.Generator) -> PairFactors:
    """Find the mixtures of attributes that correlate most between the two ends of a link.

    Their products, weighted by the correlations, add up to how much likelier than chance the attributes make a link.
    """
    sources, targets = graph.links()
    chosen = rng.choice(len(sources), min(len(sources), _MOST_LINKS), replace=False)
    ends = np.array([sources[chosen], targets[chosen]])
    ends = np.concatenate([ends, ends[::-1]], axis=1) if graph.symmetric else ends
    shares = [np.bincount(nodes, minlength=graph.n_nodes) / ends.shape[1] for nodes in ends]
    means = [share @ design for share in shares]
    whitening = []
    for share, mean in zip(shares, means, strict=True):
        covariance = _weighted_products(design, np.tile(np.flatnonzero(share), (2, 1)), share[share > 0])
        values, turn = np.linalg.eigh(covariance - np.outer(mean, mean))
        kept = values > 1e-6
        whitening.append(turn[:, kept] / np.sqrt(values[kept] + _RIDGE))
    cross = _weighted_products(design, ends, np.full(ends.shape[1], 1 / ends.shape[1])) - np.outer(*means)
    cross = whitening[0].T @ cross @ whitening[1]

    left, strengths, right = np.linalg.svd(cross, full_matrices=False)
    noise = (cross.shape[0] ** 0.5 + cross.shape[1] ** 0.5) / len(chosen) ** 0.5
    roots = np.sqrt(strengths**3 / (strengths**2 + noise**2 + 1e-12))[:WIDE]
    sides = []
    for mean, white, turn in zip(means, whitening, (left, right.T), strict=True):
        loadings = np.pad(white @ turn[:, :WIDE] * roots, ((0, 0), (0, WIDE - len(roots)))).astype(np.float32)
        sides.append(np.ascontiguousarray(design @ loadings - (mean @ loadings).astype(np.float32), np.float32))
    return PairFactors(sides[0], sides[1], np.ones(WIDE, np.float32))


def _weighted_products(design: Any, pairs: Array, weights: Array) -> Array:
    """Return the weighted sum of the outer products of these pairs of rows."""
    products = np.zeros((design.shape[1], design.shape[1]))
    for block in blocks(len(weights), 8192):
        own, other = (design[rows[block]].toarray() for rows in pairs)
        products += (own.T * weights[block].astype(np.float32)) @ other
    return products
