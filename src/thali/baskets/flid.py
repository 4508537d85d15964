"""FLID, the facility location diversity model of Tschiatschek, Djolonga and Krause (AISTATS 2016)."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from thali.baskets._nce import JITTERS, Noise, Parameters, contrast, fill_aliases
from thali.baskets.base import SetModel
from thali.baskets.corpus import Corpus
from thali.baskets.flic import Flic
from thali.baskets.modular import log_odds
from thali.model.run import Run
from thali.model.settings import setting
from thali.numerics.arrays import Array, aligned_zeros
from thali.numerics.simd import LANES, padded
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks

_STAGE = "FLID"
_JITTER = 0.001  # weights start below this, and are redrawn below it when a step makes them negative
_ROUND_WORK = 8_000_000  # vectors that a replica updates between merges
_MOST_REPLICAS = 4


@dataclass
class _State:
    parameters: Parameters
    round: int = 0


@dataclass(kw_only=True, eq=False)
class FLID(SetModel):
    """Items have a utility, and a set is penalised where its items share a latent dimension.

    It is trained to tell the data from `noise_ratio` times as many sets of independent items, for `epochs` passes
    over both. It can push items apart but not draw them together, so `BasketModel` completes baskets better.
    """

    n_dimensions: int = setting(10, least=1, most=10_000)
    noise_ratio: float = setting(10, above=0, most=1_000_000)
    epochs: int = setting(20, least=1)
    optimizer: Literal["adagrad", "sgd"] = "adagrad"

    @property
    def utilities_(self) -> Array:
        """One for each of `items_`."""
        return self._flic.utilities.copy()

    @property
    def weights_(self) -> Array:
        """Items x dimensions, none negative."""
        return self._flic.weights[:, self._flic.signs != 0]

    def log_partition(self, *, return_error: bool = False) -> float | tuple[float, float]:
        """Return log Z: exact where that is quick, else by annealed importance sampling.

        `return_error=True` also returns its standard error, which is 0 where it is exact.
        """
        (log_empty,), (error,) = self.log_prob([[]], return_error=True)  # the empty set's weight is 1
        return (-float(log_empty), float(error)) if return_error else -float(log_empty)

    def _train(self, corpus: Corpus, run: Run) -> Flic:
        sets, width = corpus.sets, padded(self.n_dimensions)
        run.need(corpus.n_items * width * 8 * (2 + min(run.workers.count, _MOST_REPLICAS)))
        rates = np.logaddexp(0, log_odds(corpus))  # of the Poisson counts that are above 0 with the items' frequencies
        noise = self._noise(rates, run.seed)
        state = run.resume(_STAGE, _State) or _State(self._start(corpus.n_items, noise, run.seed))

        n_steps = round(self.epochs * len(sets) * (1 + self.noise_ratio))
        round_steps = max(int(_ROUND_WORK / ((rates.sum() + 4) * (width / LANES + 2))), 1)
        # Short fits gain nothing from threads, and then do not depend on their number.
        n_replicas = max(1, min(run.workers.count, _MOST_REPLICAS, n_steps // (8 * round_steps)))
        stretches = blocks(n_steps, round_steps)
        rounds = [stretches[block] for block in blocks(len(stretches), n_replicas)]

        def train_replica(stretch: slice) -> tuple[Parameters, float]:
            count = stretch.stop - stretch.start
            parameters = Parameters(state.parameters.excesses.copy(), aligned_zeros(state.parameters.weights.shape))
            parameters.weights[:] = state.parameters.weights
            step = 1.0 if self.optimizer == "adagrad" else 0.01 / ((stretch.start + stretch.stop) / 2) ** 0.1
            key = key_of(run.seed, 4, stretch.start)
            return parameters, contrast(parameters, noise, sets.starts, sets.indices, count, step, key) / count

        with run.stage("Training", len(rounds) - state.round) as advance:
            while state.round < len(rounds):
                replicas, errors = zip(*run.workers.map(train_replica, rounds[state.round]), strict=True)
                state = _State(
                    Parameters(*(sum(arrays) / len(arrays) for arrays in zip(*replicas, strict=True))), state.round + 1
                )
                run.trace("training error", state.round, float(np.mean(errors)))
                run.keep(_STAGE, state, done=state.round == len(rounds))
                advance(1)
        utilities = (log_odds(corpus) + state.parameters.excesses[0, :-1]).astype(np.float32)
        return Flic.without_pairs(utilities, state.parameters.weights[0].copy(), noise.is_used)

    def _noise(self, rates: Array, seed: int) -> Noise:
        mean = rates.sum()
        draws = np.arange(1, mean + 10 * np.sqrt(mean) + 10)
        poisson = np.exp(np.append(0, np.cumsum(np.log(mean / draws))) - mean)
        turns = _aliases(np.append(1, self.noise_ratio * poisson))
        jitters = generator(seed, 5).uniform(0, _JITTER, JITTERS + LANES).astype(np.float32)
        is_used = (np.arange(padded(self.n_dimensions)) < self.n_dimensions).astype(np.float32)
        return Noise(turns, _aliases(rates), math.log(self.noise_ratio), jitters, is_used)

    def _start(self, n_items: int, noise: Noise, seed: int) -> Parameters:
        """Start from the noise itself, but for tiny weights."""
        depth = 2 if self.optimizer == "adagrad" else 1
        excesses = np.ones((depth, n_items + 1), np.float32)
        weights = np.ones((depth, n_items, len(noise.is_used)), np.float32)
        excesses[0] = 0
        weights[0] = generator(seed, 2).uniform(0, _JITTER, weights.shape[1:]) * noise.is_used
        return Parameters(excesses, weights)


def _aliases(weights: Array) -> Array:
    aliases = np.zeros((len(weights), 2), np.uint32)
    fill_aliases(weights / weights.mean(), np.argsort(weights, kind="stable"), aliases)
    return aliases
