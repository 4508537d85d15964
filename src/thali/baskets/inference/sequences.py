"""Many baskets that grow side by side, one item at a time, with their gains kept up to date."""

import numpy as np

from thali.baskets.flic import Flic
from thali.baskets.ragged import Ragged
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel

_LEAST_LOG_CHANCE = -60  # keeps every chance above zero in float32


class Sequences:
    """Baskets that start empty. Both methods work on the first ones, so put those that grow longest first."""

    def __init__(self, flic: Flic, columns: Array, utilities: Array, boosts: Array, sizes: Array) -> None:
        """`columns` is the transpose of the weights. Each basket has a row of `utilities`, and a size to reach."""
        self._flic, self._columns, self._pairs = flic, columns, Ragged.of(flic.pairs)
        self._scales = flic.pair_scale(sizes).astype(np.float32)
        self._tops = np.zeros((len(sizes), len(columns)), np.float32)
        self._gains, self._boosts = utilities, boosts
        self.pulls = np.zeros(utilities.shape, np.float32)  # the pair terms' part of each gain, before its boost

    def chances(self, count: int) -> Array:
        """Return each item's probability of coming next in each basket."""
        gains = self._gains[:count]
        chances = _lowered(gains, gains.max(axis=1))
        np.exp(chances, out=chances)
        chances /= np.einsum("ij->i", chances)[:, None]
        return chances

    def add(self, items: Array) -> None:
        _add_dimensions(self._columns, self._flic.signs, items, self._tops, self._gains)
        _add_pairs(self._pairs, self._scales, self._boosts, items, self._gains, self.pulls)


def steer(chances: Array, given: Array, missing: Array, room: Array, lifts: Array) -> Array:
    """Tilt the next item's chances by a guess at how likely each makes it that the missing given items still come."""
    later = (room - missing.sum(axis=1)).astype(np.float32)[:, None]  # places to spare
    own = chances[:, given]
    tilted, odds = chances.copy(), np.zeros(own.shape)
    for place in range(len(given)):
        rows, partners = np.flatnonzero(missing[:, place]), np.flatnonzero(lifts[place] > 1)
        rate, spare = own[rows, place, None].astype(np.float64), np.maximum(later[rows], 1)
        # The item comes by itself, or after a partner, which may come now or later.
        after = -np.expm1(-rate * lifts[place, partners] * np.minimum(spare, 4))
        rate = rate + (chances[np.ix_(rows, partners)] * after).sum(axis=1, keepdims=True)
        anyway = -np.expm1(-rate * spare)
        cells = np.ix_(rows, partners)
        tilted[cells] = np.maximum(tilted[cells], chances[cells] * (1 + after * (1 - anyway) / anyway))
        odds[rows, place] = own[rows, place] / anyway[:, 0]
    tilted *= later > 0
    tilted[:, given] = np.where(missing, np.maximum(odds, 1e-30), 0)
    return tilted / tilted.sum(axis=1, keepdims=True)


@kernel
def _lowered(gains: Array, peaks: Array) -> Array:
    logs = np.empty_like(gains)
    for row in range(len(gains)):
        peak = peaks[row]
        for item in range(gains.shape[1]):
            gain = gains[row, item]
            logs[row, item] = max(gain - peak, np.float32(_LEAST_LOG_CHANCE)) if gain > -np.inf else gain
    return logs


@kernel
def _add_dimensions(columns: Array, signs: Array, items: Array, tops: Array, gains: Array) -> None:
    for row in range(len(items)):
        item = items[row]
        for dimension in range(len(signs)):
            old, new, sign = tops[row, dimension], columns[dimension, item], signs[dimension]
            if new > old:
                tops[row, dimension] = new
                for other in range(gains.shape[1]):
                    weight = columns[dimension, other]
                    gains[row, other] -= sign * (min(weight, new) - min(weight, old))
        gains[row, item] = -np.inf


@kernel
def _add_pairs(pairs: Ragged, scales: Array, boosts: Array, items: Array, gains: Array, pulls: Array) -> None:
    for row in range(len(items)):
        for pair in range(pairs.starts[items[row]], pairs.starts[items[row] + 1]):
            other, pull = pairs.indices[pair], scales[row] * pairs.values[pair]
            gains[row, other] += boosts[other] * pull
            pulls[row, other] += pull
