"""Checking the arrays that users hand to `diversify` and `summarize`."""

import numpy as np
from numpy.typing import ArrayLike

from thali.errors import InputError, counted, examples
from thali.numerics.arrays import Array
from thali.numerics.threads import blocks


def as_matrix(vectors: ArrayLike) -> Array:
    """Return a matrix of numbers, one vector a row. A large array is not copied."""
    matrix = _as_numbers(vectors, "vectors")
    if matrix.shape == (0,):
        return matrix.reshape(0, 1)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise InputError(f"vectors must have one row of numbers for each item, but got shape {matrix.shape}.")
    return matrix


def as_vectors(vectors: ArrayLike) -> Array:
    """Like `as_matrix`, and refuse NaN and infinity."""
    matrix = as_matrix(vectors)
    parts = blocks(len(matrix), 2**20 // matrix.shape[1])
    if not all(np.isfinite(matrix[part]).all() for part in parts):
        _refuse("vectors", np.concatenate([np.isfinite(matrix[part]).all(axis=1) for part in parts]))
    return matrix


def as_scores(scores: ArrayLike, n_vectors: int) -> Array:
    column = _as_numbers(scores, "scores")
    if column.shape not in ((n_vectors,), (n_vectors, 1)):
        got = counted(len(column), "score") if column.ndim == 1 else f"scores of shape {column.shape}"
        raise InputError(f"There must be one score for each vector, but got {counted(n_vectors, 'vector')} and {got}.")
    if not np.isfinite(column).all():
        _refuse("scores", np.isfinite(column))
    return column.astype(np.float64).reshape(-1)


def _as_numbers(values: ArrayLike, name: str) -> Array:
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":  # a column of arrays, or numbers with None among them
            array = np.array(array.tolist(), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a dense array of numbers, with rows of equal length.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, but got {array.dtype}.")
    return array


def _refuse(name: str, is_finite: Array) -> None:
    bad = np.flatnonzero(~is_finite)
    raise InputError(
        f"{name} has NaN or infinity in {counted(len(bad), 'row')} ({examples(map(int, bad))}). Remove or fill them."
    )
