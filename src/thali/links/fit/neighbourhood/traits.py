"""Evidence from nodes' side tables: which attributes attract which, and which rare ones a pair shares."""

from typing import Any

import numpy as np

from thali.data.features import Features
from thali.learning._dense import WIDE
from thali.links.record.evidence import LEADERS, SIGN_BITS, PairFactors, Traits, heaviest
from thali.links.record.graph import IN, OUT, Graph
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks

_MOST_COLUMNS = 512  # the commonest ones enter the factors
_MOST_LINKS = 200_000  # sampled to estimate them
_CURVED = 16  # with no more numeric columns than this, each also enters as steps, so that closeness can count
_RIDGE = 0.01


def find_traits(features: Features, graph: Graph, rng: np.random.Generator) -> Traits:
    rows, degrees = features.rows, graph.neighbours.sizes
    held = rows.where(features.is_category[rows.indices])
    sizes = np.bincount(held.indices, minlength=len(features.columns))
    held = held.where(sizes[held.indices] > 1)
    order = np.argsort(sizes, kind="stable")
    groups = Rows.from_pairs(held.owners(), np.argsort(order)[held.indices], graph.n_nodes)
    leaders = heaviest(groups.indices, groups.owners(), degrees[groups.owners()], len(sizes), LEADERS)

    factors = _canonical_factors(_design(features), graph, rng)
    every = np.arange(graph.n_nodes)
    patterns = np.concatenate([factors.patterns(every, True), factors.patterns(every, False) + 2**SIGN_BITS])
    fit = np.concatenate([graph.partners(way) for way in (OUT, IN)])
    nodes = np.tile(every, 2)[fit]
    attracted = heaviest(patterns[fit], nodes, degrees[nodes], 2 * 2**SIGN_BITS, 2 * LEADERS)
    return Traits(factors, groups, sizes[order].astype(np.float32), leaders, attracted)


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
