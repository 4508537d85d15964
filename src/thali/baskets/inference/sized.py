"""Inference for a FLIC with a size law, P(S) = p(|S|) exp F(S) / Z_|S|, by the particle filter."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from thali.baskets.flic import Flic
from thali.baskets.inference.growth import Generation, draw_sets, generations
from thali.baskets.inference.law import log_mean, shares
from thali.baskets.inference.search import Search
from thali.baskets.inference.weights import log_weights
from thali.numerics.arrays import Array, Rows
from thali.numerics.streams import generator

_CHEAP_SIZES = 100
_FINALISTS = 3  # sizes whose best sets get a local search


class SizedLaw:
    def __init__(self, flic: Flic) -> None:
        assert flic.log_size_law is not None
        self._flic = flic
        self._log_size_law = flic.log_size_law
        self._known: tuple[Array, Array] = (np.zeros(1), np.zeros(1))

    def log_prob(self, sets: Rows) -> tuple[Array, Array]:
        sizes = sets.sizes
        log_totals, errors = self._log_totals(int(sizes.max(initial=0)))
        # Z_k is at least the weight of any one set, whatever the filter made of it.
        within_size = np.minimum(log_weights(self._flic, sets) - log_totals[sizes], 0)
        return self._log_size_law[sizes] + within_size, errors[sizes]

    def marginals(self, given: Array) -> Array:
        marginals, log_mass = np.zeros(len(self._flic.utilities)), -np.inf
        for generation, log_share in self._weighted_generations(given, generator(0)):
            log_mass = np.logaddexp(log_mass, log_share)
            marginals += (generation.marginals - marginals) * np.exp(log_share - log_mass)
        return marginals

    def sample(self, n: int, size: int | None, given: Array, rng: np.random.Generator) -> list[Array]:
        found: Iterator[Generation] = generations(self._flic, given, rng)
        if size is not None:
            added = np.full(n, size - len(given))
        elif len(given) == 0:
            added = rng.choice(len(self._log_size_law), n, p=shares(self._log_size_law))
        else:
            weighted = [
                (generation._replace(marginals=np.zeros(0)), log_share)  # kept, they would be sizes x items
                for generation, log_share in self._weighted_generations(given, rng)
            ]
            added = rng.choice(len(weighted), n, p=shares(np.array([log_share for _, log_share in weighted])))
            found = (generation for generation, _ in weighted)
        samples: dict[int, Array] = {}
        for count, generation in enumerate(islice(found, added.max(initial=0) + 1)):
            places = np.flatnonzero(added == count).tolist()
            samples.update(zip(places, draw_sets(self._flic, given, generation, len(places), rng), strict=True))
        return [samples[place] for place in range(n)]

    def best_set(self, size: int | None, given: Array) -> Array:
        search = Search(self._flic.gains, partial(log_weights, self._flic), given)
        if size is not None:
            return search.best(size)

        def log_prob(items: Array) -> float:
            size = len(given) + len(items)
            return self._log_size_law[size] + min(search.value(items) - self._log_totals(size)[0][size], 0)

        found, best = [], -np.inf
        for items in islice(search.by_size(), self._horizon(len(given)) - len(given) + 1):
            if self._log_size_law[len(given) + len(items) :].max() <= best:  # no set is likelier than its size
                break
            found.append(items)
            best = max(best, log_prob(items))
        return max(map(search.improved, sorted(found, key=log_prob, reverse=True)[:_FINALISTS]), key=log_prob)

    def _log_totals(self, largest: int) -> tuple[Array, Array]:
        """Return log Z_k and its error for each size up to at least `largest`.

        One seed serves every run, so a set's answer does not depend on what else has been asked.
        """
        known = self._known
        if largest >= len(known[0]):
            found = generations(self._flic, np.zeros(0, np.int32), generator(0))
            count = max(largest + 1, len(known[0]) * 3 // 2)
            self._known = known = log_mean(np.array([generation.log_totals for generation in islice(found, count)]))
        return known

    def _weighted_generations(self, given: Array, rng: np.random.Generator) -> Iterator[tuple[Generation, float]]:
        """Yield each size's sets that hold `given`, with the log of their total probability."""
        last = self._horizon(len(given))
        log_chances = np.append(self._log_size_law[:last], np.logaddexp.reduce(self._log_size_law[last:]))
        for size, generation in zip(range(len(given), last + 1), generations(self._flic, given, rng), strict=False):
            log_share = log_mean(generation.log_totals)[0] - self._log_totals(last)[0][size] if len(given) else 0.0
            yield generation, log_chances[size] + min(log_share, 0.0)

    def _horizon(self, n_given: int) -> int:
        """Return the size at which sums over the sizes stop. It stands for the larger ones too."""
        reached = shares(self._log_size_law[n_given:]).cumsum()
        needed, wanted = np.searchsorted(reached, [0.99, 0.9999])
        return n_given + int(max(needed, min(wanted, _CHEAP_SIZES)))
