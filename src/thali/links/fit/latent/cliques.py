"""Small features, which the search for broad ones leaves out.

A few nodes that all link to each other, like a paper's authors, can be worth a feature. No random birth would hit on
them, whereas a death soon removes a group that is not worth one.
"""

from typing import Any

import numpy as np

from thali.links.fit.latent._products import add_products
from thali.links.fit.latent.chain import Chain
from thali.links.fit.latent.state import LatentState
from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled

_SEEDS = 48  # links that a group is grown from, for each column
_LEAST_GAIN = 1.0  # nats, for a further member
_LARGEST = 32


def add_cliques(chain: Chain, state: LatentState, concentration: float, worth: float, rng: np.random.Generator) -> int:
    """Give empty columns the groups whose links the features explain worst. Return how many were filled.

    A group must gain `worth` times what its holders cost under the prior. With several relations, none is sought.
    """
    from scipy.sparse import csr_array
    from scipy.special import betaln

    batch, features, n_nodes = chain.batches[0], state.features, chain.cells.n_nodes
    scores, weight = state.offsets(chain.cells, batch), state.priors[0].own_mean
    add_products(batch, features, features @ state.weights[0], scores)
    empty = np.flatnonzero(~features[:, : state.n_features].any(axis=0) & (chain.cells.n_relations == 1))
    for n_filled, column in enumerate(empty):
        stop_if_cancelled()
        gains = np.logaddexp(0, -batch.signs * scores) - np.logaddexp(0, -batch.signs * (scores + weight))
        if not len(unexplained := np.flatnonzero(gains > max(gains.max() / 2, _LEAST_GAIN))):
            return n_filled
        matrix = csr_array((gains, (batch.sources, batch.targets)), shape=(n_nodes, n_nodes))
        matrix, seeds = matrix + matrix.T, rng.permutation(unexplained)[:_SEEDS]
        pairs = zip(batch.sources[seeds].tolist(), batch.targets[seeds].tolist(), strict=True)
        groups, totals = zip(*(_grown(matrix, *pair) for pair in pairs), strict=True)
        sizes = np.array([len(group) for group in groups])
        worths = totals / np.maximum(-np.log(concentration) - betaln(sizes, n_nodes - sizes + 1), 1)
        if worths.max() < worth:
            return n_filled
        features[groups[worths.argmax()], column] = 1
        state.weights[0, column, column] = weight
        scores += weight * features[batch.sources, column] * features[batch.targets, column]
    return len(empty)


def _grown(gains: Any, first: int, second: int) -> tuple[Array, float]:
    """Add to a pair, one at a time, the node whose cells with the group gain most. Return it, and its cells' gains."""
    members, with_group, total, node = list[int](), np.zeros(gains.shape[0]), 0.0, first
    while len(members) < 2 or (with_group[node] > _LEAST_GAIN and len(members) < _LARGEST):
        members.append(node)
        total, row = total + with_group[node], slice(*gains.indptr[node : node + 2])
        with_group[gains.indices[row]] += gains.data[row]
        with_group[node] = -np.inf
        node = second if len(members) == 1 else int(with_group.argmax())
    return np.array(members), total
