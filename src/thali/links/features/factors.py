"""The leading singular vectors of a graph's normalised links."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from thali.links.features._factors import WIDE, band_products
from thali.links.features.base import LinkFamily, Partners, ends_of
from thali.links.record.change import GraphChange, Renumbering
from thali.links.record.graph import BOTH, IN, OUT, Graph
from thali.numerics.arrays import Array, aligned_zeros, expect_array, single
from thali.numerics.linear import leading_subspace, row_sums, sum_rows
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks

BANDS = ("strong components", "middle components", "weak components")
_IN_BAND = np.digitize(np.arange(WIDE), [4, 12]) == np.arange(len(BANDS))[:, None]
_BLOCK = 500_000  # links visited by one kernel call
_ITERATIONS = 4


@dataclass(frozen=True, eq=False)
class PairFactors:
    """A pair's score is `sum(senders[source] * signs * receivers[target])`, strongest component first."""

    senders: Array  # nodes x WIDE
    receivers: Array | None  # None: the same as the senders
    signs: Array

    def side(self, way: int) -> Array:
        return self.senders if way == OUT or self.receivers is None else self.receivers

    def scores(self, sources: Array, targets: Array) -> Array:
        """Return each pair's score from each band of components."""
        out, ends = np.empty((len(sources), len(BANDS)), np.float32), np.array([sources, targets], np.int32)
        band_products(self.senders, self.side(IN), _IN_BAND * self.signs, ends[0], ends[1], out)
        return out

    def renumbered(self, numbering: Renumbering) -> Self:
        receivers = None if self.receivers is None else numbering.of_nodes(self.receivers)
        return type(self)(numbering.of_nodes(self.senders), receivers, self.signs)

    def check(self, n_nodes: int) -> None:
        for way in OUT, IN:
            expect_array(self.side(way), "factors", np.float32, (n_nodes, WIDE))
        expect_array(self.signs, "factors", np.float32, (WIDE,))


@dataclass(frozen=True, eq=False)
class SpectralFactors(LinkFamily):
    factors: PairFactors

    name: ClassVar[str] = "factors"

    @classmethod
    def fit(cls, graph: Graph, rng: np.random.Generator, workers: Workers) -> Self:
        return cls(_singular_vectors(graph, rng, workers))

    @property
    def columns(self) -> tuple[str, ...]:
        return BANDS

    def values(self, candidates: Partners) -> Array:
        return self.factors.scores(*ends_of(candidates))

    def updated(self, change: GraphChange) -> Self:
        """Project the touched nodes' links onto the singular vectors (Nystrom's extension), the newest nodes first."""
        graph, factors = change.graph, self.factors.renumbered(change.numbering)
        degrees = {way: graph.degrees(np.arange(graph.n_nodes), way) * graph.partners(BOTH - way) for way in (OUT, IN)}
        scales = {way: _degree_scales(own) for way, own in degrees.items()}
        sending = factors.senders[: graph.n_sources]
        strengths = np.einsum("nk,nk->k", sending, sending)
        inverse = np.where(strengths > 1e-4, factors.signs / np.maximum(strengths, 1e-4), 0)
        for way in (OUT,) if graph.symmetric else (OUT, IN):
            other, is_on_side = BOTH - way, graph.partners(BOTH - way)
            centre = single(degrees[other] * scales[other] / degrees[other].sum()) @ factors.side(other)
            for nodes in change.unplaced, np.setdiff1d(change.touched, change.unplaced):
                nodes = nodes[is_on_side[nodes]]
                links = graph.neighbours.take(nodes)
                links = links.where(links.data & way > 0)
                sums = row_sums(links.starts, links.indices, factors.side(other), scales[other][links.indices])
                sums = (sums - links.sizes[:, None] * centre) * scales[way][nodes, None]
                factors.side(way)[nodes] = sums * inverse if graph.symmetric or way == IN else sums
        return type(self)(factors)

    def check(self, n_items: int) -> None:
        self.factors.check(n_items)


def _degree_scales(degrees: Array) -> Array:
    """Return what normalises each node's links. The mean degree keeps vectors from settling on detached pieces."""
    return ((degrees + degrees.sum() / np.count_nonzero(degrees)) ** -0.5).astype(np.float32)


def _singular_vectors(graph: Graph, rng: np.random.Generator, workers: Workers) -> PairFactors:
    """Approximate the normalised links, less what degrees alone explain, by subspace iteration."""
    outgoing, incoming = graph.one_way(OUT), graph.one_way(IN)
    out_scale, in_scale = (_degree_scales(rows.sizes)[:, None] for rows in (outgoing, incoming))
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
