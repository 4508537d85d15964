"""Rows for users and items that only a side table lists: a ridge regression from their features."""

from dataclasses import replace

import numpy as np

from thali.data.features import Features
from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, single
from thali.numerics.linear import orthonormal, principal_axes
from thali.numerics.streams import generator
from thali.ratings.choice import Choice
from thali.ratings.factors import Side, score_variances

_MOST_COLUMNS = 192
_RIDGES = 10.0 ** np.arange(-3, 5, 0.5)  # times the features' mean eigenvalue


def dense_features(features: Features | None, ids: Vocabulary) -> Array | None:
    """Return a row of numbers for each id. A wide table is cut to its leading singular directions."""
    if features is None:
        return None
    rows = features.aligned(ids)
    table = rows.matrix(len(features.columns), rows.data)
    if table.shape[1] <= _MOST_COLUMNS:
        return single(table.toarray())
    axes = generator(0).standard_normal((table.shape[1], _MOST_COLUMNS), np.float32)
    for _ in range(3):
        axes = orthonormal(table.T @ orthonormal(table @ axes))
    return single(table @ axes)


def regress(features: Array, targets: Array, counts: Array) -> tuple[Array, Array]:
    """Predict the rows without ratings from those with, which are weighted by the root of their count.

    Each column of `targets` gets the ridge with the least leave-one-out error, so features that are noise are
    shrunk away. Also return those errors.
    """
    rated = counts > 0
    roots = single(counts[rated] ** 0.25)[:, None]
    shares = roots[:, 0] ** 2 / (roots**2).sum()
    centre, average = shares @ features[rated], shares @ targets[rated]
    inputs, outputs = (features[rated] - centre) * roots, (targets[rated] - average) * roots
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
    return (features[~rated] - centre) @ (axes @ weights) + average, least / roots


def with_unrated(side: Side, features: Array, counts: Array, partners: Side, partner_counts: Array) -> Side:
    """Replace the rows that have no ratings by what their features suggest."""
    if counts.all():
        return side
    rated, unrated = np.flatnonzero(counts), np.flatnonzero(counts == 0)
    predicted, errors = regress(features, side.rows[:-1], counts)
    # Popular rows differ from the rest in ways that features miss, and most ratings go to them.
    shift = np.average(errors, axis=0, weights=counts[rated]).astype(np.float32)
    misses = score_variances(errors - shift, partners.rows[:-1], partner_counts)
    rows, variances = side.rows.copy(), side.variances.copy()
    rows[unrated] = predicted + shift
    variances[unrated] = np.average(side.variances[rated] + misses, weights=counts[rated])
    return replace(side, rows=rows, variances=variances)


def choice_with_unrated(choice: Choice, features: Array, counts: Array) -> Choice:
    if counts.all():
        return choice
    predicted, _ = regress(features, np.column_stack([choice.sources, np.log(choice.counts)]), counts)
    sources, estimates = choice.sources.copy(), choice.counts.copy()
    sources[counts == 0] = predicted[:, :-1]
    estimates[counts == 0] = np.exp(predicted[:, -1].clip(0, np.log(counts.max())))
    return replace(choice, sources=sources, counts=estimates)
