"""What every rating model learns: two sides of rows, and each user's thresholds.

Column 0 of a row is its bias, so score = user[0] + item[0] + user[1:] . item[1:]. A rating is above level r with
probability Phi((score - thresholds[user, r]) / sqrt(the user's variance + the item's variance)).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.linear import widened
from thali.numerics.normal import normal_cdf
from thali.numerics.simd import LANES


def pair_scores(users: Array, items: Array) -> Array:
    return users[:, 0] + items[:, 0] + (users[:, 1:] * items[:, 1:]).sum(axis=1)


def as_partners(rows: Array) -> Array:
    """Return the rows as the other side multiplies them: with 1 in place of the bias."""
    partners = widened(rows)
    partners[:, 0] = 1
    return partners


@dataclass(frozen=True, eq=False)
class Normal:
    """A multivariate normal prior."""

    mean: Array
    precision: Array

    @classmethod
    def like(cls, points: Array) -> Self:
        """Fit one to some points, shrunk towards independent coordinates so that few points are enough."""
        count, width = points.shape
        mean = points.mean(axis=0, dtype=np.float64)
        covariance = (points - mean).T @ (points - mean) / (count + width)
        variances = points.var(axis=0, dtype=np.float64)
        covariance[np.diag_indices(width)] = variances + 1e-4 * variances.max(initial=0) + 1e-6
        return cls(single(mean), single(np.linalg.inv(covariance)))

    def check(self, what: str, width: int) -> None:
        expect_array(self.mean, what, np.float32, (width,))
        expect_array(self.precision, what, np.float32, (width, width))
        expect((self.precision.diagonal() > 0).all(), what)


def second_moments(partners: Array, counts: Array) -> Array:
    """Return the mean outer product of the other side's rows, each counted once for each of its ratings."""
    weighted = as_partners(partners) * single(np.sqrt(counts / counts.sum()))[:, None]
    return weighted.T @ weighted


def score_variances(errors: Array, partners: Array, counts: Array) -> Array:
    """For each row of `errors`, return the mean squared change in the scores of a row that is off by that much."""
    return np.maximum(np.einsum("ij,ij->i", errors @ second_moments(partners, counts), errors), 0)


@dataclass(frozen=True, eq=False)
class Side:
    """The users or the items. One more row, the last, stands for a stranger, so the index -1 finds it."""

    rows: Array
    variances: Array  # what each row adds to the variance of a score; an item's includes its noise
    prior: Normal  # of a new row
    # The weights of the implicit features, a row for each of the other side. A new row's prior mean moves by the sum
    # of those that it has ratings with, over the root of their number.
    implicit: Array | None

    def __len__(self) -> int:
        return len(self.rows) - 1

    def check(self, what: str, count: int, n_partners: int, width: int) -> None:
        expect_array(self.rows, what, np.float32, (count + 1, width))
        expect_array(self.variances, what, np.float32, (count + 1,))
        expect(self.variances.min() >= 0, what)
        self.prior.check(what, width)
        if self.implicit is not None:
            expect_array(self.implicit, what, np.float32, (n_partners, width))


@dataclass(frozen=True, eq=False)
class Factors:
    users: Side
    items: Side
    thresholds: Array  # (users + 1) x (levels - 1), ascending
    gaps: Normal | None  # the prior of the logs of a user's gaps between thresholds; None where a score is a rating
    noise: float  # the variance of a new item's noise
    n_dimensions: int  # how many the model used, as it counts them

    def scores(self, users: Array, items: Array) -> Array:
        """Return the score of each pair of positions."""
        return pair_scores(self.users.rows[users], self.items.rows[items])

    def exceedances(self, users: Array, items: Array) -> Array:
        """Return the chance that each pair's rating is above each level but the highest."""
        spreads = np.sqrt(self.users.variances[users] + self.items.variances[items])
        margins = (self.scores(users, items)[:, None] - self.thresholds[users]) / spreads[:, None]
        return np.minimum.accumulate(normal_cdf(margins), axis=1, dtype=np.float64)

    def check(self, n_users: int, n_items: int, n_levels: int) -> None:
        expect(self.users.rows.ndim == 2, "the users' rows")
        width = self.users.rows.shape[1]
        expect(width > 0 and width % LANES == 0, "the width of the rows")
        self.users.check("the users' rows", n_users, n_items, width)
        self.items.check("the items' rows", n_items, n_users, width)
        expect(self.items.variances.min() > 0 and 0 < self.noise < np.inf, "the noise")
        expect_array(self.thresholds, "the thresholds", np.float32, (n_users + 1, n_levels - 1))
        expect((self.thresholds[:, 1:] >= self.thresholds[:, :-1]).all(), "the order of the thresholds")
        if self.gaps is not None:
            self.gaps.check("the prior of the thresholds", n_levels - 2)
