"""The interface of a distribution over sets, and the helpers that its implementations share."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled
from thali.numerics.rows import Rows


class SetDistribution(Protocol):
    """A distribution over sets of item positions. Answers are conditional on holding the distinct items `given`.

    `size` counts the given items, and is one that can be reached. Returned sets leave the given items out.
    """

    def log_prob(self, sets: Rows) -> tuple[Array, Array]:
        """Return each set's log probability and its standard error, which is 0 where the answer is exact."""

    def marginals(self, given: Array) -> Array:
        """Return each item's probability of being in the set. Those of the given items mean nothing."""

    def sample(self, n: int, size: int | None, given: Array, rng: np.random.Generator) -> list[Array]: ...

    def best_set(self, size: int | None, given: Array) -> Array: ...


def with_given(given: Array, sets: Array) -> Rows:
    """Return rows that hold `given` and then a row of the matrix `sets`."""
    joined = np.concatenate([np.broadcast_to(given, (len(sets), len(given))), sets], axis=1, dtype=np.int32)
    return Rows(np.arange(len(joined) + 1) * joined.shape[1], joined.reshape(-1))


def open_gains(gains: Callable[[Rows], Array], sets: Rows) -> Array:
    """Return the gain of adding each item to each set, -inf for those it already holds."""
    stop_if_cancelled()
    values = gains(sets)
    values[sets.owners(), sets.indices] = -np.inf
    return values


def log_mean(logs: Array) -> tuple[Array, Array]:
    """From logs of independent, unbiased estimates (last axis), return the log of their mean and its standard error."""
    top = logs.max(axis=-1)
    values = np.exp(logs - top[..., None])
    mean = values.mean(axis=-1)
    return top + np.log(mean), values.std(axis=-1, ddof=1) / mean / np.sqrt(logs.shape[-1])


def shares(logs: Array) -> Array:
    """Return the probabilities that are proportional to exp(logs)."""
    values = np.exp(logs - logs.max())
    return values / values.sum()
