"""What a dislike does to a list: it multiplies each item's score by a factor of 1 or less, and nothing else.

The factor depends only on how close the item is to the disliked one. So no item scores more than it would without the
dislikes, and one can pass another only if that other is closer to what was disliked.
"""

from dataclasses import replace

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.linear import row_sums
from thali.numerics.rows import Ragged, Rows
from thali.ratings.queries._lists import add_pair_terms, subtract_products
from thali.ratings.record.fitted import RatingRecord
from thali.ratings.record.panels import panels

# The log score lost, when nothing else is known, for a cosine of 1 and for being a neighbour. All neighbours lose
# the same, so that one film of a series does not pass another.
_COSINE_COST, _NEIGHBOUR_COST = 3.0, 1.0
_WELL_KNOWN = 12  # likes


def fading(totals: Array) -> Array:
    """Return what broad evidence is worth beside histories of these weights: 1 beside none, and soon 0."""
    return single(np.maximum(1 - totals / _WELL_KNOWN, 0) ** 2)


def lower_near_dislikes(record: RatingRecord, histories: Rows, totals: Array, logs: Array) -> None:
    """Lower the log scores (users x padded items) in place. `totals` are the weights of the other ratings."""
    broad, narrow = _costs(record, histories, totals)
    if not len(narrow.indices):
        return
    closeness = record.closeness
    add_pair_terms(Ragged(narrow.starts, narrow.indices, -narrow.data), Ragged.of(closeness.neighbours), logs)
    if len(users := np.flatnonzero(broad.sizes)):
        rows = broad.take(users)
        sums = row_sums(rows.starts, rows.indices, closeness.rows, rows.data)
        subtract_products(panels(sums), closeness.panels, users, logs)


def dislike_factors(record: RatingRecord, histories: Rows, totals: Array, item: int) -> Array:
    """Return each history's factor on one item."""
    (broad, narrow), closeness = _costs(record, histories, totals), record.closeness
    cosines = np.einsum("ij,j->i", closeness.rows, closeness.rows[item])[broad.indices]
    is_near = np.isin(narrow.indices, closeness.neighbours.owners()[closeness.neighbours.indices == item])
    by_cosine = np.bincount(broad.owners(), broad.data * cosines, len(histories))
    return np.exp(-np.maximum(by_cosine, 0) - np.bincount(narrow.owners(), narrow.data * is_near, len(histories)))


def _costs(record: RatingRecord, histories: Rows, totals: Array) -> tuple[Rows, Rows]:
    """Return the disliked items twice, with the costs of a cosine and of being a neighbour."""
    scale = record.scale
    dislikes = histories.where(histories.data < scale.disliked)
    depths, owners = 1 - dislikes.data / scale.liked, dislikes.owners()
    # People dislike some of the kind that they usually like, so in a long history only neighbours are lowered.
    broad = single(depths * fading(totals)[owners] * _COSINE_COST * record.ease.dislike_weight)
    narrow = single(depths * _NEIGHBOUR_COST / (totals[owners] + 1) ** 0.75)
    return replace(dislikes, values=broad).where(broad > 0), replace(dislikes, values=narrow)
