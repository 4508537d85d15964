"""FLID, the facility location diversity model of Tschiatschek, Djolonga and Krause (AISTATS 2016)."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from thali.baskets.base import SetModel
from thali.baskets.contrast._kernels import JITTER, JITTERS, Noise, Parameters, contrast, fill_aliases
from thali.baskets.contrast.folding import folded_down, restart_twins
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
# Vectors that a replica updates between merges: enough to pay for copying it, and few enough for Ctrl-C.
_LEAST_ROUND_WORK, _MOST_ROUND_WORK = 8_000_000, 80_000_000
_MOST_REPLICAS = 4
_FOLDS = 6  # times, in the first half of a fit, that twin dimensions are restarted
_LEAST_WIDTH = 16  # that half trains at least this many dimensions, so that every group of items finds one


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

    n_dimensions: int = setting(10, least=1, most=1000)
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
        sets, n_trained = corpus.sets, max(self.n_dimensions, _LEAST_WIDTH)
        run.need(corpus.n_items * n_trained * 8 * (2 + min(run.workers.count, _MOST_REPLICAS)))
        rates = np.logaddexp(0, log_odds(corpus))  # of the Poisson counts that are above 0 with the items' frequencies
        noise = self._noise(rates, run.seed)
        state = run.resume(_STAGE, _State) or _State(self._start(corpus.n_items, n_trained, run.seed))
        rounds = self._rounds(corpus, rates.sum(), padded(n_trained), run.workers.count)
        *restarts, halfway = (math.ceil(len(rounds) * fold / (2 * _FOLDS)) for fold in range(1, _FOLDS + 1))

        def train_replica(steps: slice) -> tuple[Array, Array, float]:
            start, count = state.parameters, steps.stop - steps.start
            replica = Parameters(start.excesses.copy(), aligned_zeros(start.weights.shape), start.is_used)
            replica.weights[:] = start.weights
            step = self._step((steps.start + steps.stop) / 2, rounds[-1][-1].stop)
            errors = contrast(replica, noise, sets.starts, sets.indices, count, step, key_of(run.seed, 4, steps.start))
            return replica.excesses, replica.weights, errors / count

        with run.stage("Training", len(rounds) - state.round) as advance:
            for done in range(state.round + 1, len(rounds) + 1):
                replicas = run.workers.map(train_replica, rounds[done - 1])
                excesses, weights, error = (np.mean(parts, axis=0) for parts in zip(*replicas, strict=True))
                is_used = state.parameters.is_used
                if done == halfway:
                    weights, is_used = folded_down(weights, n_trained, self.n_dimensions), _mask(self.n_dimensions)
                elif done in restarts:
                    restart_twins(weights, generator(run.seed, 3, done))
                state = _State(Parameters(excesses, weights, is_used), done)
                run.trace("training error", done, error)
                run.keep(_STAGE, state, done=done == len(rounds))
                advance(1)
        excesses, weights, is_used = state.parameters
        return Flic.without_pairs((log_odds(corpus) + excesses[0, :-1]).astype(np.float32), weights[0].copy(), is_used)

    def _step(self, taken: float, n_steps: int) -> float:
        if self.optimizer == "sgd":
            return 0.01 / taken**0.1
        return 0.5 * min(1.0, 2 * (1 - taken / n_steps)) ** 2  # a full step to the end would leave the utilities noisy

    def _rounds(self, corpus: Corpus, mean_size: float, width: int, n_threads: int) -> list[list[slice]]:
        """Cut the steps into rounds, with a stretch of steps for each replica."""
        n_steps = round(self.epochs * corpus.n_baskets * (1 + self.noise_ratio))
        work = min(max(_LEAST_ROUND_WORK, 8 * corpus.n_items * width), _MOST_ROUND_WORK)
        length = max(int(work / ((mean_size + 4) * (width / LANES + 2))), 1)
        # Short fits gain nothing from threads, and then do not depend on their number.
        n_replicas = max(1, min(n_threads, _MOST_REPLICAS, n_steps // (2 * _FOLDS * length)))
        stretches = blocks(n_steps, min(length, math.ceil(n_steps / (2 * _FOLDS))))
        return [stretches[block] for block in blocks(len(stretches), n_replicas)]

    def _noise(self, rates: Array, seed: int) -> Noise:
        mean = rates.sum()
        draws = np.arange(1, mean + 10 * np.sqrt(mean) + 10)
        poisson = np.exp(np.append(0, np.cumsum(np.log(mean / draws))) - mean)
        turns = _aliases(np.append(1, self.noise_ratio * poisson))
        jitters = generator(seed, 5).uniform(0, JITTER, JITTERS + LANES).astype(np.float32)
        return Noise(turns, _aliases(rates), math.log(self.noise_ratio), jitters)

    def _start(self, n_items: int, n_dimensions: int, seed: int) -> Parameters:
        """Start from the noise itself, but for tiny weights."""
        depth, is_used = 2 if self.optimizer == "adagrad" else 1, _mask(n_dimensions)
        excesses = np.ones((depth, n_items + 1), np.float32)
        weights = np.ones((depth, n_items, len(is_used)), np.float32)
        excesses[0] = 0
        weights[0] = generator(seed, 2).uniform(0, JITTER, weights.shape[1:]) * is_used
        return Parameters(excesses, weights, is_used)


def _mask(n_dimensions: int) -> Array:
    return (np.arange(padded(n_dimensions)) < n_dimensions).astype(np.float32)


def _aliases(weights: Array) -> Array:
    aliases = np.zeros((len(weights), 2), np.uint32)
    fill_aliases(weights / weights.mean(), np.argsort(weights, kind="stable"), aliases)
    return aliases
