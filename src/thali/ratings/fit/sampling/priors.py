"""Draws of the priors that the rows of one side share."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.linear import principal_axes

_MEAN_WEIGHT = 0.01  # the hyperprior on the mean counts as this many points
_START_PRECISION = 16.0  # of a row's coordinates, and the mean of that precision's own prior
_BIAS_PRECISION = 4.0  # at the start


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


class FeatureGroup(NamedTuple):
    """Features of one side's rows, centred and rotated so that their columns are orthogonal."""

    columns: Array  # rows x features; a row's mean squared length is 1
    squares: Array  # each column's sum of squares
    centre: Array  # columns = (the original features - centre) @ rotation
    rotation: Array

    @classmethod
    def of(cls, features: Array) -> Self:
        centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = features - centre
        squares, axes = principal_axes(centred)
        scale = float(np.sqrt(len(features) / squares.sum())) if len(squares) else 1.0
        return cls(centred @ (axes * scale), squares * scale**2, centre, axes * scale)


@dataclass
class FeatureWeights:
    """The weights from one group of features to a side's prior means.

    Weight [f, k] has precision feature_precisions[f] * column_precisions[k] * the precision of the rows' column k.
    """

    weights: Array
    feature_precisions: Array
    column_precisions: Array


@dataclass
class RowPrior:
    """A row's column k is normal with precision `precisions[k]`, about `centre[k]` plus the regressions' parts."""

    centre: Array
    precisions: Array
    regressions: list[FeatureWeights]

    @classmethod
    def start(cls, groups: list[FeatureGroup], width: int) -> Self:
        sizes = [len(group.squares) for group in groups]
        regressions = [
            FeatureWeights(np.zeros((size, width), np.float32), np.ones(size), np.ones(width)) for size in sizes
        ]
        return cls(np.zeros(width), np.where(np.arange(width), _START_PRECISION, _BIAS_PRECISION), regressions)

    def redraw(self, rows: Array, groups: list[FeatureGroup], rng: np.random.Generator, *, learn: bool) -> Array:
        """Redraw the regressions and, if asked to `learn`, every precision. Return each row's prior mean."""
        count, width = rows.shape
        pairs = list(zip(groups, self.regressions, strict=True))
        for group, fit in pairs:
            rest = rows - sum(other.columns @ its.weights for other, its in pairs if other is not group)
            precision = group.squares[:, None] + np.outer(fit.feature_precisions, fit.column_precisions)
            noise = learn * rng.standard_normal(precision.shape) / np.sqrt(precision * self.precisions)
            fit.weights = (group.columns.T @ rest / precision + noise).astype(np.float32)
        precision = count * self.precisions + np.where(np.arange(width), _START_PRECISION, 1.0)
        totals = np.ones(count, np.float32) @ rows
        self.centre = self.precisions * totals / precision + learn * rng.standard_normal(width) / np.sqrt(precision)
        explained = sum((group.columns @ fit.weights for group, fit in pairs), self.centre.astype(np.float32))
        if learn:
            residuals = rows - explained
            self._redraw_precisions(count, np.einsum("ij,ij->j", residuals, residuals), rng)
        return explained

    def _redraw_precisions(self, count: int, squares: Array, rng: np.random.Generator) -> None:
        for fit in self.regressions:
            count += len(fit.weights)
            squares = squares + fit.column_precisions * (fit.feature_precisions @ fit.weights**2)
        self.precisions = rng.gamma(1 + count / 2, 1 / (1 / _START_PRECISION + squares / 2))
        for fit in self.regressions:
            n_features, width = fit.weights.shape
            halves = fit.weights**2 * self.precisions / 2
            fit.column_precisions = rng.gamma(1 + n_features / 2, 1 / (0.1 + fit.feature_precisions @ halves))
            fit.feature_precisions = rng.gamma(2 + width / 2, 1 / (2 + halves @ fit.column_precisions))
