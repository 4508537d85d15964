"""The latent feature relational model (Miller, Griffiths and Jordan, 2009), by Gibbs sampling."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from thali.links.fit.latent._kernels import (
    AugmentedCells,
    Bilinear,
    augment,
    draw_coefficients,
    draw_features,
    draw_weights,
)
from thali.links.fit.latent.births import birth_or_death
from thali.links.fit.latent.cells import Batch, Cells
from thali.links.fit.latent.start import clustered, overlapping
from thali.links.fit.latent.state import LatentState, cells_per_call, is_kept, node_batches, prepare
from thali.links.record.latent import LatentFeatures
from thali.model.run import Run
from thali.numerics.arrays import Array, starts_of
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks

PRIOR_VARIANCE = 4.0
BIAS_SCALE = 2.5  # the bias's prior is this much wider, since links are rare
_SETTLING = 10  # draws of the weights before the features may move
_PILOT = 12  # sweeps of a short chain that tries one number of features
_SIZES = (2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 181, 256, 362, 512)
_TURNS = 5  # sweeps in which each column is offered one birth or death
_DRAWS = 50


@dataclass(frozen=True, eq=False)
class _Chain:
    """The cells that a chain is conditioned on, and its moves."""

    cells: Cells
    batches: list[Batch]  # of each relation
    share: float  # the concentration over the number of columns
    run: Run

    def sweep(self, state: LatentState, step: int, n_features: int) -> float:
        """Draw the memberships in the first columns, then all the weights. Return the logistic loss between the two."""
        if step >= _SETTLING:
            _draw_features(state, self.cells, n_features, self.share, self.run.seed, step)
        draw = partial(_draw_relation, state, self.cells, state.bilinear(), self.run.seed, step)
        return sum(self.run.workers.map(draw, enumerate(self.batches)))

    def start(self, most: int) -> LatentState:
        """Run short chains with ever more features, until two in a row explain the links no better. Keep the best."""
        pilots: list[tuple[float, LatentState]] = []
        for size in [size for size in _SIZES if size < most] + [most]:
            features = overlapping(self.cells, size, generator(self.run.seed, 1, size))
            pilot = LatentState.start(self.cells, features, PRIOR_VARIANCE)
            loss = [self.sweep(pilot, step, features.shape[1]) for step in range(_SETTLING + _PILOT)][-1]
            pilots.append((self._description_length(pilot.features, loss), pilot))
            if (best := int(np.argmin([length for length, _ in pilots]))) < len(pilots) - 2:
                break
        pilot, state = (
            pilots[best][1],
            LatentState.start(self.cells, np.zeros((self.cells.n_nodes, most)), PRIOR_VARIANCE),
        )
        own = slice(pilot.features.shape[1])
        state.features[:, own], state.weights[:, own, own], state.linear[:] = (
            pilot.features,
            pilot.weights,
            pilot.linear,
        )
        return state

    def _description_length(self, features: Array, loss: float) -> float:
        """Return the nats that encode the features, the weights as precisely as the cells fix them, and the cells."""
        from scipy.special import entr

        shares = features.mean(axis=0, dtype=np.float64)
        precisions = np.outer(shares, shares) * loss / 3  # a logistic loss is about thrice its curvature
        weights = np.log1p(PRIOR_VARIANCE * precisions).sum() / (4 if self.cells.symmetric else 2)
        return float(len(features) * (entr(shares) + entr(1 - shares)).sum() + weights + loss)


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
    batches = [batch.take(slice(*ends)) for ends in pairwise(starts)]
    chain = _Chain(cells, batches, concentration / max_features, run)

    def sweep(state: LatentState, step: int) -> None:
        n_open, rng = max_features, generator(run.seed, step, 3)
        if cells.n_relations == 1 and step < _SETTLING + sweeps // 8:
            # Empty columns stay shut at first, or they would fill with the faults of features that have yet to settle.
            n_open = int(np.flatnonzero(state.features.any(axis=0)).max(initial=0)) + 1
        elif cells.n_relations == 1:
            for column in range(step % _TURNS, max_features, _TURNS):
                birth_or_death(state, cells, batch, column, chain.share, rng)
        loss = chain.sweep(state, step, n_open)
        run.trace(
            "objective: negative log joint density", step, loss + _penalty(state, cells, max_features, chain.share)
        )
        if is_kept(state, step, _SETTLING + sweeps // 4, _SETTLING + sweeps, _DRAWS):
            state.keep_draw()

    def start() -> LatentState:
        return chain.start(max_features) if cells.n_relations == 1 else _nested_start(cells, max_features, run.seed)

    state = run.iterate("Sampling latent features", LatentState, start, sweep, _SETTLING + sweeps)
    return state.record(cells, run, shift=shift)


def _nested_start(cells: Cells, n_features: int, seed: int) -> LatentState:
    """Start from 2, 4, 8... clusters at once: among many relations, a chain seldom finds a feature itself."""
    sizes, rng = [2**level for level in range(1, n_features.bit_length() - 1)], generator(seed, 1)
    sizes.append(n_features - sum(sizes))
    return LatentState.start(cells, np.hstack([clustered(cells, size, rng) for size in sizes]), PRIOR_VARIANCE)


def _penalty(state: LatentState, cells: Cells, n_features: int, share: float) -> float:
    """Return minus the log of the prior, up to a constant, without the weights that only empty columns meet."""
    from scipy.special import betaln

    holders = state.features[:, :n_features].sum(axis=0, dtype=np.float64)
    used = np.flatnonzero(holders)
    weights = state.weights[:, used[:, None], used]
    terms = np.triu(weights) if cells.symmetric else weights, state.linear[:, 0] / BIAS_SCALE, state.linear[:, 1:]
    squares = sum(np.sum(term**2, dtype=np.float64) for term in terms)
    return float(
        squares / (2 * PRIOR_VARIANCE) - np.sum(np.log(share) + betaln(holders + share, cells.n_nodes - holders + 1))
    )


def _draw_features(state: LatentState, cells: Cells, n_features: int, share: float, seed: int, step: int) -> None:
    rng, key, bilinear = generator(seed, step, 0), key_of(seed, step, 1), state.bilinear()
    holders = state.features[:, :n_features].sum(axis=0, dtype=np.float64)
    for nodes in node_batches(cells, state, rng):
        visits = cells.visit(nodes, rng)
        draw_features(visits, state.offsets(cells, visits.cells), bilinear, holders, share, key)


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
