"""Similar items, and vectors for them, from the items' contexts."""

from typing import Any

import numpy as np

from thali.features.relations.contexts import OWN_WEIGHT, Relations
from thali.numerics.arrays import Array, single
from thali.numerics.linear import leading_subspace
from thali.numerics.streams import generator

_HALF_SURE = 15  # baskets
_SURE_WIDTH, _UNSURE_WIDTH = 224, 32  # of an item's vector
_SHORT_WIDTH = 32


def certainties(counts: Array) -> Array:
    """Return how far the context of an item with these sales can be trusted, against that of the best seller."""
    return single((1 + (_HALF_SURE / counts.max()) ** 2) / (1 + (_HALF_SURE / counts) ** 2)).clip(max=1)


def short_vectors(relations: Relations, seed: int) -> Array:
    """Return short vectors that point the same way for items with the same context."""
    n_items, contexts = len(relations.contexts), _context_matrix(relations)
    start = generator(seed, 1).standard_normal((n_items, width := min(n_items, _SHORT_WIDTH)), np.float32)

    def project(basis: Array) -> Array:
        return (vectors := contexts @ basis) - vectors.mean(axis=0)

    # Few passes leave the basis partly random, so it still tells apart the items of the long tail.
    return project(leading_subspace(lambda basis: contexts.T @ project(basis), contexts.T @ start, 1, width=width))


def dense_vectors(relations: Relations, counts: Array) -> Array:
    """Return unit vectors whose cosines are near those of the contexts, and small between a rare and a common item."""
    n_items, contexts = len(counts), _context_matrix(relations)
    sure = certainties(counts)[:, None]
    parts = []
    for width, weights in ((_SURE_WIDTH, sure), (_UNSURE_WIDTH, np.sqrt(1 - sure**2))):
        basis = generator(0, width).standard_normal((n_items, min(width, n_items)), np.float32)
        if n_items <= width:
            basis = np.eye(n_items, dtype=np.float32)
        else:
            basis = leading_subspace(lambda basis: contexts.T @ (sure * (contexts @ basis)), basis, 1, width=width)
        vectors = contexts @ basis
        vectors[~vectors.any(axis=1), 0] = 1
        parts.append(vectors * (weights / np.linalg.norm(vectors, axis=1, keepdims=True)))
    return single(np.hstack(parts))


def _context_matrix(relations: Relations) -> Any:
    from scipy import sparse

    contexts = relations.contexts
    return (
        contexts.matrix(len(contexts), contexts.data) + OWN_WEIGHT * sparse.eye_array(len(contexts), dtype="f")
    ).tocsr()
