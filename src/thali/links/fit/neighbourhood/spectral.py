"""The leading singular vectors of a graph's normalised links."""

import numpy as np

from thali.learning._dense import WIDE
from thali.links.record.evidence import PairFactors, degree_scales
from thali.links.record.graph import IN, OUT, Graph
from thali.numerics.arrays import Array, aligned_zeros
from thali.numerics.linear import leading_subspace, sum_rows
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks

_BLOCK = 500_000  # links visited by one kernel call
_ITERATIONS = 4


def spectral_factors(graph: Graph, rng: np.random.Generator, workers: Workers) -> PairFactors:
    """Approximate the normalised links, less what degrees alone explain, by subspace iteration."""
    outgoing, incoming = graph.one_way(OUT), graph.one_way(IN)
    out_scale, in_scale = (degree_scales(rows.sizes)[:, None] for rows in (outgoing, incoming))
    out_degrees, in_degrees = (rows.sizes.astype(np.float32) for rows in (outgoing, incoming))
    scaled = aligned_zeros((graph.n_nodes, WIDE))

    def times(vectors: Array, forwards: bool) -> Array:
        rows, other = (outgoing, in_degrees) if forwards else (incoming, out_degrees)
        np.multiply(vectors, in_scale if forwards else out_scale, out=scaled)
        np.subtract(scaled, other @ scaled / np.float32(len(rows.indices)), out=scaled)
        product = neighbour_sums(rows, scaled, workers)
        product *= out_scale if forwards else in_scale
        return product

    right = rng.standard_normal((graph.n_nodes, WIDE), np.float32)
    right = leading_subspace(lambda basis: times(times(basis, True), False), right, _ITERATIONS, width=WIDE)
    left = times(right, True)
    if graph.symmetric:
        values, turn = np.linalg.eigh((right.T @ left).astype(np.float64))
        order = np.argsort(-np.abs(values), kind="stable")
        turn = (turn * np.sqrt(np.abs(values)))[:, order].astype(np.float32)
        return PairFactors(right @ turn, None, np.sign(values[order]).astype(np.float32))
    turn = np.linalg.eigh((left.T @ left).astype(np.float64))[1][:, ::-1].astype(np.float32)
    ones = np.ones(WIDE, np.float32)
    # In a bipartite graph each node has a vector of only one kind, and zeros for the other.
    return (
        PairFactors((left + right) @ turn, None, ones)
        if graph.bipartite
        else PairFactors(left @ turn, right @ turn, ones)
    )


def neighbour_sums(rows: Rows, vectors: Array, workers: Workers) -> Array:
    """Return, for each row, the sum of the vectors (float32, WIDE across) of the nodes that it lists."""
    sums, unweighted = np.empty((len(rows), WIDE), np.float32), np.zeros(0, np.float32)

    def fill(block: slice) -> None:
        sum_rows(rows.starts[block.start : block.stop + 1], rows.indices, unweighted, vectors, sums[block])

    workers.map(fill, balanced_blocks(rows.starts, _BLOCK))
    return sums
