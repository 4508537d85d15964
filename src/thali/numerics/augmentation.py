"""The auxiliary variables that make a hinge or a logistic likelihood Gaussian in its score."""

import math
from typing import Any

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline
from thali.numerics.streams import normal, uniform

_JOIN = 0.64  # where the two expansions of the Polya-Gamma density meet


@inline
def inverse_gaussian(inverse_mean: Any, deviate: Any, chance: Any) -> Any:
    """Turn a standard normal and a uniform into an inverse Gaussian of shape 1 (Michael, Schucany and Haas, 1976).

    Written in the inverse of the mean, so that nothing cancels as the mean grows. It keeps its arguments' precision
    and draws nothing itself, so a float32 loop over it vectorises.
    """
    half = np.float32(0.5) * deviate * deviate
    root = inverse_mean + half + np.sqrt(half * (inverse_mean + inverse_mean + half))
    small = chance * (root + inverse_mean) < root
    return (np.float32(1) if small else root) / (root if small else inverse_mean * inverse_mean)


@inline
def polya_gamma(stream: Array, score: float) -> float:
    """Draw exactly from PolyaGamma(1, score), by the alternating series of Polson, Scott and Windle (2013)."""
    tilt = min(abs(score) / 2, 200.0)
    rate = math.pi**2 / 8 + tilt * tilt / 2
    right = math.pi / (2 * rate) * math.exp(tilt - rate * _JOIN)
    spread = math.sqrt(2 * _JOIN)
    left = math.erfc((1 - _JOIN * tilt) / spread) + math.exp(2 * tilt) * math.erfc((1 + _JOIN * tilt) / spread)
    while True:
        if uniform(stream) * (left + right) < right:
            draw = _JOIN - math.log(uniform(stream)) / rate
            decay = math.pi**2 * draw / 2
        else:
            draw = 1.0
            while draw >= _JOIN:
                draw = inverse_gaussian(tilt, normal(stream), uniform(stream))
            decay = 2 / draw
        # Partial sums of the density over the proposal's fall on alternate sides of the truth.
        chance, partial, term = uniform(stream), 1.0, 1
        while True:
            partial -= (2 * term + 1) * math.exp(-term * (term + 1) * decay)
            if chance <= partial:
                return draw / 4
            partial += (2 * term + 3) * math.exp(-(term + 1) * (term + 2) * decay)
            if chance > partial:
                break
            term += 2
