"""Max-margin latent features by truncated variational inference (Zhu, 2012).

Scores are in units of the margin, so a margin m and a cost C become a cost of C m and a prior variance of 1 / m^2.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from thali.links.fit.latent._kernels import Machine, move_features, separate
from thali.links.fit.latent.cells import Batch, Cells
from thali.links.fit.latent.newton import Regression
from thali.links.fit.latent.prior import WeightPrior
from thali.links.fit.latent.start import clustered
from thali.links.fit.latent.state import LatentState, cells_per_call, is_kept, node_batches, prepare
from thali.links.record.latent import LatentFeatures
from thali.model.run import Run
from thali.numerics.arrays import Array, aligned_zeros, single
from thali.numerics.buffet import Sticks
from thali.numerics.streams import generator
from thali.numerics.threads import blocks

_FEATURE_STEP = 0.5
_PASSES = 6
_ROUNDING = 0.25  # of the hinge's kink for Newton's method, in margins
_NEWTON_STEPS = (8, 2)  # in the first round, and in later ones
_SET_ASIDE = -0.5  # a cell with no dual and a shortfall below this is skipped by the later passes
_VISITED = 16_000_000  # cells in a round's feature step, past which it takes only some of the nodes
_DRAWS = 12
_LOG_ODDS = 2.0  # that a score of one margin stands for


@dataclass(frozen=True)
class MarginPlan:
    max_features: int = 32
    concentration: float = 3.0
    margin: float = 3.0
    cost: float | None = None  # None: 1, and the weights' prior variance is learned
    rounds: int = 20


def sample_size(cells: Cells) -> int:
    return min(300_000 + 20_000 * cells.n_relations, 1_000_000, 100_000_000 // (1 + cells.attributes.width()))


def fit_latent(
    cells: Cells, run: Run, plan: MarginPlan, find: Callable[[Cells], Array | None] = lambda _: None
) -> LatentFeatures:
    """Alternate between the weights, the buffet's sticks and the memberships, and keep the later rounds.

    Features that `find` returns are refined by exact steps. Without them, the fit takes the paper's rougher steps from
    `max_features` clusters, and its average over the rounds smooths them.
    """
    n_sampled = sample_size(cells)
    cells = prepare(cells, plan.max_features, n_sampled, run)
    # Links are rare, so they cost more; equal totals for the two classes would overdo it.
    odds = (cells.n_known - cells.n_links) / cells.n_links
    link_cost = plan.margin * (1.0 if plan.cost is None else plan.cost)
    costs = single([link_cost / max(odds / 4, odds**0.5), link_cost])

    def update(state: LatentState, step: int) -> None:
        rng = generator(run.seed, step)
        if step:
            _update_features(state, cells, costs, plan, rng)
        hinge = _update_weights(state, cells, cells.sample(n_sampled, rng), costs, step, rng)
        run.trace("objective: hinge plus KL", step, hinge + _divergence(state, plan))
        if plan.cost is None:
            state.prior_variance = _learned_variance(state, cells.symmetric, plan)
        if is_kept(state, step, plan.rounds // 3, plan.rounds, _DRAWS):
            state.keep_draw()

    def start() -> LatentState:
        if (found := find(cells)) is not None:
            return replace(LatentState.start(cells, found, plan.margin**-2), is_exact=True)
        return _clustered_start(cells, plan, generator(run.seed))

    state = run.iterate("Learning latent features", LatentState, start, update, plan.rounds)
    run.fact("prior variance of the weights", state.prior_variance * plan.margin**2)
    return state.record(cells, run, scale=_LOG_ODDS)


def _clustered_start(cells: Cells, plan: MarginPlan, rng: np.random.Generator) -> LatentState:
    # A feature that nobody holds gets no weights and so no holders: a little noise keeps them all alive.
    noise = rng.random((cells.n_nodes, plan.max_features), np.float32) / 10
    return LatentState.start(cells, np.maximum(clustered(cells, plan.max_features, rng), noise), plan.margin**-2)


def _cell_costs(batch: Batch, costs: Array) -> Array:
    return batch.counts * np.where(batch.signs > 0, costs[1], costs[0])


def _update_features(
    state: LatentState, cells: Cells, costs: Array, plan: MarginPlan, rng: np.random.Generator
) -> None:
    logits, bilinear = Sticks.given(state.features[:, : state.n_features], plan.concentration).logits, state.bilinear()
    for nodes in node_batches(cells, state, rng, _VISITED):
        visits = cells.visit(nodes, rng)
        offsets = state.offsets(cells, visits.cells)
        move_features(
            visits, offsets, _cell_costs(visits.cells, costs), bilinear, logits, _FEATURE_STEP, state.is_exact
        )


def _update_weights(
    state: LatentState, cells: Cells, batch: Batch, costs: Array, step: int, rng: np.random.Generator
) -> float:
    """Solve the support vector machines on a batch. Return the loss then."""
    count = len(batch.signs)
    attributes = cells.attributes.columns(batch.sources, batch.targets, cells.symmetric)
    machine = Machine(
        batch,
        columns=np.hstack([np.ones((count, 1), np.float32), attributes]),
        bounds=_cell_costs(batch, costs) * np.float32(state.prior_variance),
        duals=np.zeros(count, np.float32),
        shortfalls=np.zeros(count, np.float32),
        weights=aligned_zeros(state.weights.shape),
        linear=np.zeros_like(state.linear),
        symmetric=bool(cells.symmetric),
    )
    if state.is_exact:
        _solve_by_newton(state, cells, batch, costs, _NEWTON_STEPS[step > 0])
    else:
        _solve_by_duals(state, machine, (1 + step) ** -0.5, rng)
    nothing = np.zeros(count, np.float32)  # with duals bounded by zero, a pass only measures the shortfalls
    machine = machine._replace(bounds=nothing, duals=nothing, weights=state.weights, linear=state.linear)
    for block in blocks(count, cells_per_call(state)):
        separate(machine, state.features, np.arange(block.start, block.stop))
    return float(np.sum(_cell_costs(batch, costs) * np.maximum(machine.shortfalls, 0), dtype=np.float64))


def _solve_by_duals(state: LatentState, machine: Machine, rate: float, rng: np.random.Generator) -> None:
    """Move the weights some way towards what a few passes of dual coordinate descent find."""
    for _ in range(_PASSES):
        order = rng.permutation(np.flatnonzero((machine.duals > 0) | (machine.shortfalls > _SET_ASIDE)))
        for block in blocks(len(order), cells_per_call(state)):
            separate(machine, state.features, order[block])
    solved = (machine.weights + machine.weights.transpose(0, 2, 1)) / 2 if machine.symmetric else machine.weights
    state.weights += rate * (solved - state.weights)
    state.linear += rate * (machine.linear - state.linear)


def _solve_by_newton(state: LatentState, cells: Cells, batch: Batch, costs: Array, steps: int) -> None:
    """With few features and noisy links, dual coordinate descent would need thousands of passes."""
    features = single(state.features[:, : state.n_features])
    for relation, own in enumerate(batch.by_relation(cells.n_relations)):
        weights = state.weights[relation, : state.n_features, : state.n_features]
        coefficients = np.append(weights, state.linear[relation]) / _ROUNDING
        regression = replace(
            Regression.of(cells, own, features, WeightPrior()),
            precisions=np.full(len(coefficients), _ROUNDING**2 / state.prior_variance),
            costs=_cell_costs(own, costs) * _ROUNDING,
            margin=1 / _ROUNDING,
        )
        for _ in range(steps):
            coefficients = regression.stepped(coefficients)[0]
        weights[:], state.linear[relation] = regression.split(coefficients * _ROUNDING)


def _divergence(state: LatentState, plan: MarginPlan) -> float:
    """Return the posterior's divergence from the prior. The weights' posterior has the prior's variance."""
    memberships = state.features[:, : state.n_features]
    buffet = Sticks.given(memberships, plan.concentration).penalty(memberships)
    return buffet + _squares(state) / (2 * state.prior_variance)


def _squares(state: LatentState) -> float:
    return float(np.sum(state.weights**2, dtype=np.float64) + np.sum(state.linear**2, dtype=np.float64))


def _learned_variance(state: LatentState, symmetric: bool, plan: MarginPlan) -> float:
    """Take a mean-field step for the weights' variance, under a gamma prior on its inverse worth two weights."""
    pairs = state.n_features * (state.n_features + 1) // 2 if symmetric else state.n_features**2
    count = len(state.weights) * pairs + state.linear.size
    return float(2 * plan.margin**-2 + _squares(state) + count * state.prior_variance) / (count + 2)
