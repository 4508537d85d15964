"""Re-ranking search results so that they do not repeat each other."""

import numpy as np
from numpy.typing import ArrayLike

from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.selection._search import TIE, pick_varied
from thali.selection.vectors import as_matrix, as_scores, as_vectors


def diversify(vectors: ArrayLike, scores: ArrayLike, *, n: int = 10, diversity: float = 0.5) -> Array:
    """Return the row numbers of n results that are relevant and unlike each other, in the order picked.

    `diversity` runs from 0 (by score alone) to 1 (the best result, then by variety alone). Similarity is the cosine,
    and the scale of neither the vectors nor the scores matters. A zero vector counts as a repeat of every other.
    Ties go to the higher score, then the earlier row. With fewer than n rows, all come back.
    """
    check_value("n", n, int, least=0)
    check_value("diversity", diversity, float, least=0, most=1)
    matrix = as_matrix(vectors)
    rows, squares = _measured(matrix)
    relevance = as_scores(scores, len(matrix))
    n = min(int(n), len(matrix))
    if diversity < TIE or n < 2:
        return np.argsort(-relevance, kind="stable")[:n]
    picks = np.empty(n, np.int64)
    pick_varied(rows, squares, relevance, float(diversity), picks)
    return picks


def _measured(matrix: Array) -> tuple[Array, Array]:
    """Return float32 rows in the same directions, and their squared lengths. Those also show any NaN or infinity."""
    with np.errstate(over="ignore", invalid="ignore"):
        rows = np.ascontiguousarray(matrix, np.float32)
        squares = np.vecdot(rows, rows)
    if len(rows) and not 1e-20 < squares.min() <= squares.max() < 1e20:
        sizes = np.abs(as_vectors(matrix), dtype=np.float64).max(axis=1, keepdims=True)
        rows = np.ascontiguousarray(matrix / np.where(sizes > 0, sizes, 1), np.float32)
        squares = np.vecdot(rows, rows)
    return rows, squares
