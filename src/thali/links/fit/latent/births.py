"""Metropolis-Hastings moves that delete a whole feature or create one, which single memberships do too slowly.

A birth draws an empty column's holders from the prior, and its weights from a normal approximation of their posterior.
A death is the reverse, and leaves weights from the prior. Weights that meet only empty columns take no part.
"""

from typing import NamedTuple

import numpy as np

from thali.links.fit.latent.cells import Batch, Cells
from thali.links.fit.latent.state import LatentState
from thali.numerics.arrays import Array


class _Touched(NamedTuple):
    """The cells that a feature affects."""

    design: Array  # cells x the feature's weights: its row and, unless they are symmetric, its column
    scores: Array  # without the feature
    signs: Array


def birth_or_death(
    state: LatentState, cells: Cells, batch: Batch, column: int, share: float, rng: np.random.Generator
) -> None:
    """Propose to empty a column of the features, or to fill it, in a graph of one relation.

    `share` is the concentration over the number of columns.
    """
    from scipy.special import betaln

    features, n_nodes = state.features, cells.n_nodes
    is_birth = not features[:, column].any()
    holders = _prior_holders(n_nodes, share, rng) if is_birth else features[:, column].copy()
    others = np.setdiff1d(np.flatnonzero(features.any(axis=0)), column)
    own, mirrored = np.full(len(others) + 1, column), others[: 0 if cells.symmetric else None]
    places = np.concatenate([own, mirrored]), np.concatenate([others, [column], own[: len(mirrored)]])

    matrix, touched = state.weights[0], _touched(state, cells, batch, holders, others)
    means, variances = state.priors[0].moments(places[0] == places[1])
    weights, log_odds = _weighed(touched, None if is_birth else matrix[places], means, variances, rng)
    log_empty = np.log(share) + betaln(share, n_nodes + 1)
    log_odds += np.log(-np.expm1(log_empty)) - log_empty
    if -rng.exponential() < (log_odds if is_birth else -log_odds):
        features[:, column] = holders * is_birth
        matrix[places] = weights if is_birth else rng.normal(means, variances**0.5)
        if cells.symmetric:
            matrix[places[::-1]] = matrix[places]


def _prior_holders(n_nodes: int, share: float, rng: np.random.Generator) -> Array:
    """Draw a column of the truncated buffet that is not empty."""
    sizes = np.arange(1, n_nodes)
    chances = np.cumprod(np.append(1, (sizes + share) / (sizes + 1)))
    return (rng.permutation(n_nodes) <= rng.choice(n_nodes, p=chances / chances.sum())).astype(np.float32)


def _touched(state: LatentState, cells: Cells, batch: Batch, holders: Array, others: Array) -> _Touched:
    batch = batch.take(np.flatnonzero(holders[batch.sources] + holders[batch.targets]))
    held, weights = state.features[:, others], state.weights[0][np.ix_(others, others)]
    left, right = held[batch.sources], held[batch.targets]
    scores = state.offsets(cells, batch) + np.einsum("ck,ck->c", left @ weights, right)
    sends, receives = holders[batch.sources, None], holders[batch.targets, None]
    row, column, both = sends * right, receives * left, sends * receives
    return _Touched(np.hstack([row + column, both] if cells.symmetric else [row, both, column]), scores, batch.signs)


def _weighed(
    touched: _Touched, weights: Array | None, means: Array, variances: Array, rng: np.random.Generator
) -> tuple[Array, float]:
    """Draw the weights if there are none. Return them, and the log of likelihood ratio x prior / proposal."""
    design, scores, signs = touched
    misses = (1 - np.tanh(signs * (scores + design @ means.astype(np.float32)) / 2)) / 2
    precision = (design.T * (misses * (1 - misses))) @ design + np.diag(1 / variances)
    root = np.linalg.cholesky(precision)
    mean = means + np.linalg.solve(precision, (signs * misses) @ design)  # one step of Newton's method
    if weights is None:
        weights = mean + np.linalg.solve(root.T, rng.standard_normal(len(mean)))
    moved = scores + design @ weights.astype(np.float32)
    gain = np.sum(np.logaddexp(0, -signs * scores) - np.logaddexp(0, -signs * moved), dtype=np.float64)
    log_prior = -np.sum((weights - means) ** 2 / variances + np.log(variances)) / 2
    log_proposal = np.log(root.diagonal()).sum() - np.sum(((weights - mean) @ root) ** 2) / 2
    return weights, float(gain + log_prior - log_proposal)
