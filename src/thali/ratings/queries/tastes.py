"""The rows that lists are made from.

A dislike moves a fitted row in every direction at once, and can raise the very items that go with the disliked one.
So lists use a second row, which never sees dislikes, and `dislikes.py` then lowers what is close to them.
"""

from dataclasses import replace

import numpy as np

from thali.numerics.arrays import Array, joined, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks
from thali.ratings.queries.fold_in import fold_block, prior_means
from thali.ratings.record.factors import Factors
from thali.ratings.record.fitted import RatingRecord
from thali.ratings.record.tastes import Tastes

_BLOCK_RATINGS = 1 << 15


def fitted_tastes(factors: Factors, liked: int) -> Tastes:
    """Return every user's own row, which will do for those who dislike nothing."""
    return Tastes.of(factors.users.rows, factors.users.variances, factors.thresholds, liked)


def folded_tastes(record: RatingRecord, histories: Rows) -> Tastes:
    """Fit rows to these histories without their dislikes. One with nothing else gets the stranger's."""
    histories = histories.where(histories.data >= record.scale.disliked)
    tastes, users = record.tastes.take(np.full(len(histories), -1)), np.flatnonzero(histories.sizes)
    if not len(users):
        return tastes
    histories = Rows(np.append(0, histories.starts[users + 1]), histories.indices, histories.values)
    folded = fold_block(record, histories, prior_means(record.factors.users, histories), by_user=True, rough=True)
    return tastes.replaced(users, Tastes.of(*folded, record.scale.liked))


def with_tastes(record: RatingRecord, users: Array, workers: Workers) -> RatingRecord:
    """Fit these users' tastes afresh."""
    if not len(users):
        return record
    parts = balanced_blocks(starts_of(record.histories.sizes[users]), _BLOCK_RATINGS)
    folded = workers.map(lambda part: folded_tastes(record, record.histories.take(users[part])), parts)
    return replace(record, tastes=record.tastes.replaced(users, joined(folded)))


def without_dislikes(record: RatingRecord, workers: Workers) -> RatingRecord:
    """Given `fitted_tastes`, replace those of the users who dislike something."""
    histories, rated = record.histories, np.flatnonzero(record.histories.sizes)
    lowest = np.minimum.reduceat(histories.data, histories.starts[rated])
    return with_tastes(record, rated[lowest < record.scale.disliked], workers)
