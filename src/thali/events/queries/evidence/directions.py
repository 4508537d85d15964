"""Which items are alike: taken by the same people, in the same baskets and at the same point of a history."""

from weakref import WeakKeyDictionary

import numpy as np

from thali.events.record.columns import ITEM_COLUMNS
from thali.events.record.evidence import Embedding, Snapshot
from thali.numerics.arrays import Array, single

_PARTS = (96, 1.0), (64, 1.0), (32, 0.5)  # the width and weight of the taste, basket and order embeddings
_HALF_SURE = 8  # people
_known: WeakKeyDictionary[Snapshot, Array] = WeakKeyDictionary()


def directions(evidence: Snapshot) -> Array:
    """Return a unit vector for each item. One that came after the fit points to what else its takers took."""
    if (vectors := _known.get(evidence)) is None:
        tables = evidence.tables
        embeddings = zip((tables.taste, tables.basket, tables.order), _PARTS, strict=True)
        vectors = _unit(
            np.hstack([weight * _unit(_signal(embedding, width)) for embedding, (width, weight) in embeddings])
        )
        if later := evidence.n_items - len(vectors):
            takers = evidence.activity.takers.take(np.arange(len(vectors), evidence.n_items))
            people, seats = np.unique(takers.indices, return_inverse=True)
            vectors = np.pad(vectors, ((0, later), (0, 0)))
            tastes = _unit(evidence.history.items.take(people).matrix(len(vectors)) @ (vectors - vectors.mean(axis=0)))
            vectors[-later:] = _unit(type(takers)(takers.starts, seats).matrix(len(people)) @ tastes)
        _known[evidence] = vectors
    return vectors


def certainty(evidence: Snapshot) -> Array:
    """Return how far each item's direction can be trusted, from 0 to 1."""
    people = evidence.activity.columns[:, ITEM_COLUMNS.index("people")]
    return people / (people + _HALF_SURE)


def _signal(embedding: Embedding, width: int) -> Array:
    """Weigh the leading dimensions by how far they stand above the weakest, which is mostly noise.

    The first only says how popular an item is, so it counts no more than the second.
    """
    strengths = embedding.strengths
    excess = np.minimum(strengths, strengths[:2].min(initial=np.inf)) - 0.9 * strengths.min(initial=np.inf)
    return embedding.vectors[:, : len(excess[:width])] * np.sqrt(excess[:width])


def _unit(vectors: Array) -> Array:
    return single(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))
