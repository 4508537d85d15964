"""Re-ranking search results so that they do not repeat each other."""

import numpy as np
from numpy.typing import ArrayLike

from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.selection.vectors import as_scores, as_vectors

_TIE = 2e-6  # gains this close differ only by rounding


def diversify(vectors: ArrayLike, scores: ArrayLike, *, n: int = 10, diversity: float = 0.5) -> Array:
    """Return the row numbers of n results that are relevant and unlike each other, in the order picked.

    `diversity` runs from 0 (by score alone) to 1 (the best result, then by variety alone). Likeness is the cosine,
    and the scale of neither the vectors nor the scores matters. A zero vector counts as a repeat of every other.
    Ties go to the higher score, then the earlier row. With fewer than n rows, all come back.
    """
    check_value("n", n, int, least=0)
    check_value("diversity", diversity, float, least=0, most=1)
    matrix = as_vectors(vectors)
    relevance = as_scores(scores, len(matrix))
    n = min(int(n), len(matrix))
    order = np.argsort(-relevance, kind="stable")  # in this order, the first of some tied gains is the one to take
    if diversity < _TIE or n < 2:
        return order[:n]

    matrix, scales = _with_scales(matrix)
    centre = scales @ matrix / len(matrix)
    # Some embeddings keep all their cosines near 1, so scale likeness by 1 / (1 - the mean cosine).
    strength = diversity / max(1 - float(centre @ centre), 1e-2)
    merit = relevance[order] / 2 - relevance.min() / 2  # halved, so that the widest range cannot overflow
    merit = merit / (merit[0] or 1) * (2 * (1 - diversity) / strength)
    merit[scales[order] == 0] -= 2  # as if both of its cosines below were 1

    picks = [0]
    nearest, total = np.full(len(matrix), -1.0), np.zeros(len(matrix))
    for count in range(1, n):
        merit[picks[-1]], last = -np.inf, order[picks[-1]]
        cosines = (matrix @ (matrix[last] * scales[last]) * scales)[order]
        np.maximum(nearest, cosines, out=nearest)
        total += cosines
        # Likeness to the nearest pick keeps out repeats; mean likeness keeps the list from crowding into one topic.
        gains = merit - nearest - total / count
        picks.append(int((gains >= gains.max() - _TIE).argmax()))
    return order[picks]


def _with_scales(matrix: Array) -> tuple[Array, Array]:
    """Return float32 rows in the same directions, and the factor that takes each to length 1 (0 for a zero row)."""
    with np.errstate(over="ignore"):
        rows = matrix.astype(np.float32, copy=False)
        squares = np.vecdot(rows, rows)
    if not 1e-20 < squares.min() <= squares.max() < 1e20:
        sizes = np.abs(matrix, dtype=np.float64).max(axis=1, keepdims=True)
        rows = (matrix / np.where(sizes > 0, sizes, 1)).astype(np.float32)
        squares = np.vecdot(rows, rows)
    return rows, np.where(squares > 0, squares, np.inf) ** -0.5
