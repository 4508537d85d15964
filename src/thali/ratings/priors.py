"""Draws of the priors that the rows of one side share."""

import numpy as np

from thali.numerics.arrays import Array

_MEAN_WEIGHT = 0.01  # the hyperprior on the mean counts as this many points


def draw_normal_wishart(points: Array, rng: np.random.Generator, *, scatter: float = 1.0) -> tuple[Array, Array]:
    """Draw the mean and precision of the normal that `points` came from.

    The Wishart hyperprior has as many degrees of freedom as there are coordinates, and scale I / `scatter`.
    """
    count, width = points.shape
    average = points.mean(axis=0, dtype=np.float64)
    weight = count + _MEAN_WEIGHT
    centred = points - average
    spread = scatter * np.eye(width) + centred.T @ centred + _MEAN_WEIGHT * count / weight * np.outer(average, average)
    # Bartlett's decomposition.
    bartlett = np.tril(rng.normal(size=(width, width)), -1)
    bartlett[np.diag_indices(width)] = np.sqrt(rng.chisquare(width + count - np.arange(width)))
    root = np.linalg.solve(np.linalg.cholesky(spread).T, bartlett)
    mean = count * average / weight + np.linalg.solve(root.T, rng.normal(size=width)) / np.sqrt(weight)
    return mean, root @ root.T
