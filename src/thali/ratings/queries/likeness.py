"""Which items are alike."""

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.ratings.record.choice import Choice
from thali.ratings.record.factors import Factors, second_moments
from thali.ratings.record.fitted import RatingRecord

_LIKENESS_RANK = 32
_PAIR_LIKENESS = 0.25  # what an item's strongest pair term adds to a cosine
_SHRINKAGE = 3  # ratings at which an item's likeness to others is halved
_CODE_WIDTH = 192
_CODE_SHARE = 0.06  # the squared length of a reliable item's code, beside 1 for its own vector


def likeness_vectors(factors: Factors, choice: Choice, user_counts: Array) -> Array:
    """Describe each item by who chooses it and by who likes it more than most, in two parts of length 1."""
    centred = factors.users.rows[:-1] - factors.users.rows[-1]
    variances, axes = np.linalg.eigh(second_moments(centred, user_counts)[1:, 1:])
    reach = (axes * np.sqrt(np.maximum(variances, 0)))[:, -_LIKENESS_RANK:]
    liking = (factors.items.rows[:-1] - factors.items.rows[-1])[:, 1:] @ reach
    choosing = (choice.sources * np.sqrt(choice.gains))[:, 1 : 1 + _LIKENESS_RANK]  # the first direction is popularity
    return np.hstack([_unit(choosing), _unit(liking)])


def likenesses(record: RatingRecord, item: int) -> Array:
    """Return how like `item` every item is, up to 1. Scores of items with few ratings are shrunk."""
    vectors = record.variety.vectors
    lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)
    scores = np.einsum("ij,j->i", vectors, vectors[item] / lengths[item]) / lengths
    partners = _partners(record.choice, np.array([item]))
    scores[partners.indices] += _PAIR_LIKENESS * partners.data
    scores *= _reliabilities(record.choice) / (1 + _PAIR_LIKENESS)
    scores[item] = -np.inf
    return scores


def search_vectors(record: RatingRecord) -> Array:
    """Return unit vectors whose cosines approximate `likenesses`.

    Each item also gets a random code, mixed with its partners' so that pair terms show. The code takes the length that
    an unreliable item's own vector gives up, which shrinks its cosines.
    """
    n_items, reliabilities = len(record.items), _reliabilities(record.choice)[:, None]
    codes = generator(0).standard_normal((n_items, _CODE_WIDTH), np.float32)
    partners = _partners(record.choice, np.arange(n_items))
    links = partners.matrix(n_items, partners.data)
    codes += (links + links.T) @ codes / 2
    own = reliabilities * _unit(record.variety.vectors)
    return single(_unit(np.hstack([own, np.sqrt(1 + _CODE_SHARE - reliabilities**2) * _unit(codes)])))


def _partners(choice: Choice, items: Array) -> Rows:
    """Return the items' pair terms, from 0 up to 1 for each one's strongest."""
    pairs = choice.pairs.take(items)
    terms = np.maximum(pairs.data, 0) / np.sqrt(choice.counts[pairs.indices])
    strongest = np.full(len(items), 1e-12, np.float32)
    np.maximum.at(strongest, pairs.owners(), terms)
    return Rows(pairs.starts, pairs.indices, terms / strongest[pairs.owners()])


def _reliabilities(choice: Choice) -> Array:
    return choice.counts / (choice.counts + _SHRINKAGE)


def _unit(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
