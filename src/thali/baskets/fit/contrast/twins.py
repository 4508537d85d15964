"""Merging FLID's twin dimensions, which gets its training out of local optima.

Dimensions start alike, and several often settle on one group of items while another group has none. Two that order the
items in the same way give the same model as their sum, so merging them costs almost nothing.

`weights` is as in training: the values, then for AdaGrad their squared gradients; each items x padded dimensions.
"""

import numpy as np

from thali.baskets.fit.contrast._kernels import JITTER
from thali.numerics.arrays import Array
from thali.numerics.simd import padded

_TWIN_CORRELATION = 0.9


def restart_twins(weights: Array, rng: np.random.Generator) -> None:
    """Add each dimension to an earlier twin, if it has one, and start it afresh."""
    twins = np.triu(_spreads_and_correlations(weights[0])[1] > _TWIN_CORRELATION, 1)
    for dimension in np.flatnonzero(twins.any(axis=0))[::-1]:
        weights[0, :, twins[:, dimension].argmax()] += weights[0, :, dimension]
        weights[0, :, dimension] = rng.uniform(0, JITTER, weights.shape[1])
        weights[1:, :, dimension] = 1


def merged_down(weights: Array, n_used: int, n_wanted: int) -> Array:
    """Return fewer dimensions, by merging, each time, the one that adds least to some other."""
    weights = weights[:, :, :n_used].copy()
    for _ in range(n_used - n_wanted):
        spreads, correlations = _spreads_and_correlations(weights[0])
        losses = spreads[:, None] ** 2 * (1 - correlations)
        np.fill_diagonal(losses, np.inf)
        dimension, into = np.unravel_index(losses.argmin(), losses.shape)
        weights[0, :, into] += weights[0, :, dimension]
        weights = np.delete(weights, dimension, axis=2)
    return np.ascontiguousarray(np.pad(weights, ((0, 0), (0, 0), (0, padded(n_wanted) - n_wanted))))


def _spreads_and_correlations(values: Array) -> tuple[Array, Array]:
    centred = values - values.mean(axis=0)
    spreads = np.linalg.norm(centred, axis=0)
    centred /= np.maximum(spreads, 1e-20)
    return spreads, centred.T @ centred
