"""Which items are alike."""

import numpy as np

from thali.numerics.arrays import Array
from thali.ratings.record.choice import Choice
from thali.ratings.record.factors import Factors, second_moments
from thali.ratings.record.fitted import RatingRecord

_LIKENESS_RANK = 32
_PAIR_LIKENESS = 0.25  # what an item's strongest pair term adds to a cosine
_SHRINKAGE = 3  # ratings at which an item's likeness to others is halved


def likeness_vectors(factors: Factors, choice: Choice, user_counts: Array) -> Array:
    """Describe each item by who chooses it and by who likes it more than most, in two parts of length 1."""
    centred = factors.users.rows[:-1] - factors.users.rows[-1]
    variances, axes = np.linalg.eigh(second_moments(centred, user_counts)[1:, 1:])
    reach = (axes * np.sqrt(np.maximum(variances, 0)))[:, -_LIKENESS_RANK:]
    liking = (factors.items.rows[:-1] - factors.items.rows[-1])[:, 1:] @ reach
    choosing = (choice.sources * np.sqrt(choice.gains))[:, 1 : 1 + _LIKENESS_RANK]  # the first direction is popularity
    return np.hstack(
        [part / np.maximum(np.linalg.norm(part, axis=1, keepdims=True), 1e-12) for part in (choosing, liking)]
    )


def likenesses(record: RatingRecord, item: int) -> Array:
    """Return how like `item` every item is, up to 1. Scores of items with few ratings are shrunk."""
    vectors, choice = record.variety.vectors, record.choice
    lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)
    scores = np.einsum("ij,j->i", vectors, vectors[item] / lengths[item]) / lengths
    pairs = choice.pairs.take(np.array([item]))
    terms = np.maximum(pairs.data, 0) / np.sqrt(choice.counts[pairs.indices])
    scores[pairs.indices] += _PAIR_LIKENESS * terms / max(terms.max(initial=0), 1e-12)
    scores *= choice.counts / (choice.counts + _SHRINKAGE) / (1 + _PAIR_LIKENESS)
    scores[item] = -np.inf
    return scores
