"""Gibbs sampling and annealed importance sampling for FLID."""

import numpy as np

from thali.baskets.queries.distributions._gibbs import Target, sweep
from thali.baskets.queries.distributions.base import log_mean
from thali.baskets.record.flic import Flic
from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled

_WORK = 2**25  # item updates for one answer, within the limits on the number of chains
_TEMPERATURES = 200
_PILOT_SWEEPS = 20
_BURN_IN = 40
_THINNING = 5


class Gibbs:
    """Chains over the sets that hold `given`. They start from independent items whose odds a pilot run sets."""

    def __init__(self, flic: Flic, given: Array, rng: np.random.Generator) -> None:
        self._rng = rng
        self._n_items = len(flic.utilities)
        free = np.delete(np.arange(self._n_items), given)
        tops = flic.weights[given].max(axis=0, initial=0)

        def target(logits: Array) -> Target:
            odds = np.exp(logits[free]).cumsum()
            return Target(flic.utilities, flic.weights, flic.signs, tops, free, logits, odds)

        # The utilities alone would be a poor start: they are high wherever the weights take much of them back.
        self._target = target(np.zeros(self._n_items))
        inside = np.zeros((self._affordable(20 * _PILOT_SWEEPS) // 2, self._n_items), bool)
        self._run(inside, _PILOT_SWEEPS)
        seen = self._run(inside, _PILOT_SWEEPS).mean(axis=0, dtype=np.float64)
        # Flattened, so that swaps also propose what the pilot missed.
        self._start = np.clip(0.9 * seen + 0.1 * seen.mean(), 1e-12, 0.9)
        self._start[given] = 0
        self._target = target(np.log(self._start + 1e-300) - np.log1p(-self._start))

    def log_total(self) -> tuple[float, float]:
        """Return log sum exp(F(S) - F(given)), with its standard error."""
        log_total, error = log_mean(self._annealed(self._affordable(_TEMPERATURES), _TEMPERATURES)[1])
        return float(log_total), float(error)

    def marginals(self) -> Array:
        inside, _ = self._annealed(self._affordable(2 * _BURN_IN), _BURN_IN)
        self._run(inside, _THINNING)
        return self._run(inside, _BURN_IN).mean(axis=0, dtype=np.float64)

    def sample(self, n: int) -> list[Array]:
        """Draw each set from a chain of its own where that is affordable, else several from each, sweeps apart."""
        inside, _ = self._annealed(min(n, self._affordable(_BURN_IN)), _BURN_IN)
        samples: list[Array] = []
        while len(samples) < n:
            self._run(inside, _THINNING)
            samples += map(np.flatnonzero, inside)
        return samples[:n]

    def _affordable(self, sweeps: int) -> int:
        return int(np.clip(_WORK // (sweeps * self._n_items), 16, 4096))

    def _annealed(self, n_chains: int, steps: int) -> tuple[Array, Array]:
        """Lead chains from the independent model to FLID. Return them with their log importance weights."""
        inside = np.zeros((n_chains, self._n_items), bool)
        chances, log_ratios = np.zeros(inside.shape, np.float32), np.zeros(n_chains)
        log_weights = np.full(n_chains, -np.log1p(-self._start).sum())
        blends = np.linspace(0, 1, steps + 1) ** 2  # the sets that FLID rules out go first, and need short steps
        for blend, step in zip(blends[:-1], np.diff(blends), strict=True):
            stop_if_cancelled()
            sweep(self._target, inside, blend, self._key(), log_ratios, chances)
            log_weights += step * log_ratios
        return inside, log_weights

    def _run(self, inside: Array, sweeps: int) -> Array:
        """Advance chains under FLID, and return each one's mean conditional probability of each item."""
        chances = np.zeros(inside.shape, np.float32)
        for _ in range(sweeps):
            stop_if_cancelled()
            sweep(self._target, inside, 1.0, self._key(), np.empty(len(inside)), chances)
        return chances / sweeps

    def _key(self) -> int:
        return int(self._rng.integers(2**63))
