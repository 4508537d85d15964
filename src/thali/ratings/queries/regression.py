"""Ridge regressions from side features to fitted rows, for users and items that have no ratings."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.linear import principal_axes
from thali.ratings.record.factors import Side, score_variances

_RIDGES = 10.0 ** np.arange(-3, 5, 0.5)  # times the features' mean eigenvalue


class RowRegression(NamedTuple):
    """A row is `features @ weights + intercept`, and adds `variance` to that of its scores."""

    weights: Array
    intercept: Array
    variance: float


def regress(features: Array, targets: Array, counts: Array) -> tuple[Array, Array, Array]:
    """Return the weights, the intercept and the leave-one-out errors. Rows weigh the root of their count of ratings.

    Each column of `targets` gets the ridge with the least such error, so features that are noise are shrunk away.
    """
    roots = single(counts**0.25)[:, None]
    shares = roots[:, 0] ** 2 / (roots**2).sum()
    centre, average = shares @ features, shares @ targets
    inputs, outputs = (features - centre) * roots, (targets - average) * roots
    squares, axes = principal_axes(inputs)
    inputs = inputs @ axes
    overlaps, input_squares = inputs.T @ outputs, inputs**2
    weights, least = np.zeros_like(overlaps), outputs / np.maximum(1 - shares[:, None], 1e-4)
    for ridge in single(_RIDGES * squares.mean()) if len(squares) else ():
        trial = overlaps / (squares + ridge)[:, None]
        leverage = shares + input_squares @ (1 / (squares + ridge))
        errors = (outputs - inputs @ trial) / np.maximum(1 - leverage[:, None], 1e-4)
        better = (errors**2).sum(axis=0) < (least**2).sum(axis=0)
        weights[:, better], least[:, better] = trial[:, better], errors[:, better]
    weights = axes @ weights
    return weights, average - centre @ weights, least / roots


def row_regression(
    features: Array, side: Side, rated: Array, counts: Array, partners: Side, partner_counts: Array
) -> RowRegression:
    """Learn from the `rated` rows of a side, of which these are the `features`."""
    weights, intercept, errors = regress(features, side.rows[rated], counts[rated])
    # Popular rows differ from the rest in ways that features miss, and most ratings go to them.
    shift = np.average(errors, axis=0, weights=counts[rated]).astype(np.float32)
    misses = score_variances(errors - shift, partners.rows[:-1], partner_counts)
    variance = np.average(side.variances[rated] + misses, weights=counts[rated])
    return RowRegression(single(weights), single(intercept + shift), float(variance))
