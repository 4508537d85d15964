"""Newton steps on the cumulative probit likelihood, which take a few rows to their posterior's mode."""

import math
from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

_FAR = 25.0  # deviations, past which a rating's gradient stops growing: its probability would underflow
_NARROWEST = 1e-6  # gap: a record's thresholds may be equal
_PASSES = 12  # of Gauss-Seidel over a user's gaps
_LONGEST_STEP = 0.7  # in the log of a gap


class Rated(NamedTuple):
    """Some ratings. Each array has an entry for each."""

    users: Array  # rows of the thresholds
    levels: Array
    offsets: Array  # the partners' biases, which scores leave out
    roots: Array  # 1 / the deviation of the noise


@inline
def _ends(rated: Rated, entry: int, score: float, thresholds: Array) -> tuple[float, float, float, float]:
    """Return the slope of a rating's log-likelihood in its lower and upper thresholds, and minus its curvature."""
    level, cuts, root = rated.levels[entry], thresholds[rated.users[entry]], float(rated.roots[entry])
    centre = score + rated.offsets[entry]
    lower = (cuts[level - 1] - centre) * root if level > 0 else -1e3
    upper = (cuts[level] - centre) * root if level < len(cuts) else 1e3
    excess = max(lower - _FAR, 0) + min(upper + _FAR, 0)
    lower, upper = lower - excess, max(upper - excess, lower - excess + _NARROWEST)
    side = math.sqrt(0.5) * (1 if lower + upper > 0 else -1)  # the far tail keeps its precision
    mass = abs(math.erfc(side * lower) - math.erfc(side * upper)) * math.sqrt(math.pi / 2)
    below, above = math.exp(-lower * lower / 2) / mass, math.exp(-upper * upper / 2) / mass
    return -below * root, above * root, below * (below - lower) * root**2, above * (above + upper) * root**2


@kernel
def expand(rated: Rated, scores: Array, thresholds: Array, weights: Array, potentials: Array) -> None:
    """Write each rating's likelihood to second order, as exp(potential s - weight s^2 / 2)."""
    for entry in range(len(scores)):
        lower, upper, lower_bend, upper_bend = _ends(rated, entry, scores[entry], thresholds)
        weight = max(lower_bend + upper_bend + 2 * lower * upper, 0)
        weights[entry], potentials[entry] = weight, weight * scores[entry] - lower - upper


@kernel
def step_thresholds(
    rated: Rated, starts: Array, scores: Array, thresholds: Array, mean: Array, precision: Array
) -> None:
    """Take a Newton step in the logs of each user's gaps, whose prior is normal. The middle threshold stays."""
    n_gaps = len(mean)
    middle = (n_gaps + 1) // 2
    system, slopes, steps, sizes = np.empty((n_gaps, n_gaps)), np.empty(n_gaps), np.empty(n_gaps), np.empty(n_gaps)
    sums, moves = np.empty((n_gaps + 2, 5)), np.empty((n_gaps + 3, n_gaps))
    for user in range(len(thresholds)):
        cuts = thresholds[user]
        for level in range(n_gaps + 2):
            sums[level, 0] = sums[level, 1] = sums[level, 2] = sums[level, 3] = sums[level, 4] = 0
        for entry in range(starts[user], starts[user + 1]):
            lower, upper, lower_bend, upper_bend = _ends(rated, entry, scores[entry], thresholds)
            for place, term in enumerate((lower, upper, lower_bend, upper_bend, lower * upper)):
                sums[rated.levels[entry], place] += term
        # moves[level, gap] is how far the threshold below that level moves with the log of that gap.
        for gap in range(n_gaps):
            size = sizes[gap] = max(cuts[gap + 1] - cuts[gap], _NARROWEST)
            steps[gap] = math.log(size) - mean[gap]
            for level in range(n_gaps + 3):
                moves[level, gap] = size * (level > gap + 1) if gap >= middle else -size * (level <= gap + 1)
        for gap in range(n_gaps):
            slopes[gap] = slope = 0.0
            for other in range(n_gaps):
                slopes[gap] -= precision[gap, other] * steps[other]
                system[gap, other] = precision[gap, other]
            for level in range(n_gaps + 2):
                down, up = moves[level, gap], moves[level + 1, gap]
                slope += down * sums[level, 0] + up * sums[level, 1]
                for other in range(n_gaps):
                    system[gap, other] += (down * sums[level, 2] + up * sums[level, 4]) * moves[level, other]
                    system[gap, other] += (down * sums[level, 4] + up * sums[level, 3]) * moves[level + 1, other]
            slopes[gap] += slope
            system[gap, gap] += max(-slope, 0)  # the exponential's own curvature, where it adds any
        for gap in range(n_gaps):
            steps[gap] = 0
        for _ in range(_PASSES):
            for gap in range(n_gaps):
                residual = slopes[gap]
                for other in range(n_gaps):
                    residual -= system[gap, other] * steps[other]
                steps[gap] += residual / system[gap, gap]
        for gap in range(n_gaps):
            sizes[gap] *= math.exp(min(max(steps[gap], -_LONGEST_STEP), _LONGEST_STEP))
        for gap in range(middle, n_gaps):
            cuts[gap + 1] = cuts[gap] + sizes[gap]
        for gap in range(middle - 1, -1, -1):
            cuts[gap] = cuts[gap + 1] - sizes[gap]
