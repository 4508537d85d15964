"""Learning what the user table says of people: their rows, and which items those like them like more than most."""

from dataclasses import replace

import numpy as np

from thali.data.items import SideTable
from thali.numerics.arrays import Array, single
from thali.numerics.linear import principal_axes
from thali.numerics.streams import generator
from thali.numerics.threads import blocks
from thali.ratings.queries.regression import row_regression
from thali.ratings.record.fitted import RatingRecord
from thali.ratings.record.user_features import Effects, Encoder, UserFeatures, encoded

_MOST_USERS = 50_000  # that are learned from
_MOST_SEGMENTS = 32
_SETTLED_LIKES = 100  # an item with so many has half a full say in how strong a direction is
_NOISE_DIRECTIONS, _NOISE_DEVIATIONS = 32, 3.0
_BLOCK_USERS = 20_000


def with_user_table(record: RatingRecord, table: SideTable) -> RatingRecord:
    """Keep the table, add the users that only it lists, and give a row to each of its users who has no ratings."""
    record = record.extended(record.users.appended(table.ids), record.items)
    counts, is_listed = record.histories.sizes, record.users.positions_in(table.ids) >= 0
    rated = np.flatnonzero(counts)
    rated = rated[:: len(rated) // _MOST_USERS + 1]
    encoders = tuple(map(Encoder.of, table.columns))
    features = encoded(encoders, table.aligned(record.users), rated)
    centre = single(np.nansum(features, axis=0) / np.maximum((~np.isnan(features)).sum(axis=0), 1))
    features = np.nan_to_num(features - centre)
    factors = record.factors
    rows = row_regression(features, factors.users, rated, counts, factors.items, record.item_counts())
    learned = UserFeatures(table, encoders, centre, Effects(*rows, *_lifts(record, rated, features)))

    cold = np.flatnonzero((counts == 0) & is_listed)
    placed, variances = factors.users.rows.copy(), factors.users.variances.copy()
    for block in blocks(len(cold), _BLOCK_USERS):
        placed[cold[block]] = learned.rows_of(learned.of_users(record.users, cold[block]))
    variances[cold] = learned.effects.variance
    factors = replace(factors, users=replace(factors.users, rows=placed, variances=variances))
    return replace(record, factors=factors, user_features=learned)


def _lifts(record: RatingRecord, users: Array, features: Array) -> tuple[Array, Array]:
    """Regress who likes each item on the features, and return `Effects.to_segments` and `Effects.lifts`.

    Each orthogonal direction of the features is shrunk by empirical Bayes. Over all items, its squared z-scores beyond
    those of random directions show how large its true lifts are. So a column of noise drops out, and an item with few
    likes keeps little of its lift.
    """
    n_items, histories = len(record.items), record.histories.take(users)
    liked = histories.where(histories.data >= record.scale.liked)
    likes = np.bincount(liked.indices, minlength=n_items).astype(np.float64)
    if not features.any() or not likes.any():
        return np.zeros((features.shape[1], 0), np.float32), np.zeros((n_items, 0), np.float32)
    squares, axes = principal_axes(features)
    axes = axes / np.sqrt(squares)
    shares = np.maximum(likes, 0.5) / (len(users) + 1)
    noise = generator(0).standard_normal((len(users), _NOISE_DIRECTIONS), np.float32)
    noise = (noise - noise.mean(axis=0)) / np.sqrt(len(users))
    overlaps = liked.matrix(n_items).T @ np.hstack([features @ axes, noise])
    says = (likes / (likes + _SETTLED_LIKES)) ** 2
    found, by_chance = np.split(says @ (overlaps**2 / (shares * (1 - shares))[:, None]), [-_NOISE_DIRECTIONS])
    strengths = (found - by_chance.mean() - _NOISE_DEVIATIONS * by_chance.std()) / (says @ likes)
    kept = np.argsort(-strengths, kind="stable")[: min((strengths > 0).sum(), _MOST_SEGMENTS)]
    signals = likes[:, None] * strengths[kept]
    return single(axes[:, kept]), single(signals / (1 + signals) * overlaps[:, kept] / shares[:, None])
