"""Gradient ascent with memberships anywhere from 0 to 1, which lets mixed features turn into separate ones."""

import numpy as np

from thali.links.fit.latent._products import add_residuals
from thali.links.fit.latent.chain import Chain
from thali.links.fit.latent.state import LatentState
from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled

# Chosen on made-up graphs of several kinds. The tight prior on the weights keeps features from cancelling each other.
_RATES = (0.4, 0.1, 0.1)  # Adam's, for the memberships, weights and biases
OWN_WEIGHT, _VARIANCE = 2.0, 0.2
_PULL, _SPARSITY = 2.0, 1.3  # nats: of a membership towards 0 or 1, and against holding a feature


def relax(chain: Chain, state: LatentState, steps: int) -> None:
    """Improve the features, their weights and the biases, and round the memberships to 0 or 1."""
    is_open = (np.arange(state.features.shape[1]) < state.n_features).astype(np.float32)
    values, usual = (state.features, state.weights, state.linear[:, 0]), OWN_WEIGHT * np.diag(is_open)
    offsets = [state.offsets(chain.cells, batch) - bias for batch, bias in zip(chain.batches, values[2], strict=True)]
    moments = [np.zeros((2, *value.shape), np.float32) for value in values]
    for step in range(1, steps + 1):
        stop_if_cancelled()
        features, weights, biases = _gradients(chain, state, offsets)
        features = (features + _PULL * (2 * state.features - 1) - _SPARSITY) * is_open
        weights -= (state.weights - usual) / _VARIANCE
        for value, gradient, (mean, square), rate in zip(
            values, (features, weights, biases), moments, _RATES, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            value += rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step) * mean / (np.sqrt(square) + 1e-6)
        np.clip(state.features, 0, 1, out=state.features)
    np.round(state.features, out=state.features)


def _gradients(chain: Chain, state: LatentState, offsets: list[Array]) -> tuple[Array, Array, Array]:
    features, weights, biases = np.zeros_like(state.features), np.empty_like(state.weights), state.linear[:, 0].copy()
    for relation, (batch, matrix) in enumerate(zip(chain.batches, state.weights, strict=True)):
        sums = np.zeros_like(features), np.zeros_like(features)
        sent = state.features @ matrix
        biases[relation] = add_residuals(batch, offsets[relation] + biases[relation], state.features, sent, sums)
        features += sums[0] @ matrix.T + sums[1] @ matrix
        outer = state.features.T @ sums[0]
        weights[relation] = outer + outer.T if chain.cells.symmetric else outer
    return features, weights, biases
