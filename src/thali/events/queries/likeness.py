"""`similar` and `item_vectors`."""

import numpy as np

from thali.events.queries.evidence.directions import certainty, directions
from thali.events.queries.unsold import Assortment
from thali.events.record.evidence import Snapshot
from thali.numerics.arrays import Array
from thali.numerics.streams import generator

_NOISE_WIDTH = 64
_UNSOLD_CERTAINTY = 0.5


def likenesses(assortment: Assortment, item: int, allowed: Array | None) -> Array:
    """Return every item's cosine with this one, times its certainty. For item -1, return their popularity."""
    evidence, n_sold = assortment.evidence, assortment.n_sold
    vectors, scores = directions(evidence), np.zeros(len(assortment.items), np.float32)
    if item < 0:
        scores[:n_sold] = evidence.activity.popularity
        return scores
    if item < n_sold:
        direction = vectors[item]
    else:
        donors = assortment.donors(np.array([item]))
        direction = donors.data @ vectors[donors.indices]
        direction /= max(np.linalg.norm(direction), 1e-12)
    scores[:n_sold] = np.einsum("ij,j->i", vectors, direction) * certainty(evidence)
    unsold = np.arange(n_sold, len(scores)) if allowed is None else n_sold + np.flatnonzero(allowed[n_sold:])
    if len(unsold):
        donors = assortment.donors(unsold)
        scores[unsold] = _UNSOLD_CERTAINTY * (donors.matrix(n_sold, donors.data) @ scores[:n_sold])
    scores[item] = -np.inf
    return scores


def unit_vectors(evidence: Snapshot) -> Array:
    """What is not known of an item points in a random direction, which shrinks its cosines with all others."""
    vectors = directions(evidence)
    sure = certainty(evidence)[:, None] * vectors.any(axis=1, keepdims=True)
    noise = generator(0).choice(np.array([-1, 1], np.float32), (len(sure), _NOISE_WIDTH))
    return np.hstack([sure * vectors, noise * np.sqrt((1 - sure**2) / _NOISE_WIDTH)])
