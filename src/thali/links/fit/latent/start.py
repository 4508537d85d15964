"""First features, from the leading singular vectors of the links. From noise, both fits end in meaningless ones."""

from typing import Any

import numpy as np

from thali.links.fit.latent.cells import Cells
from thali.numerics.arrays import Array
from thali.numerics.linear import leading_subspace, orthonormal, principal_axes

_POWER_STEPS = 6
_CLUSTER_STEPS = 8
_ROTATION_STEPS = 40
_SPARE = 8  # directions beyond those wanted, which make the iteration converge sooner


def clustered(cells: Cells, n_features: int, rng: np.random.Generator) -> Array:
    """Return one feature for each node: its cluster among nodes that have like partners in like relations."""
    matrix, count = _normalised(cells)[0], min(n_features, cells.n_nodes)
    points = _unit(matrix @ (matrix.T @ _leading(matrix, count, rng)))
    centres, features = points[rng.permutation(cells.n_nodes)[:count]], np.eye(n_features, dtype=np.float32)
    for _ in range(_CLUSTER_STEPS):
        held = features[np.argmax(points @ centres.T, axis=1)]
        centres = _unit(held[:, :count].T @ points)
    return held


def nested(cells: Cells, n_features: int, rng: np.random.Generator) -> Array:
    """Return 2, 4, 8... clusters at once, which fill every column."""
    sizes = [2**level for level in range(1, n_features.bit_length() - 1)]
    return np.hstack([clustered(cells, size, rng) for size in (*sizes, n_features - sum(sizes))])


def overlapping(cells: Cells, n_features: int, rng: np.random.Generator) -> Array:
    """Return binary features that may overlap: fewer than asked for, if the links have fewer directions.

    A feature that a minority holds is a skewed direction, so the leading directions are rotated to be as skewed as
    they can be, and each is then cut in two.
    """
    matrix, scales = _normalised(cells)
    basis = _leading(matrix, n_features + _SPARE, rng, 2 * _POWER_STEPS)
    points = basis @ principal_axes(matrix.T @ basis)[1][:, : n_features + 1] / scales[:, None]
    points = orthonormal(points - points.mean(axis=0))[:, :n_features]
    turn = rng.standard_normal((points.shape[1],) * 2)
    for _ in range(_ROTATION_STEPS):
        left, _, right = np.linalg.svd(turn)
        skewed = points @ (left @ right).astype(np.float32)
        turn = points.T @ skewed**2
    held = skewed > cells.n_nodes**-0.5 / 2
    for _ in range(_CLUSTER_STEPS):  # each cut moves to midway between its two sides, as the directions see them
        fitted = points @ (points.T @ held.astype(np.float32))
        inside, outside = ((fitted * side).sum(axis=0) / np.maximum(side.sum(axis=0), 1) for side in (held, ~held))
        held = fitted > (inside + outside) / 2
    return held.astype(np.float32)


def _normalised(cells: Cells) -> tuple[Any, Array]:
    """Return a sparse matrix of nodes x (partner, relation and direction), scaled by degrees, and each row's scale."""
    from scipy.sparse import csr_array, diags_array

    links = slice(None) if cells.linked is None else cells.linked
    sources, targets, roles = cells.sources[links], cells.targets[links], 2 * cells.relations[links].astype(np.int64)
    partners = [roles * cells.n_nodes + targets, (roles + (not cells.symmetric)) * cells.n_nodes + sources]
    columns = np.unique(np.concatenate(partners), return_inverse=True)[1]
    entries = np.ones(len(columns), np.float32), (np.concatenate([sources, targets]), columns)
    matrix = csr_array(entries, shape=(cells.n_nodes, columns.max() + 1))
    # Adding the mean degree keeps small components from taking the leading directions.
    left, right = ((degrees + degrees.mean()) ** -0.5 for degrees in (matrix.sum(1), matrix.sum(0)))
    return diags_array(left) @ matrix @ diags_array(right), left


def _leading(matrix: Any, count: int, rng: np.random.Generator, passes: int = _POWER_STEPS - 1) -> Array:
    start = orthonormal(rng.standard_normal((matrix.shape[0], count), np.float32))
    return leading_subspace(lambda points: matrix @ (matrix.T @ points), start, passes)


def _unit(rows: Array) -> Array:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-20))
