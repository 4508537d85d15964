"""Finding how many features a graph has, and a good set of them, by description length.

A chain that moves one membership at a time seldom mends a feature that is split in two, or mixed with another. So
whole features are changed, and a change stays if a short fit from it describes the graph more briefly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thali.links.fit.latent.chain import Chain
from thali.links.fit.latent.newton import Regression
from thali.links.fit.latent.relaxation import OWN_WEIGHT, relax
from thali.links.fit.latent.start import overlapping
from thali.links.fit.latent.state import LatentState
from thali.numerics.arrays import Array, single
from thali.numerics.streams import generator

MOST_RELATIONS = 8  # each is solved apart. With more, a search is slow, and using every column predicts better
_FIRST_SIZE, _GROWTH = 4, 1.6
_WORK, _MOST_CHANGES = 700_000, 50  # cells times the changes that are tried, and a limit on those
_RELATION_WORK = 2000  # what a relation costs beside its cells, in cells
_RELAXED_WORK, _RELAXED_STEPS = 6_000_000, (40, 200)  # cells times steps, and the limits on the steps
_MOST_SWEEPS = 10
_CLEAR = 3  # nats by which a description must shorten
_PATIENCE = 2  # rounds of changes in which none helps
_SHARE = 0.1  # holders that the prior adds to each feature's
_FIRST_STEP = 1 << 20  # keeps the search's random streams apart from the chain's


class Pilot(NamedTuple):
    length: float  # nats
    state: LatentState  # whose features are all in use

    @property
    def features(self) -> Array:
        return self.state.features[:, : self.state.n_features]

    @property
    def weights(self) -> Array:
        return self.state.weights[:, : self.state.n_features, : self.state.n_features]


class FeatureSearch:
    def __init__(self, chain: Chain, most: int, concentration: float, effort: float) -> None:
        """`effort` is the length of the fit over its usual length. A shorter fit gets a shorter search."""
        self._chain, self._cells, self._most, self._concentration = chain, chain.cells, most, concentration
        self._rng, self._step = generator(chain.run.seed, 1), _FIRST_STEP
        work = len(chain.cells.sources) + _RELATION_WORK * chain.cells.n_relations
        self._n_changes = int(effort * min(_WORK // work, _MOST_CHANGES))
        self._n_relaxed = int(np.clip(min(effort * _RELAXED_STEPS[1], _RELAXED_WORK / work), *_RELAXED_STEPS))

    def best(self) -> Pilot:
        best = self._best_size()
        changes = self._changes(best)
        for _ in range(self._n_changes):
            if (start := next(changes, None)) is None:
                break
            pilot = self._tried(start)
            if pilot.length < best.length - _CLEAR:
                best, changes = pilot, self._changes(pilot)
        return best

    def _best_size(self) -> Pilot:
        """Try ever more features from the links' singular vectors, until two sizes in a row do no better."""
        pilots: list[Pilot] = []
        size = min(_FIRST_SIZE, self._most)
        while True:
            pilots.append(self._tried(self._afresh(overlapping(self._cells, size, self._rng))))
            best = int(np.argmin([pilot.length for pilot in pilots]))
            if size == self._most or best < len(pilots) - 2:
                return pilots[best]
            size = min(round(size * _GROWTH), self._most)

    def _changes(self, pilot: Pilot) -> Iterator[LatentState]:
        """Yield starts that add features, drop a weak one, merge two like ones, replace some, or replace all."""
        features, count = pilot.features, pilot.state.n_features
        gram = features.T @ features + np.eye(count)
        # What each feature adds to the scores, as a source and as a target.
        roles = np.hstack([each @ np.linalg.cholesky(gram) for own in pilot.weights for each in (own, own.T)])
        weakest = np.argsort((roles**2).sum(axis=1) / np.linalg.inv(gram).diagonal())
        units = roles / (np.linalg.norm(roles, axis=1, keepdims=True) + 1e-9)
        pairs = np.transpose(np.triu_indices(count, 1))
        pairs = pairs[np.argsort(-(units @ units.T)[pairs[:, 0], pairs[:, 1]])]
        for turn in range(_PATIENCE):
            if count < self._most:
                yield self._carried(pilot, features, min(1 + turn + count // 8, self._most - count))
            if count > turn + 1:
                yield self._carried(pilot, np.delete(features, weakest[turn], axis=1), 0)
                merged = features[:, pairs[turn]].max(axis=1)
                yield self._carried(pilot, np.column_stack([np.delete(features, pairs[turn], axis=1), merged]), 0)
                dropped = self._rng.permutation(weakest[: count // 2 + 1])[: 1 + count // 4]
                yield self._carried(pilot, np.delete(features, dropped, axis=1), len(dropped))
            yield self._afresh(self._random(min(count + 1 + turn, self._most)))

    def _random(self, count: int) -> Array:
        return 0.4 * self._rng.random((self._cells.n_nodes, count), np.float32)

    def _afresh(self, features: Array) -> LatentState:
        state, count = LatentState.start(self._cells, features), features.shape[1]
        self._refit(state, 0, 3)
        state.weights[:, range(count), range(count)] = OWN_WEIGHT
        state.linear[:, 0] -= OWN_WEIGHT * np.sum(features.mean(axis=0) ** 2)
        return state

    def _carried(self, source: Pilot, features: Array, n_added: int) -> LatentState:
        """Start from some features, with weights that come close to the scores of `source`, and some random ones."""
        state = LatentState.start(self._cells, np.hstack([features, self._random(n_added)]))
        count, means = features.shape[1], (source.features.mean(axis=0), features.mean(axis=0))
        mix = np.linalg.solve(features.T @ features + np.eye(count), features.T @ source.features)
        weights = state.weights[:, :count, :count] = mix @ source.weights @ mix.T
        added = np.arange(count, count + n_added)
        state.weights[:, added, added] = OWN_WEIGHT
        state.linear[:], state.priors[:] = source.state.linear, source.state.priors
        state.linear[:, 0] += means[0] @ source.weights @ means[0] - means[1] @ weights @ means[1]
        return state

    def _tried(self, state: LatentState) -> Pilot:
        """Relax a start, and then alternate the weights and draws of the memberships while that helps."""
        from scipy.special import betaln

        count = state.n_features
        relax(self._chain, state, self._n_relaxed)
        self._refit(state, count, 2)
        lengths: list[float] = []
        while len(lengths) < 3 or (len(lengths) < _MOST_SWEEPS and lengths[-1] < min(lengths[:-2]) - _CLEAR):
            self._step += 1
            self._chain.draw_features(state, self._step, count, _SHARE)
            used = np.flatnonzero(state.features.any(axis=0))
            holders = state.features[:, used].sum(axis=0, dtype=np.float64)
            buffet = np.log(self._concentration) + betaln(holders, self._cells.n_nodes - holders + 1)
            lengths.append(self._refit(state, count, 1) - buffet.sum())
        return Pilot(float(np.mean(lengths[-2:])), state.with_columns(self._cells, used, len(used)))

    def _refit(self, state: LatentState, count: int, steps: int) -> float:
        """Improve the weights and their priors. Return the nats that encode the weights and the cells."""
        features, length, symmetric = single(state.features[:, :count]), 0.0, self._cells.symmetric
        used = np.flatnonzero(features.any(axis=0))
        for relation, batch in enumerate(self._chain.batches):
            prior, weights = state.priors[relation], state.weights[relation, :count, :count]
            regression = Regression.of(self._cells, batch, features, prior)
            coefficients = np.append(weights, state.linear[relation])
            for _ in range(steps):
                coefficients, scores = regression.stepped(coefficients)
            weights[:], state.linear[relation] = regression.split(coefficients)
            variances, curvatures = prior.moments(np.eye(count, dtype=bool))[1], regression.curvatures(scores)
            nats = np.log1p(variances * curvatures) / 2  # each weight is encoded as precisely as the cells fix it
            length += regression.objective(coefficients, scores) + np.sum(np.triu(nats) if symmetric else nats)
            if len(used):
                drawn = self._rng.normal(weights, (curvatures + 1 / variances) ** -0.5)
                state.priors[relation] = prior.redrawn(drawn[np.ix_(used, used)], symmetric, self._rng)
        return length
