"""One sweep of the Gibbs sampler of the latent feature relational model (Miller, Griffiths and Jordan, 2009)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from thali.links.fit.latent._kernels import (
    AugmentedCells,
    Bilinear,
    augment,
    draw_coefficients,
    draw_features,
    draw_weights,
)
from thali.links.fit.latent.cells import Batch, Cells
from thali.links.fit.latent.prior import BIAS_SCALE, VARIANCE
from thali.links.fit.latent.state import LatentState, cells_per_call, node_batches
from thali.model.run import Run
from thali.numerics.arrays import single
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks


@dataclass(frozen=True, eq=False)
class Chain:
    """The cells that a chain is conditioned on, and its moves."""

    cells: Cells
    batches: list[Batch]  # of each relation
    shift: float  # of the bias, for the non-links that are left out
    run: Run

    @classmethod
    def of(cls, cells: Cells, n_sampled: int, run: Run) -> Self:
        batch, shift = cells.sample(n_sampled, generator(run.seed, 0)), 0.0
        if cells.linked is None:  # under a logistic likelihood, leaving out non-links at random moves only the bias
            shift = -math.log(batch.counts.max())
        return cls(cells.listing(batch), batch.by_relation(cells.n_relations), shift, run)

    def draw_features(self, state: LatentState, step: int, n_features: int, share: float) -> None:
        """Draw the memberships in the first columns. `share` is the concentration over the number of columns."""
        rng, key, bilinear = generator(self.run.seed, step, 0), key_of(self.run.seed, step, 1), state.bilinear()
        holders = state.features[:, :n_features].sum(axis=0, dtype=np.float64)
        for nodes in node_batches(self.cells, state, rng):
            visits = self.cells.visit(nodes, rng)
            draw_features(visits, state.offsets(self.cells, visits.cells), bilinear, holders, share, key)

    def draw_weights(self, state: LatentState, step: int) -> float:
        """Draw all the weights and linear terms. Return the logistic loss before that."""
        draw = partial(self._draw_relation, state, state.bilinear(), step)
        return sum(self.run.workers.map(draw, range(len(self.batches))))

    def draw_priors(self, state: LatentState, step: int) -> None:
        """Draw the weights' priors, and then anew the weights of empty columns, which had no say in them."""
        rng, is_used = generator(self.run.seed, step, 4), state.features.any(axis=0)
        is_idle = ~np.outer(is_used, is_used)
        for relation, weights in enumerate(state.weights):
            prior = state.priors[relation].redrawn(weights[np.ix_(is_used, is_used)], self.cells.symmetric, rng)
            means, variances = prior.moments(np.eye(len(weights), dtype=bool))
            noise = rng.standard_normal(weights.shape)
            noise = np.triu(noise) + np.triu(noise, 1).T if self.cells.symmetric else noise
            state.priors[relation], weights[is_idle] = prior, (means + noise * variances**0.5)[is_idle]

    def _draw_relation(self, state: LatentState, bilinear: Bilinear, step: int, relation: int) -> float:
        cells, batch = self.cells, self.batches[relation]
        count, width = len(batch.signs), state.features.shape[1]
        keys = generator(self.run.seed, step, 2, relation).integers(1 << 32, 1 << 62, size=3).tolist()
        precisions, gradients = np.empty((2, count), np.float32)
        regression = AugmentedCells(batch, precisions, gradients, bool(cells.symmetric))
        offsets, loss = state.offsets(cells, batch), 0.0
        for block in blocks(count, cells_per_call(state)):
            part = AugmentedCells(batch.take(block), precisions[block], gradients[block], regression.symmetric)
            loss += augment(part, offsets[block], bilinear, keys[0] + block.start)

        design = np.ones((state.linear.shape[1], count), np.float32)
        design[1:] = cells.attributes.columns(batch.sources, batch.targets, cells.symmetric).T
        prior = np.tile(single([0, VARIANCE]), (len(design), 1))
        prior[0, 1] *= BIAS_SCALE**2
        draw_coefficients(design, precisions, gradients, state.linear[relation], prior, keys[1])
        prior = single(np.dstack(state.priors[relation].moments(np.eye(width, dtype=bool))))
        for rows in blocks(width, 8 * cells_per_call(state) // (count + 1)):
            draw_weights(regression, state.features, state.weights[relation], prior, rows.start, rows.stop, keys[2])
        return loss
