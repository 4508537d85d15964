"""Kernels of the determinantal point process. All rest on Cholesky factors of the kernel matrix's minors."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

# Rounding can take a pivot to zero or below. These floors keep every log determinant and gain finite.
_LEAST_SHARE = 1e-12
_LEAST = 1e-100


@inline
def _factor(matrix: Array, items: Array, lower: Array) -> float:
    """Write the Cholesky factor of the items' minor to `lower`, and return the minor's log determinant."""
    log_determinant = 0.0
    for row in range(len(items)):
        for column in range(row + 1):
            value = matrix[items[row], items[column]]
            for inner in range(column):
                value -= lower[row, inner] * lower[column, inner]
            if column < row:
                lower[row, column] = value / lower[column, column]
            else:
                value = max(value, _LEAST_SHARE * matrix[items[row], items[row]], _LEAST)
                lower[row, row] = np.sqrt(value)
                log_determinant += np.log(value)
    return log_determinant


@kernel
def log_minors(matrix: Array, starts: Array, items: Array, largest: int) -> Array:
    values, lower = np.empty(len(starts) - 1), np.empty((largest, largest))
    for row in range(len(values)):
        values[row] = _factor(matrix, items[starts[row] : starts[row + 1]], lower)
    return values


@kernel
def add_inverse_minors(matrix: Array, starts: Array, items: Array, largest: int, shares: Array, total: Array) -> None:
    """Add each set's inverse minor, times its share, to that set's rows and columns of `total`."""
    lower, upper = np.empty((largest, largest)), np.empty((largest, largest))
    for basket in range(len(shares)):
        members = items[starts[basket] : starts[basket + 1]]
        _factor(matrix, members, lower)
        for row in range(len(members)):  # `upper` becomes the transpose of the factor's inverse
            for column in range(row, len(members)):
                value = 1.0 if column == row else 0.0
                for inner in range(row, column):
                    value -= lower[column, inner] * upper[row, inner]
                upper[row, column] = value / lower[column, column]
        for row in range(len(members)):
            for column in range(row + 1):
                value = 0.0
                for inner in range(row, len(members)):
                    value += upper[row, inner] * upper[column, inner]
                total[members[row], members[column]] += shares[basket] * value
                total[members[column], members[row]] = total[members[row], members[column]]


@inline
def _condition(factor: Array, place: int, item: np.int64 | int, residuals: Array) -> None:
    """Turn the item's row of the matrix, at `factor[place]`, into the next row of the factor of all items."""
    for earlier in range(place):
        loading = factor[earlier, item]
        for other in range(len(residuals)):
            factor[place, other] -= loading * factor[earlier, other]
    scale = residuals[item] ** -0.5 if residuals[item] > _LEAST else 0.0
    for other in range(len(residuals)):
        factor[place, other] *= scale
        residuals[other] = max(residuals[other] - factor[place, other] ** 2, 0.0)
    residuals[item] = 0.0


@kernel
def conditional_diagonals(matrix: Array, starts: Array, items: Array, largest: int) -> Array:
    """Return det(minor of set + item) / det(minor of set) for each set and item."""
    residuals, factor = np.empty((len(starts) - 1, len(matrix))), np.empty((largest, len(matrix)))
    for row in range(len(residuals)):
        for other in range(len(matrix)):
            residuals[row, other] = matrix[other, other]
        for place in range(starts[row + 1] - starts[row]):
            item = np.int64(items[starts[row] + place])
            for other in range(len(matrix)):
                factor[place, other] = matrix[item, other]
            _condition(factor, place, item, residuals[row])
        for other in range(len(matrix)):
            residuals[row, other] = max(residuals[row, other], _LEAST_SHARE * matrix[other, other], _LEAST)
    return residuals


@kernel
def draw_projection(basis: Array, uniforms: Array) -> Array:
    """Draw from the DPP whose marginal kernel projects on the orthonormal rows of `basis`: an item for each row."""
    size, n_items = basis.shape
    items, residuals, factor = np.zeros(size, np.int64), np.zeros(n_items), np.zeros((size, n_items))
    for row in range(size):
        for other in range(n_items):
            residuals[other] += basis[row, other] ** 2
    for place in range(size):
        left = uniforms[place] * (size - place)
        for other in range(n_items):
            if residuals[other] > 0 and left > 0:
                items[place] = other
                left -= residuals[other]
        for row in range(size):
            loading = basis[row, items[place]]
            for other in range(n_items):
                factor[place, other] += loading * basis[row, other]
        _condition(factor, place, items[place], residuals)
    return items
