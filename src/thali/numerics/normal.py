"""The standard normal distribution on eight lanes at once. The coefficients are least-squares fits."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, Lanes, exp, load, log, maximum, minimum, padded, sqrt, store, where


@inline
def cdf(value: Lanes) -> Lanes:
    """Return P(Z < value), to a relative error of 2e-5 down to -12, below which it stays near 1e-36."""
    distance = maximum(value, -value)
    t = 1 / (1 + 0.25 * distance)
    series = 0.20955244 + t * (-0.17397432 + t * (0.27966475 - t * 0.074996114))
    series = t * (0.099323277 + t * (0.10600558 + t * (0.054428429 + t * series)))
    tail = series * exp(-0.5 * distance * distance)
    return where(value > 0, 1 - tail, tail)


@kernel
def _apply_cdf(values: Array) -> None:
    for at in range(0, len(values), LANES):
        store(values, at, cdf(load(values, at)))


def normal_cdf(values: Array) -> Array:
    """Return `cdf` of an array, as float32. Queries use it, because importing SciPy would slow their start."""
    flat = np.zeros(padded(values.size), np.float32)
    flat[: values.size] = values.ravel()
    _apply_cdf(flat)
    return flat[: values.size].reshape(values.shape)


@inline
def quantile(chance: Lanes) -> Lanes:
    """Invert `cdf`, to an absolute error of 3e-5."""
    s = sqrt(-2 * log(maximum(minimum(chance, 1 - chance), 1e-35)))
    above = 2.7936369 + s * (2.6708563 + s * 0.18512083)
    distance = s - above / (1 + s * (2.5209073 + s * (0.89547459 + s * 0.031895313)))
    return where(chance > 0.5, distance, -distance)


@inline
def _reflected(lower: Lanes, upper: Lanes) -> tuple[Lanes, Lanes]:
    """Mirror an interval into the lower tail, where float32 probabilities keep their precision."""
    flip = lower + upper > 0
    return where(flip, -upper, lower), where(flip, -lower, upper)


@inline
def mass(lower: Lanes, upper: Lanes) -> Lanes:
    """Return P(lower < Z < upper), or 1e-30 if that is more."""
    lower, upper = _reflected(lower, upper)
    return maximum(cdf(upper) - cdf(lower), 1e-30)


@inline
def truncated_chance(lower: Lanes, upper: Lanes, uniform: Lanes) -> Lanes:
    """Take the first half of the way from uniform draws to normal draws between the bounds."""
    lower, upper = _reflected(lower, upper)
    below = cdf(lower)
    return minimum(below + uniform * (cdf(upper) - below), 1 - 6e-8)


@inline
def truncated(lower: Lanes, upper: Lanes, chance: Lanes) -> Lanes:
    """Turn the results of `truncated_chance` into normal draws between the same bounds."""
    draw = quantile(chance)
    return minimum(maximum(where(lower + upper > 0, -draw, draw), lower), upper)
