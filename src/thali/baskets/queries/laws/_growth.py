"""The kernels that grow baskets one item at a time."""

import math

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.rows import Ragged

_MOST_FOLLOWED = 16  # missing items whose partners a step is steered to, which bounds its work
_LEAST_LOG_CHANCE = -60  # keeps every chance above zero in float32


@kernel
def draw_columns(chances: Array, rows: Array, uniforms: Array) -> Array:
    """Draw a column from each of the named rows. Rounding never leads to one whose chance is zero."""
    columns = np.zeros(len(rows), np.int32)
    for draw in range(len(rows)):
        left, row = uniforms[draw], chances[rows[draw]]
        for column in range(len(row)):
            if row[column] > 0:
                columns[draw] = column
                left -= row[column]
                if left <= 0:
                    break
    return columns


@kernel
def steer(chances: Array, given: Array, missing: Array, room: Array, pair_gains: Ragged, scale: float) -> Array:
    """Tilt the next item's chances by a guess at how likely each makes it that the missing given items still come.

    `pair_gains` has a row for each given item: what its partners add to its gain, before `scale`.
    """
    tilted, after = np.empty_like(chances), np.empty(len(pair_gains.indices))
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
            first = pair_gains.starts[place]
            last = pair_gains.starts[place + 1] if n_followed <= _MOST_FOLLOWED else first
            # The item comes by itself, or after a partner, which may come now or later.
            own = rate = np.float64(chances[row, given[place]])
            for pair in range(first, last):
                lift = math.exp(scale * min(pair_gains.values[pair], 30))
                after[pair - first] = -math.expm1(-own * lift * min(spare, 4))
                rate += chances[row, pair_gains.indices[pair]] * after[pair - first]
            anyway = -math.expm1(-rate * spare)
            odds[place] = max(own / anyway, 1e-30)
            for pair in range(first, last if later > 0 else first):
                item = pair_gains.indices[pair]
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
def lowered(gains: Array, peaks: Array) -> Array:
    logs = np.empty_like(gains)
    for row in range(len(gains)):
        peak = peaks[row]
        for item in range(gains.shape[1]):
            gain = gains[row, item]
            logs[row, item] = max(gain - peak, np.float32(_LEAST_LOG_CHANCE)) if gain > -np.inf else gain
    return logs


@kernel
def add_dimensions(columns: Array, signs: Array, items: Array, tops: Array, gains: Array) -> None:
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
def add_pairs(pairs: Ragged, scales: Array, boosts: Array, items: Array, gains: Array, pair_gains: Array) -> None:
    for row in range(len(items)):
        for pair in range(pairs.starts[items[row]], pairs.starts[items[row] + 1]):
            other, term = pairs.indices[pair], scales[row] * pairs.values[pair]
            gains[row, other] += boosts[other] * term
            pair_gains[row, other] += term
