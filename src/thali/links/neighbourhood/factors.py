"""Low-rank scores of pairs, and the graph's own: the leading singular vectors of its normalised links."""

from dataclasses import dataclass

import numpy as np

from thali.learning._dense import WIDE
from thali.links.graph import IN, OUT, Graph
from thali.numerics.arrays import Array, aligned_zeros, expect, expect_array
from thali.numerics.linear import orthonormal, sum_rows
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks

_BLOCK = 500_000  # links visited by one kernel call
_ITERATIONS = 4
BANDS = (0, 4, 12)  # where each group of components starts; the ranker weighs each group's score by itself


@dataclass(frozen=True, eq=False)
class Factors:
    """A pair's score is `sum(senders[source] * signs * receivers[target])`, strongest component first."""

    senders: Array  # nodes x WIDE
    receivers: Array | None  # None: the same as the senders
    signs: Array

    def scores(self, sources: Array, targets: Array) -> Array:
        """Return each pair's score from each band of components."""
        terms = self.senders[sources]
        terms *= (self.senders if self.receivers is None else self.receivers)[targets]
        terms *= self.signs
        return np.stack([np.einsum("pk->p", band) for band in np.split(terms, BANDS[1:], axis=1)], axis=1)

    def check(self, n_nodes: int) -> None:
        expect_array(self.senders, "factors", np.float32, (n_nodes, WIDE))
        expect(self.receivers is None or self.receivers.shape == self.senders.shape, "factors")
        expect_array(self.senders if self.receivers is None else self.receivers, "factors", np.float32, (None, None))
        expect_array(self.signs, "factors", np.float32, (WIDE,))


def spectral_factors(graph: Graph, rng: np.random.Generator, workers: Workers) -> Factors:
    """Approximate the normalised links, less what degrees alone explain, by subspace iteration.

    Adding the mean degree to each degree keeps the vectors from settling on small detached pieces.
    """
    outgoing, incoming = graph.one_way(OUT), graph.one_way(IN)
    out_scale, in_scale = (
        ((rows.sizes + len(rows.indices) / np.count_nonzero(rows.sizes)) ** -0.5).astype(np.float32)[:, None]
        for rows in (outgoing, incoming)
    )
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
    for _ in range(_ITERATIONS):
        right = orthonormal(times(times(right, True), False), WIDE)
    left = times(right, True)
    if graph.symmetric:
        values, turn = np.linalg.eigh((right.T @ left).astype(np.float64))
        order = np.argsort(-np.abs(values), kind="stable")
        turn = (turn * np.sqrt(np.abs(values)))[:, order].astype(np.float32)
        return Factors(right @ turn, None, np.sign(values[order]).astype(np.float32))
    turn = np.linalg.eigh((left.T @ left).astype(np.float64))[1][:, ::-1].astype(np.float32)
    ones = np.ones(WIDE, np.float32)
    # In a bipartite graph each node has a vector of only one kind, and zeros for the other.
    return Factors((left + right) @ turn, None, ones) if graph.bipartite else Factors(left @ turn, right @ turn, ones)


def neighbour_sums(rows: Rows, vectors: Array, workers: Workers) -> Array:
    """Return, for each row, the sum of the vectors (float32, WIDE across) of the nodes that it lists."""
    sums, unweighted = np.empty((len(rows), WIDE), np.float32), np.zeros(0, np.float32)

    def fill(block: slice) -> None:
        sum_rows(rows.starts[block.start : block.stop + 1], rows.indices, unweighted, vectors, sums[block])

    workers.map(fill, balanced_blocks(rows.starts, _BLOCK))
    return sums
