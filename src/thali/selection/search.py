"""Re-ranking search results so that they do not repeat each other."""

import numpy as np
from numpy.typing import ArrayLike

from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.selection.vectors import as_scores, as_vectors

_TIE = 1e-6  # gains this close differ only by rounding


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
    if diversity == 0 or n < 2:
        return np.argsort(-relevance, kind="stable")[:n]

    directions, has_direction = np.empty(matrix.shape, np.float32), np.empty(len(matrix), np.bool_)
    precise = np.require(matrix, np.float32 if matrix.dtype == np.float32 else np.float64, "CW")
    typical_cosine = _normalise(precise, directions, has_direction)
    # Some embeddings keep all their cosines near 1, so likeness is measured against the room that is left.
    strength = diversity / max(1 - typical_cosine, 1e-2)
    merit = relevance / 2 - relevance.min() / 2  # halved, so that the widest range cannot overflow
    merit *= (1 - diversity) / (merit.max() or 1)

    picks = np.full(n, relevance.argmax())
    nearest, total = np.full(len(matrix), -1.0), np.zeros(len(matrix))
    for count in range(1, n):
        last = picks[count - 1]
        merit[last] = -np.inf
        cosines = np.where(has_direction, directions @ directions[last], 1)
        np.maximum(nearest, cosines, out=nearest)
        total += cosines
        # The nearest pick keeps out repeats; the mean keeps the list from crowding into one topic.
        gains = merit - strength / 2 * (nearest + total / count)
        tied = np.flatnonzero(gains >= gains.max() - _TIE * strength)
        picks[count] = tied[relevance[tied].argmax()]
    return picks


@kernel
def _normalise(matrix: Array, directions: Array, has_direction: Array) -> float:
    """Write the rows at length 1, and return the mean cosine between two drawn at random."""
    n_rows, width = matrix.shape
    mean = np.zeros(width)
    for row in range(n_rows):
        size = 0.0
        for column in range(width):
            size += abs(np.float64(matrix[row, column]))
        has_direction[row] = size > 1e-300
        # Two steps, because the squares of huge or tiny numbers would leave the range of floats.
        scale, square = 1 / size if has_direction[row] else 0.0, 0.0
        for column in range(width):
            directions[row, column] = matrix[row, column] * scale
            square += directions[row, column] * directions[row, column]
        stretch = np.float32(square**-0.5 if square else 0.0)
        for column in range(width):
            directions[row, column] *= stretch
            mean[column] += directions[row, column]
    square = 0.0
    for column in range(width):
        square += (mean[column] / n_rows) ** 2
    return square
