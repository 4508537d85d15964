"""Linear algebra on tall float32 tables, whose rows are a whole number of vectors wide."""

from collections.abc import Callable

import numpy as np

from thali.numerics.arrays import Array, aligned_zeros
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, load, padded, prefetch, splat, store

CACHED = 1 << 18  # floats: rows of a larger table are fetched ahead of their use
AHEAD = 16  # entries


def widened(rows: Array) -> Array:
    """Copy rows as the kernels want them: float32, aligned, and padded with zeros to whole vectors."""
    wide = aligned_zeros((len(rows), padded(rows.shape[1])))
    wide[:, : rows.shape[1]] = rows
    return wide


@inline
def fetch_row(table: Array, row: int) -> None:
    for column in range(0, table.shape[1], 2 * LANES):
        prefetch(table, row * table.shape[1] + column)


@kernel
def sum_rows(starts: Array, partners: Array, weights: Array, table: Array, out: Array) -> None:
    """Set each row of `out` to the sum of its partners' rows of `table`, times their `weights` if there are any."""
    width, far = table.shape[1], np.uint64(len(partners) * (table.size > CACHED))
    for row in range(len(out)):
        first, last = np.uint64(starts[row]), np.uint64(starts[row + 1])
        for column in range(0, width - 3 * LANES, 4 * LANES):
            a = b = c = d = splat(0)
            for entry in range(first, last):
                if entry + np.uint64(AHEAD) < far:
                    soon = partners[entry + np.uint64(AHEAD)] * width + column
                    prefetch(table, soon)
                    prefetch(table, soon + 2 * LANES)
                at, weight = partners[entry] * width + column, weights[entry] if len(weights) else np.float32(1)
                a += load(table, at) * weight
                b += load(table, at + LANES) * weight
                c += load(table, at + 2 * LANES) * weight
                d += load(table, at + 3 * LANES) * weight
            at = row * width + column
            for sums in (a, b, c, d):
                store(out, at, sums)
                at += LANES
        for column in range(width - width % (4 * LANES), width, LANES):
            a = splat(0)
            for entry in range(first, last):
                a += load(table, partners[entry] * width + column) * (weights[entry] if len(weights) else np.float32(1))
            store(out, row * width + column, a)


def row_sums(starts: Array, partners: Array, table: Array, weights: Array | None = None) -> Array:
    """Multiply a sparse matrix, whose entries are `weights` or ones, by a `table`."""
    sums = np.empty((len(starts) - 1, table.shape[1]), np.float32)
    sum_rows(starts, partners, np.zeros(0, np.float32) if weights is None else weights, table, sums)
    return sums


def principal_axes(points: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of points'points, largest first, and its eigenvectors. Null directions are left out."""
    values, vectors = np.linalg.eigh((points.T @ points).astype(np.float64))
    kept = np.flatnonzero(values > max(2e-6 * values.max(initial=0), 1e-9))[::-1]
    return values[kept].astype(np.float32), vectors[:, kept].astype(np.float32)


def orthonormal(columns: Array, width: int | None = None) -> Array:
    """Return a basis of the columns' span, filled up with zero columns to `width` if that is given."""
    values, axes = principal_axes(columns)
    return columns @ np.pad(axes / np.sqrt(values), ((0, 0), (0, 0 if width is None else width - len(values))))


def leading_subspace(
    multiply: Callable[[Array], Array], start: Array, passes: int, *, width: int | None = None
) -> Array:
    """Subspace iteration: turn `start` towards the leading eigenvectors of a symmetric operator, such as A'A.

    Return an orthonormal basis, with fewer columns if the operator's rank is lower, unless `width` pads it.
    """
    basis = start
    for _ in range(passes):
        basis = orthonormal(multiply(basis), width)
    return basis
