"""The latent feature relational model (Miller, Griffiths and Jordan, 2009), by Gibbs sampling."""

import math
from dataclasses import replace
from functools import partial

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
from thali.links.fit.latent.state import LatentState, cells_per_call, clustered, is_kept, node_batches, prepare
from thali.links.record.latent import LatentFeatures
from thali.model.run import Run
from thali.numerics.arrays import starts_of
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks

PRIOR_VARIANCE = 4.0
BIAS_SCALE = 2.5  # the bias's prior is this much wider, since links are rare
_SETTLING = 10  # draws of the weights before the features may move
_DRAWS = 50


def sample_latent(cells: Cells, run: Run, *, max_features: int, concentration: float, sweeps: int) -> LatentFeatures:
    """Run one chain, and keep evenly spaced draws from its last three quarters."""
    n_sampled = max(300_000, 5 * len(cells.sources))
    cells = prepare(cells, max_features, n_sampled, run)
    batch, shift = cells.sample(n_sampled, generator(run.seed, 0)), 0.0
    if cells.linked is None:
        # Under a logistic likelihood, leaving out non-links at random moves only the bias.
        shift = -math.log(batch.counts.max())
        linked = batch.signs > 0
        cells = replace(cells, sources=batch.sources, targets=batch.targets, relations=batch.relations, linked=linked)
    starts = starts_of(np.bincount(batch.relations, minlength=cells.n_relations))
    batch = batch.take(np.argsort(batch.relations, kind="stable"))
    relations = [(r, batch.take(slice(starts[r], starts[r + 1]))) for r in range(cells.n_relations)]

    def sweep(state: LatentState, step: int) -> None:
        if step >= _SETTLING:
            _draw_features(state, cells, max_features, concentration, run.seed, step)
        losses = run.workers.map(partial(_draw_relation, state, cells, state.bilinear(), run.seed, step), relations)
        run.trace("logistic loss", step, sum(losses) / len(batch.signs))
        if is_kept(state, step, _SETTLING + sweeps // 4, _SETTLING + sweeps, _DRAWS):
            state.keep_draw()

    start = partial(_start, cells, max_features, generator(run.seed, 1))
    state = run.iterate("Sampling latent features", LatentState, start, sweep, _SETTLING + sweeps)
    return state.record(cells, run, shift=shift)


def _start(cells: Cells, n_features: int, rng: np.random.Generator) -> LatentState:
    """Start from 2, 4, 8... clusters at once: among many relations, a chain seldom finds broad features itself."""
    sizes = [2**level for level in range(1, n_features.bit_length() - 1)]
    sizes.append(n_features - sum(sizes))
    return LatentState.start(cells, np.hstack([clustered(cells, size, rng) for size in sizes]), PRIOR_VARIANCE)


def _draw_features(
    state: LatentState, cells: Cells, n_features: int, concentration: float, seed: int, step: int
) -> None:
    rng, key, bilinear = generator(seed, step, 0), key_of(seed, step, 1), state.bilinear()
    holders = state.features[:, :n_features].sum(axis=0, dtype=np.float64)
    for nodes in node_batches(cells, state, rng):
        visits = cells.visit(nodes, rng)
        draw_features(visits, state.offsets(cells, visits.cells), bilinear, holders, concentration / n_features, key)


def _draw_relation(
    state: LatentState, cells: Cells, bilinear: Bilinear, seed: int, step: int, job: tuple[int, Batch]
) -> float:
    """Draw one relation's weights and linear terms. Return the logistic loss of its cells before the draw."""
    relation, batch = job
    count, width = len(batch.signs), state.features.shape[1]
    keys = generator(seed, step, 2, relation).integers(1 << 32, 1 << 62, size=3).tolist()
    precisions, gradients = np.empty((2, count), np.float32)
    regression = AugmentedCells(batch, precisions, gradients, 1 / state.prior_variance, bool(cells.symmetric))
    offsets, loss = state.offsets(cells, batch), 0.0
    for block in blocks(count, cells_per_call(state)):
        part = regression._replace(cells=batch.take(block), precisions=precisions[block], gradients=gradients[block])
        loss += augment(part, offsets[block], bilinear, keys[0] + block.start)

    design = np.full((state.linear.shape[1], count), BIAS_SCALE, np.float32)
    design[1:] = cells.attributes.columns(batch.sources, batch.targets, cells.symmetric).T
    linear = state.linear[relation]
    linear[0] /= BIAS_SCALE
    draw_coefficients(design, precisions, gradients, linear, regression.prior_precision, keys[1])
    linear[0] *= BIAS_SCALE
    for rows in blocks(width, 8 * cells_per_call(state) // (count + 1)):
        draw_weights(regression, state.features, state.weights[relation], rows.start, rows.stop, keys[2])
    return loss
