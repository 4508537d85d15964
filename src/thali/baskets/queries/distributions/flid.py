"""Inference for FLID and the modular model, P(S) = exp F(S) / Z."""

from functools import cached_property, partial

import numpy as np

from thali.baskets.queries.distributions.gibbs import Gibbs
from thali.baskets.queries.distributions.growth import draw_sets
from thali.baskets.queries.distributions.partition import exact_inference, log_weights
from thali.baskets.queries.distributions.search import SetSearch
from thali.baskets.record.flic import Flic
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.streams import generator


class FlidDistribution:
    def __init__(self, flic: Flic) -> None:
        self._flic = flic

    def log_prob(self, sets: Rows) -> tuple[Array, Array]:
        log_partition, error = self._log_partition
        return np.minimum(log_weights(self._flic, sets) - log_partition, 0), np.full(len(sets), error)

    def marginals(self, given: Array) -> Array:
        exact = exact_inference(self._flic, given)
        return exact[1] if exact else Gibbs(self._flic, given, generator(0)).marginals()

    def sample(self, n: int, size: int | None, given: Array, rng: np.random.Generator) -> list[Array]:
        if size is not None:
            return list(draw_sets(self._flic, given, size - len(given), n, rng))
        if self._flic.weights.any():
            return Gibbs(self._flic, given, rng).sample(n)
        chances = self.marginals(given)  # the items are independent
        chances[given] = 0
        return [np.flatnonzero(rng.random(len(chances)) < chances) for _ in range(n)]

    def best_set(self, size: int | None, given: Array) -> Array:
        return SetSearch(self._flic.gains, partial(log_weights, self._flic), given).best(size)

    @cached_property
    def _log_partition(self) -> tuple[float, float]:
        nothing = np.zeros(0, np.int32)
        exact = exact_inference(self._flic, nothing)
        return (exact[0], 0.0) if exact else Gibbs(self._flic, nothing, generator(0)).log_total()
