"""Fitting FLID in rounds. In each, replicas train from the same parameters and are then averaged."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from thali.baskets.fit.contrast._kernels import JITTER, JITTERS, FlidParameters, Noise, contrast, fill_aliases
from thali.baskets.fit.contrast.twins import merged_down, restart_twins
from thali.baskets.fit.corpus import Corpus
from thali.baskets.record.flic import Flic
from thali.model.run import Run
from thali.numerics.arrays import Array, aligned_zeros
from thali.numerics.simd import LANES, padded
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks

# Vectors that a replica updates between merges: enough to pay for copying it, and few enough for Ctrl-C.
_LEAST_ROUND_WORK, _MOST_ROUND_WORK = 8_000_000, 80_000_000
_MOST_REPLICAS = 4
_SGD_STEP = 0.01
_THINNING, _LEAST_DRAWN = 5, 2  # AdaGrad draws this many times fewer noise sets, down to so many for each data set
_EMPTY_CHANCE = 0.001  # the most that is left to the empty set
_RESTARTS = 6  # times, in the first half of a fit, that twin dimensions are restarted
_LEAST_WIDTH = 16  # that half trains at least this many dimensions, so that every group of items finds one


@dataclass
class FlidTrainer:
    corpus: Corpus
    run: Run
    n_dimensions: int
    noise_ratio: float
    epochs: int
    optimizer: str
    step_size: float | None = None

    def train(self) -> Flic:
        corpus, run, sets = self.corpus, self.run, self.corpus.sets
        n_trained = max(self.n_dimensions, _LEAST_WIDTH)
        run.need(corpus.n_items * n_trained * 8 * (2 + min(run.workers.count, _MOST_REPLICAS)))
        rates = np.logaddexp(0, corpus.log_odds)  # of the Poisson counts that are above 0 with the items' frequencies
        noise, rounds = self._noise(rates), self._rounds(rates.sum(), padded(n_trained))
        *restarts, halfway = (math.ceil(len(rounds) * part / (2 * _RESTARTS)) for part in range(1, _RESTARTS + 1))

        def train_replica(start: FlidParameters, steps: slice) -> tuple[Array, Array, float]:
            replica = FlidParameters(start.excesses.copy(), aligned_zeros(start.weights.shape), start.is_used)
            replica.weights[:] = start.weights
            step, n_steps = self._step((steps.start + steps.stop) / 2, rounds[-1][-1].stop), steps.stop - steps.start
            total = contrast(replica, noise, sets.starts, sets.indices, n_steps, step, key_of(run.seed, 4, steps.start))
            return replica.excesses, replica.weights, total / n_steps * (1 + self._n_drawn) / (1 + self.noise_ratio)

        def take_round(start: FlidParameters, number: int) -> FlidParameters:
            replicas = run.workers.map(lambda steps: train_replica(start, steps), rounds[number])
            excesses, weights, objective = (np.mean(parts, axis=0) for parts in zip(*replicas, strict=True))
            run.trace("objective: contrastive log-likelihood a set", done := number + 1, objective)
            if done == halfway:
                weights = merged_down(weights, n_trained, self.n_dimensions)
                # Merging moves the optimum, and AdaGrad's steps have by now grown too short to follow it.
                excesses[1:] = weights[1:] = 1
                return FlidParameters(excesses, weights, _mask(self.n_dimensions))
            if done in restarts:
                restart_twins(weights, generator(run.seed, 3, done))
            return FlidParameters(excesses, weights, start.is_used)

        excesses, weights, is_used = run.iterate(
            "Training", FlidParameters, lambda: self._start(n_trained), take_round, len(rounds)
        )
        # Raising all utilities, and the sum of each item's weights, by one amount raises every set but the empty one
        # by it. No training set is empty, so that always helps, but gradient steps find it slowly.
        lift = np.float32(max(-math.log(_EMPTY_CHANCE) - max(rates.sum() - excesses[0, -1], 0), 0))
        utilities = (corpus.log_odds + excesses[0, :-1] + lift).astype(np.float32)
        return Flic.without_pairs(utilities, weights[0] + is_used * (lift / self.n_dimensions), is_used)

    @property
    def _n_drawn(self) -> float:
        """Noise sets for each data set. A noise set's gradient is small, so a few with more weight serve as well."""
        if self.optimizer == "sgd":
            return float(self.noise_ratio)
        return float(max(self.noise_ratio / _THINNING, min(self.noise_ratio, _LEAST_DRAWN)))

    def _step(self, taken: float, n_steps: int) -> float:
        if self.optimizer == "sgd":
            return (self.step_size or _SGD_STEP) / taken**0.1
        # Few dimensions need the paper's step of 1 to find their groups. With many, it overfits.
        usual = min(max(5 / self.n_dimensions, 0.5), 1.0)
        # A full step to the end would leave the utilities noisy.
        return (self.step_size or usual) * min(1.0, 2 * (1 - taken / n_steps)) ** 2

    def _rounds(self, mean_size: float, width: int) -> list[list[slice]]:
        """Cut the steps into rounds, with a stretch of steps for each replica."""
        n_steps = round(self.epochs * self.corpus.n_baskets * (1 + self._n_drawn))
        work = min(max(_LEAST_ROUND_WORK, 8 * self.corpus.n_items * width), _MOST_ROUND_WORK)
        length = max(int(work / ((mean_size + 4) * (width / LANES + 2))), 1)
        # Short fits gain nothing from threads, and then do not depend on their number.
        n_replicas = max(1, min(self.run.workers.count, _MOST_REPLICAS, n_steps // (2 * _RESTARTS * length)))
        stretches = blocks(n_steps, min(length, math.ceil(n_steps / (2 * _RESTARTS))))
        return [stretches[block] for block in blocks(len(stretches), n_replicas)]

    def _noise(self, rates: Array) -> Noise:
        mean = rates.sum()
        draws = np.arange(1, mean + 10 * np.sqrt(mean) + 10)
        poisson = np.exp(np.append(0, np.cumsum(np.log(mean / draws))) - mean)
        turns = _aliases(np.append(1, self._n_drawn * poisson))
        jitters = generator(self.run.seed, 5).uniform(0, JITTER, JITTERS + LANES).astype(np.float32)
        n_sets = len(self.corpus.sets)
        stride = next(stride for stride in count(int(0.618 * n_sets)) if math.gcd(stride, n_sets) == 1)
        weight = self.noise_ratio / self._n_drawn
        return Noise(turns, _aliases(rates), math.log(self.noise_ratio), weight, stride, jitters)

    def _start(self, n_dimensions: int) -> FlidParameters:
        """Start from the noise itself, but for tiny weights."""
        depth, is_used = 2 if self.optimizer == "adagrad" else 1, _mask(n_dimensions)
        excesses = np.ones((depth, self.corpus.n_items + 1), np.float32)
        weights = np.ones((depth, self.corpus.n_items, len(is_used)), np.float32)
        excesses[0] = 0
        weights[0] = generator(self.run.seed, 2).uniform(0, JITTER, weights.shape[1:]) * is_used
        return FlidParameters(excesses, weights, is_used)


def _mask(n_dimensions: int) -> Array:
    return (np.arange(padded(n_dimensions)) < n_dimensions).astype(np.float32)


def _aliases(weights: Array) -> Array:
    aliases = np.zeros((len(weights), 2), np.uint32)
    fill_aliases(weights / weights.mean(), np.argsort(weights, kind="stable"), aliases)
    return aliases
