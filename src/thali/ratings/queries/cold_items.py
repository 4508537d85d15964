"""Rows for items that only the item table lists: a ridge regression from their features."""

from dataclasses import replace

import numpy as np

from thali.data.features import Features
from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.numerics.arrays import Array, single
from thali.numerics.linear import leading_subspace, orthonormal
from thali.numerics.streams import generator
from thali.ratings.queries.regression import regress, row_regression
from thali.ratings.queries.similarity import item_embeddings
from thali.ratings.record.fitted import RatingRecord
from thali.selection.variety import Variety

_MOST_COLUMNS = 192


def with_item_table(record: RatingRecord, table: SideTable | None) -> RatingRecord:
    """Add the items that only the table lists, let features stand in for their ratings, and renew the embeddings."""
    features = Features.of(table)
    if features is not None:
        record = record.extended(record.users, record.items.extended(features.ids))
        counts = record.item_counts()
        if len(cold := np.flatnonzero((counts == 0) & (record.items.positions_in(features.ids) >= 0))):
            record = _placed(record, cold, dense_features(features, record.items), counts)
    return replace(record, variety=Variety.of(item_embeddings(record), features, record.items))


def dense_features(features: Features, ids: Vocabulary) -> Array:
    """Return a row of numbers for each id. A wide table is cut to its leading singular directions."""
    rows = features.aligned(ids)
    table = rows.matrix(len(features.columns), rows.data)
    if table.shape[1] <= _MOST_COLUMNS:
        return single(table.toarray())
    start = generator(0).standard_normal((table.shape[1], _MOST_COLUMNS), np.float32)
    return single(table @ leading_subspace(lambda axes: table.T @ orthonormal(table @ axes), start, 3))


def _placed(record: RatingRecord, cold: Array, features: Array, counts: Array) -> RatingRecord:
    """Give the `cold` items the factors, EASE rows and counts that their features suggest."""
    factors, ease, rated = record.factors, record.ease, np.flatnonzero(counts)
    fit = row_regression(features[rated], factors.items, rated, counts, factors.users, record.histories.sizes)
    rows, variances = factors.items.rows.copy(), factors.items.variances.copy()
    rows[cold], variances[cold] = features[cold] @ fit.weights + fit.intercept, fit.variance
    factors = replace(factors, items=replace(factors.items, rows=rows, variances=variances))

    targets = np.column_stack([ease.sources, np.log(ease.counts)])
    weights, intercept, _ = regress(features[rated], targets[rated], counts[rated])
    predicted, sources, estimates = features[cold] @ weights + intercept, ease.sources.copy(), ease.counts.copy()
    sources[cold], estimates[cold] = predicted[:, :-1], np.exp(predicted[:, -1].clip(0, np.log(counts.max())))
    return replace(record, factors=factors, ease=replace(ease, sources=sources, counts=estimates))
