"""Rows for users and items that only a side table lists: a ridge regression from their features."""

from dataclasses import replace

import numpy as np

from thali.data.features import Features
from thali.data.ids import Vocabulary
from thali.numerics.arrays import Array, single
from thali.numerics.linear import leading_subspace, orthonormal, principal_axes
from thali.numerics.streams import generator
from thali.ratings.queries.likeness import likeness_vectors
from thali.ratings.record.choice import Choice
from thali.ratings.record.factors import Side, score_variances
from thali.ratings.record.fitted import RatingRecord
from thali.selection.variety import Variety

_MOST_COLUMNS = 192
_RIDGES = 10.0 ** np.arange(-3, 5, 0.5)  # times the features' mean eigenvalue


def with_features(record: RatingRecord, user_features: Features | None, item_features: Features | None) -> RatingRecord:
    """Add the ids that only the side tables list, and let features stand in for ratings where there are none."""
    users = record.users if user_features is None else record.users.extended(user_features.ids)
    items = record.items if item_features is None else record.items.extended(item_features.ids)
    record = record.extended(users, items)
    factors, choice = record.factors, record.choice
    user_counts, item_counts = record.histories.sizes, record.item_counts()
    if user_features is not None and len(cold := _cold(user_features, users, user_counts)):
        table = dense_features(user_features, users)
        factors = replace(factors, users=_placed(factors.users, cold, table, user_counts, factors.items, item_counts))
    if item_features is not None and len(cold := _cold(item_features, items, item_counts)):
        table = dense_features(item_features, items)
        factors = replace(factors, items=_placed(factors.items, cold, table, item_counts, factors.users, user_counts))
        choice = _placed_in_choice(choice, cold, table, item_counts)
    vectors = likeness_vectors(factors, choice, user_counts)
    return replace(record, factors=factors, choice=choice, variety=Variety.of(vectors, item_features, items))


def _cold(features: Features, ids: Vocabulary, counts: Array) -> Array:
    """Return the rows that have features but no ratings."""
    return np.flatnonzero((counts == 0) & (ids.positions_in(features.ids) >= 0))


def dense_features(features: Features, ids: Vocabulary) -> Array:
    """Return a row of numbers for each id. A wide table is cut to its leading singular directions."""
    rows = features.aligned(ids)
    table = rows.matrix(len(features.columns), rows.data)
    if table.shape[1] <= _MOST_COLUMNS:
        return single(table.toarray())
    start = generator(0).standard_normal((table.shape[1], _MOST_COLUMNS), np.float32)
    return single(table @ leading_subspace(lambda axes: table.T @ orthonormal(table @ axes), start, 3))


def _regress(features: Array, targets: Array, counts: Array, cold: Array) -> tuple[Array, Array]:
    """Predict the `cold` rows from those with ratings, which are weighted by the root of their count.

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
    return (features[cold] - centre) @ (axes @ weights) + average, least / roots


def _placed(side: Side, cold: Array, features: Array, counts: Array, partners: Side, partner_counts: Array) -> Side:
    """Replace the `cold` rows by what their features suggest."""
    rated = np.flatnonzero(counts)
    predicted, errors = _regress(features, side.rows[:-1], counts, cold)
    # Popular rows differ from the rest in ways that features miss, and most ratings go to them.
    shift = np.average(errors, axis=0, weights=counts[rated]).astype(np.float32)
    misses = score_variances(errors - shift, partners.rows[:-1], partner_counts)
    rows, variances = side.rows.copy(), side.variances.copy()
    rows[cold] = predicted + shift
    variances[cold] = np.average(side.variances[rated] + misses, weights=counts[rated])
    return replace(side, rows=rows, variances=variances)


def _placed_in_choice(choice: Choice, cold: Array, features: Array, counts: Array) -> Choice:
    predicted, _ = _regress(features, np.column_stack([choice.sources, np.log(choice.counts)]), counts, cold)
    sources, estimates = choice.sources.copy(), choice.counts.copy()
    sources[cold] = predicted[:, :-1]
    estimates[cold] = np.exp(predicted[:, -1].clip(0, np.log(counts.max())))
    return replace(choice, sources=sources, counts=estimates)
