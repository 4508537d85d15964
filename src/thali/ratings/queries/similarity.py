"""Which items are alike."""

from dataclasses import replace

import numpy as np

from thali.features.fields import unit
from thali.numerics.arrays import Array, single
from thali.numerics.streams import generator
from thali.ratings.record.ease import Ease
from thali.ratings.record.factors import second_moments
from thali.ratings.record.fitted import RatingRecord

_SIMILARITY_RANK = 32
_PAIR_SIMILARITY = 0.25  # what an item's strongest pair term adds to a cosine
_SHRINKAGE = 3  # ratings at which an item's similarity to others is halved
_CODE_WIDTH = 192
_CODE_SHARE = 0.06  # the squared length of a reliable item's code, beside 1 for its own vector


def item_embeddings(record: RatingRecord) -> Array:
    """Describe each item by who chooses it and by who likes it more than most, in two parts of length 1."""
    factors, ease, sizes = record.factors, record.ease, record.histories.sizes
    user_counts = np.minimum(sizes, np.quantile(sizes[sizes > 0], 0.95))  # or a bot would say what taste is about
    centred = factors.users.rows[:-1] - factors.users.rows[-1]
    variances, axes = np.linalg.eigh(second_moments(centred, user_counts)[1:, 1:])
    reach = (axes * np.sqrt(np.maximum(variances, 0)))[:, -_SIMILARITY_RANK:]
    liking = (factors.items.rows[:-1] - factors.items.rows[-1])[:, 1:] @ reach
    choosing = (ease.sources * np.sqrt(ease.gains))[:, 1 : 1 + _SIMILARITY_RANK]  # the first direction is popularity
    return np.hstack([unit(choosing), unit(liking)])


def with_embeddings(record: RatingRecord) -> RatingRecord:
    """Renew the items' embeddings, and keep their categories. The two have length 1 together."""
    categories = record.variety.categories
    lengths = np.sqrt(np.maximum(1 - np.bincount(categories.owners(), categories.data**2, len(categories)), 0))
    vectors = single(unit(item_embeddings(record)) * lengths[:, None])
    return replace(record, variety=replace(record.variety, vectors=vectors))


def similarities(record: RatingRecord, item: int) -> Array:
    """Return how like `item` every item is, up to 1. Scores of items with few ratings are shrunk."""
    vectors = record.variety.vectors
    lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-12)
    scores = np.einsum("ij,j->i", vectors, vectors[item] / lengths[item]) / lengths
    partners = record.ease.partners.take(np.array([item]))
    scores[partners.indices] += _PAIR_SIMILARITY * partners.data
    scores *= _reliabilities(record.ease) / (1 + _PAIR_SIMILARITY)
    scores[item] = -np.inf
    return scores


def search_vectors(record: RatingRecord) -> Array:
    """Return unit vectors whose cosines approximate `similarities`.

    Each item also gets a random code, mixed with its partners' so that pair terms show. The code takes the length that
    an unreliable item's own vector gives up, which shrinks its cosines.
    """
    n_items, reliabilities = len(record.items), _reliabilities(record.ease)[:, None]
    codes = generator(0).standard_normal((n_items, _CODE_WIDTH), np.float32)
    partners = record.ease.partners
    links = partners.matrix(n_items, partners.data)
    codes += (links + links.T) @ codes / 2
    own = reliabilities * unit(record.variety.vectors)
    return single(unit(np.hstack([own, np.sqrt(1 + _CODE_SHARE - reliabilities**2) * unit(codes)])))


def _reliabilities(ease: Ease) -> Array:
    return ease.counts / (ease.counts + _SHRINKAGE)
