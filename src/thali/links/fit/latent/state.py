"""What the variational fit and the sampler of latent features share: the state and the kept draws."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.errors import InputError, warn
from thali.links.fit.latent._kernels import Bilinear
from thali.links.fit.latent.cells import Batch, Cells
from thali.links.fit.latent.prior import VARIANCE, WeightPrior
from thali.links.record.latent import LatentFeatures
from thali.model.run import Run
from thali.numerics.arrays import Array, aligned_zeros, starts_of
from thali.numerics.simd import padded
from thali.numerics.threads import balanced_blocks, blocks

_KEPT_NUMBERS = 1 << 25  # in all the draws that a model keeps
_CALL_WORK = 1 << 28  # multiplications in one kernel call


@dataclass(eq=False)
class LatentState:
    """A fit in progress. Features and weights are padded with zeros to whole vectors."""

    n_features: int  # without the padding
    features: Array
    weights: Array
    linear: Array  # relations x (the bias, then the attributes' columns)
    priors: list[WeightPrior]  # the sampler's, for each relation
    prior_variance: float  # the variational fit's
    draws: list[tuple[Array, Array, Array]]  # the features, weights and linear terms that are kept
    is_exact: bool = False  # whether the variational fit takes exact steps

    @classmethod
    def start(cls, cells: Cells, features: Array, prior_variance: float = VARIANCE) -> Self:
        width = padded(max(features.shape[1], 1))
        wide, weights = aligned_zeros((cells.n_nodes, width)), aligned_zeros((cells.n_relations, width, width))
        wide[:, : features.shape[1]] = features
        linear = np.zeros((cells.n_relations, 1 + cells.attributes.width(cells.symmetric)), np.float32)
        return cls(features.shape[1], wide, weights, linear, [WeightPrior()] * cells.n_relations, prior_variance, [])

    def with_columns(self, cells: Cells, columns: Array, width: int) -> Self:
        """Return a copy that has only some features, followed by empty ones up to a width."""
        state, count = self.start(cells, np.zeros((cells.n_nodes, width))), len(columns)
        state.features[:, :count] = self.features[:, columns]
        state.weights[:, :count, :count] = self.weights[:, columns[:, None], columns]
        state.linear[:], state.priors[:] = self.linear, self.priors
        return state

    def bilinear(self) -> Bilinear:
        return Bilinear(self.features, self.weights, self.weights.transpose(0, 2, 1).copy())

    def offsets(self, cells: Cells, batch: Batch) -> Array:
        """Return the part of each cell's score that the features leave alone."""
        offsets = self.linear[batch.relations, 0]
        for block in blocks(len(offsets) if self.linear.shape[1] > 1 else 0, (1 << 20) // self.linear.shape[1]):
            columns = cells.attributes.columns(batch.sources[block], batch.targets[block], cells.symmetric)
            offsets[block] += np.einsum("ca,ca->c", columns, self.linear[batch.relations[block], 1:])
        return offsets

    def keep_draw(self) -> None:
        self.draws.append((self.features.copy(), self.weights.copy(), self.linear.copy()))

    def record(self, cells: Cells, run: Run, *, scale: float = 1.0, shift: float = 0.0) -> LatentFeatures:
        """Return the kept draws, scoring `scale * score + shift`, with the features in use, commonest first."""
        features, weights, linear = map(np.stack, zip(*self.draws, strict=True))
        linear *= np.float32(scale)
        used = np.argsort(-features.sum(axis=(0, 1), dtype=np.float64), kind="stable")
        used = used[features.max(axis=(0, 1))[used] > 0.01]
        weights = weights.take(used, axis=2).take(used, axis=3) * np.float32(scale)
        attribute_weights = np.ascontiguousarray(cells.attributes.untied(linear[..., 1:], cells.symmetric))
        biases = linear[..., 0] + np.float32(shift)
        latent = LatentFeatures(features.take(used, axis=2), weights, biases, attribute_weights, cells.attributes)
        memberships = latent.memberships
        run.fact("features in use", latent.n_used)
        run.fact("features per node", float(memberships.sum(dtype=np.float64)) / cells.n_nodes)
        if np.ptp(memberships, axis=0).max(initial=0) < 0.2:
            warn("The latent features collapsed: all nodes hold the same ones. The graph may be too small or random.")
        return latent


def prepare(cells: Cells, n_features: int, n_sampled: int, run: Run) -> Cells:
    """Refuse a graph that cannot be learned or held, and list its non-links if a sample could hold them all."""
    if cells.n_links in (0, cells.n_known):
        lacking = "non-links: every known pair is linked" if cells.n_links else "links"
        raise InputError(f"Latent features are learned from links and non-links, and this graph has no {lacking}.")
    width, n_columns = padded(n_features), cells.attributes.width()
    state = cells.n_nodes * width + cells.n_relations * (width**2 + n_columns)
    sample = min(n_sampled, cells.n_known) * (20 + width + 3 * n_columns)
    run.need(4 * (8 * state + 3 * min(_KEPT_NUMBERS, 50 * state) + sample + 25 * len(cells.sources)))
    return cells.spelled_out() if cells.n_known <= n_sampled else cells


def is_kept(state: LatentState, step: int, first: int, n_steps: int, most: int) -> bool:
    """Kept draws are evenly spaced from step `first` to the last, and fewer for a large model."""
    count = np.clip(_KEPT_NUMBERS // (state.features.size + state.weights.size + state.linear.size), 1, most)
    return step in np.linspace(n_steps - 1, first, count).round()


def cells_per_call(state: LatentState) -> int:
    return _CALL_WORK // (state.features.shape[1] ** 2 + state.linear.shape[1] + 500)


def node_batches(cells: Cells, state: LatentState, rng: np.random.Generator, most_cells: float = np.inf) -> list[Array]:
    """Shuffle the nodes into batches, each a short kernel call, that visit about `most_cells` cells at most."""
    nodes = rng.permutation(cells.n_nodes).astype(np.int32)
    starts = starts_of(cells.visit_sizes()[nodes] + 1)
    batches = balanced_blocks(starts, cells_per_call(state))
    return [nodes[batch] for batch in batches if starts[batch.start] < most_cells]
