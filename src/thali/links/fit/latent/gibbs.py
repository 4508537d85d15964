"""The latent feature relational model (Miller, Griffiths and Jordan, 2009), by Gibbs sampling."""

import numpy as np

from thali.links.fit.latent.births import birth_or_death
from thali.links.fit.latent.cells import Cells
from thali.links.fit.latent.chain import Chain
from thali.links.fit.latent.cliques import add_cliques
from thali.links.fit.latent.prior import BIAS_SCALE, VARIANCE
from thali.links.fit.latent.search import MOST_RELATIONS, FeatureSearch
from thali.links.fit.latent.start import nested
from thali.links.fit.latent.state import LatentState, is_kept, prepare
from thali.links.record.latent import LatentFeatures
from thali.model.run import Run
from thali.numerics.streams import generator

SWEEPS = 200
_SETTLING = 10  # draws of the weights before features that come without any may move
_LEAST_WORTH = 0.5  # of a first clique, which the chain may yet grow or delete
_TURNS = 5  # sweeps in which each column is offered one birth or death
_DRAWS = 50


def sample_latent(cells: Cells, run: Run, *, max_features: int, concentration: float, sweeps: int) -> LatentFeatures:
    """Run one chain from the features that a search finds, and keep evenly spaced draws of its last three quarters."""
    n_sampled = max(300_000, 5 * len(cells.sources))
    chain = Chain.of(prepare(cells, max_features, n_sampled, run), n_sampled, run)
    cells, share = chain.cells, concentration / max_features

    def start() -> LatentState:
        if cells.n_relations > MOST_RELATIONS:
            state = LatentState.start(cells, nested(cells, max_features, generator(run.seed, 1)))
            for step in range(sweeps, sweeps + _SETTLING):
                chain.draw_weights(state, step)
            return state
        with run.stage("Counting the features"):
            found = FeatureSearch(chain, max_features, concentration, sweeps / SWEEPS).best().state
            state = found.with_columns(cells, np.arange(found.n_features), max_features)
            add_cliques(chain, state, concentration, _LEAST_WORTH, generator(run.seed, 2))
        return state

    def sweep(state: LatentState, step: int) -> None:
        chain.draw_priors(state, step)
        if cells.n_relations == 1:
            rng = generator(run.seed, step, 3)
            for column in range(step % _TURNS, max_features, _TURNS):
                birth_or_death(state, cells, chain.batches[0], column, share, rng)
        chain.draw_features(state, step, max_features, share)
        loss = chain.draw_weights(state, step)
        run.trace("objective: negative log joint density", step, loss + _penalty(state, cells, max_features, share))
        if is_kept(state, step, sweeps // 4, sweeps, _DRAWS):
            state.keep_draw()

    state = run.iterate("Sampling latent features", LatentState, start, sweep, sweeps)
    return state.record(cells, run, shift=chain.shift)


def _penalty(state: LatentState, cells: Cells, n_features: int, share: float) -> float:
    """Return minus the log of the prior, up to a constant, without the weights that only empty columns meet."""
    from scipy.special import betaln

    holders = state.features[:, :n_features].sum(axis=0, dtype=np.float64)
    used = np.flatnonzero(holders)
    penalty = -np.sum(np.log(share) + betaln(holders + share, cells.n_nodes - holders + 1))
    for weights, prior in zip(state.weights[:, used[:, None], used], state.priors, strict=True):
        means, variances = prior.moments(np.eye(len(used), dtype=bool))
        terms = ((weights - means) ** 2 / variances + np.log(variances / VARIANCE)) / 2
        penalty += np.sum(np.triu(terms) if cells.symmetric else terms) + prior.own_mean**2 / (2 * VARIANCE)
    squares = np.sum((state.linear[:, 0] / BIAS_SCALE) ** 2) + np.sum(state.linear[:, 1:] ** 2)
    return float(penalty + squares / (2 * VARIANCE))
