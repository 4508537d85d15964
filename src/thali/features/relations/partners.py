"""Two ways to rank an item's partners: for a product page, and by the evidence against chance."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thali.features.pairs import best_pairs
from thali.features.relations.pair_counts import BASKETS, DAMPED, PairCounts
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers

MOST_PARTNERS = 256
_FEW_PARTNERS = 32  # an item with more loses those that it met only once

# Chosen on validation periods of four shops: see docs/methods/catalogue.md.
_DAMPED_POWER, _SPLIT_POWER = 0.2, 0.05
_TIE_POWER = 0.1
_TREND_POWER = 0.3


class Standing(NamedTuple):
    """The terms of a partner's place on a product page that depend on it alone."""

    popularity: Array
    trends: Array

    @classmethod
    def of(cls, counts: Array, recent: Array) -> Self:
        popularity = _TIE_POWER * np.log(np.maximum(counts, 1))
        return cls(single(popularity), single(_TREND_POWER * np.log((recent + 3) / (counts + 3))))

    def merits(self, pairs: Rows) -> Array:
        """Rank pairs by their count. Large baskets say less, and among small counts popularity breaks the tie."""
        powers = single([1 - _DAMPED_POWER - _SPLIT_POWER, _DAMPED_POWER, _SPLIT_POWER])
        merits = np.einsum("ij,j->i", np.log(pairs.data + np.float32(1e-4)), powers) + self.trends.take(pairs.indices)
        return merits + self.popularity.take(pairs.indices) / pairs.data[:, BASKETS]


@dataclass(frozen=True, eq=False)
class Partners:
    """Each item's partners with the strongest evidence. All counts are DAMPED."""

    pairs: Rows  # the strongest first; the values are counts
    counts: Array  # of each item's baskets
    degrees: Array  # of each item's co-occurrences with any other
    rates: Array  # by chance alone, two items co-occur as often as the product of their rates

    @classmethod
    def of(cls, counted: PairCounts, workers: Workers) -> Self:
        rates = _rates(counted.sums.degrees.astype(np.float64))

        def most_surprising(items: Array, pairs: Rows) -> Rows:
            least = np.where(rates[items] > 0, pairs.sizes > _FEW_PARTNERS, np.inf).astype(np.float32)
            kept = np.flatnonzero(pairs.data[:, DAMPED] > least.repeat(pairs.sizes))
            kept = kept[rates[pairs.indices[kept]] > 0]
            pairs = Rows(np.searchsorted(kept, pairs.starts), pairs.indices[kept], pairs.data[kept, DAMPED])
            expected = rates[items].repeat(pairs.sizes) * rates.take(pairs.indices)
            return best_pairs(pairs, evidence(pairs.data, expected), MOST_PARTNERS)

        return cls(counted.chosen(most_surprising, workers), counted.sums.damped, counted.sums.degrees, rates)

    def expected(self, pairs: Rows) -> Array:
        return self.rates[pairs.owners()] * self.rates[pairs.indices]


def evidence(counts: Array, expected: Array) -> Array:
    """Return how many standard deviations counts lie above what is expected: the signed root of Poisson's deviance."""
    excess = counts - expected
    deviance = 2 * (counts * np.log(np.maximum(counts, 1e-9) / np.maximum(expected, 1e-20)) - excess)
    return np.copysign(np.sqrt(np.maximum(deviance, 0)), excess)


def _rates(degrees: Array) -> Array:
    """Solve rate x (the sum of the other rates) = degree: an item cannot co-occur with itself."""
    rates = degrees / np.sqrt(max(degrees.sum(), 1))
    for _ in range(20):
        rates = np.sqrt(rates * degrees / np.maximum(rates.sum() - rates, 1e-9))
    return rates.astype(np.float32)
