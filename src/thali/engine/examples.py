"""Training examples: a weighted sample of each request's candidates, with their features and labels."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import find
from thali.numerics.rows import Rows

UNRANKED, NEW, REPEAT = range(3)


class Examples(NamedTuple):
    """Sampled candidates, request after request. A head is one thing to predict about each.

    The listwise loss ranks a request's NEW and REPEAT rows together, and the NEW ones among themselves too, or repeats
    would leave them nothing to learn from. UNRANKED rows only teach the level of the probabilities.
    """

    sizes: Array
    columns: Array  # float32, rows x features
    labels: Array  # float32, rows x heads, from 0 to 1
    weights: Array  # float32: how many candidates each row stands for
    groups: Array  # uint8
    counts: Array  # float32, requests x heads: how many requests each stands for in the pointwise loss; may be 0

    @property
    def firsts(self) -> Array:
        """The first row of each request, or some other row if it has none."""
        return np.minimum(self.sizes.cumsum() - self.sizes, len(self.columns) - 1)

    def take(self, requests: Array) -> "Examples":
        rows = Rows(starts_of(self.sizes), np.arange(len(self.columns))).take(requests).indices
        return Examples(self.sizes[requests], *(part[rows] for part in self[1:5]), self.counts[requests])  # type: ignore[call-arg]


def labels_of(answers: Rows, candidates: Rows) -> Array:
    """Return each candidate's value among its request's answers, which ascend within a request, or 0."""
    values = np.ones(len(answers.indices)) if answers.values is None else answers.values
    return np.append(values, 0).astype(np.float32)[find(answers.keys(), candidates.keys())]


def chances_by_rank(groups: Array, scores: Array, sure: Array | float) -> Array:
    """Return the chance of sampling each row: 1 for a group's `sure` best float32 scores, then falling as 1 / rank."""
    order = np.argsort((groups.astype(np.int64) << 32) - scores.view(np.int32), kind="stable")
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return np.minimum(sure / (1 + ranks), 1)


def chances_of_at_most(owners: Array, marked: Array, most: float) -> Array:
    """Return chances of sampling that keep about `most` of each request's marked rows, and no others."""
    return marked * np.minimum(most / np.bincount(owners, marked).clip(1), 1)[owners]
