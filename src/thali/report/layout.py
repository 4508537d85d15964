"""Placing a few hundred items on a plane."""

import numpy as np

from thali.numerics.arrays import Array

_NEIGHBOURS = 12
_STEPS = 400


def embed(vectors: Array) -> Array:
    """Return a point for each vector, with like ones close: exact t-SNE on a graph of nearest neighbours."""
    count = len(vectors)
    points = np.random.default_rng(0).normal(0, 1e-2, (count, 2))
    if count < 3:
        return points
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -np.inf)
    places = np.argsort(np.argsort(-similarity, axis=1, kind="stable"), axis=1)
    affinity = np.exp(-places / min(_NEIGHBOURS, count / 12)) * (places < count - 1)
    affinity = (affinity + affinity.T) / (2 * affinity.sum())
    velocity = np.zeros_like(points)
    for step in range(_STEPS):
        squares = (points**2).sum(axis=1)
        closeness = 1 / (1 + np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0))
        np.fill_diagonal(closeness, 0)
        pull = ((4 if step < _STEPS / 4 else 1) * affinity - closeness / closeness.sum()) * closeness
        velocity = 0.8 * velocity - count / 4 * (pull.sum(axis=1)[:, None] * points - pull @ points)
        points += velocity
    return points


def groups(points: Array, most: int) -> Array:
    """Number the clusters of the points, for colouring."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(points) < 8:
        return np.zeros(len(points), int)
    return fcluster(linkage(points, "ward"), min(most, len(points) // 6), "maxclust") - 1
