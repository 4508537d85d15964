"""Many baskets that grow side by side, one item at a time, with their gains kept up to date."""

import math

import numpy as np

from thali.baskets.flic import Flic
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.rows import Ragged

_MOST_FOLLOWED = 16  # missing items whose partners a step is steered to, which bounds its work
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


@kernel
def steer(chances: Array, given: Array, missing: Array, room: Array, pulls: Ragged, scale: float) -> Array:
    """Tilt the next item's chances by a guess at how likely each makes it that the missing given items still come.

    `pulls` has a row for each given item: what its partners add to its gain, before `scale`.
    """
    tilted, after = np.empty_like(chances), np.empty(len(pulls.indices))
    for row in range(len(chances)):
        later, n_followed = room[row], 0  # places to spare
        for place in range(len(given)):
            later -= missing[row, place]
        for item in range(chances.shape[1]):
            tilted[row, item] = chances[row, item] * (later > 0)
        spare, odds = max(later, 1), np.zeros(len(given))
        for place in range(len(given)):
            if not missing[row, place]:
                continue
            n_followed += 1
            first = pulls.starts[place]
            last = pulls.starts[place + 1] if n_followed <= _MOST_FOLLOWED else first
            # The item comes by itself, or after a partner, which may come now or later.
            own = rate = np.float64(chances[row, given[place]])
            for pair in range(first, last):
                lift = math.exp(scale * min(pulls.values[pair], 30))
                after[pair - first] = -math.expm1(-own * lift * min(spare, 4))
                rate += chances[row, pulls.indices[pair]] * after[pair - first]
            anyway = -math.expm1(-rate * spare)
            odds[place] = max(own / anyway, 1e-30)
            for pair in range(first, last if later > 0 else first):
                item = pulls.indices[pair]
                raised = chances[row, item] * (1 + after[pair - first] * (1 - anyway) / anyway)
                tilted[row, item] = max(tilted[row, item], raised)
        for place in range(len(given)):
            tilted[row, given[place]] = odds[place]
        whole = np.float32(0)
        for item in range(chances.shape[1]):
            whole += tilted[row, item]
        for item in range(chances.shape[1]):
            tilted[row, item] /= whole
    return tilted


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
