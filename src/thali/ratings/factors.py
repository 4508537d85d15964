"""What every rating model learns: two sides of rows, and each user's thresholds.

Column 0 of a row is its bias, so score = user[0] + item[0] + user[1:] . item[1:]. A rating is above level r with
probability Phi((score - thresholds[user, r]) / sqrt(the user's variance + the item's variance)).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array
from thali.numerics.simd import LANES
from thali.ratings.observed import Observed
from thali.ratings.rows import widened

LEAST_GAP = 1e-3  # between neighbouring thresholds


def single(array: Array) -> Array:
    return np.ascontiguousarray(array, np.float32)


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


@dataclass(frozen=True, eq=False)
class Side:
    """The users or the items. One more row, the last, stands for a stranger, so the index -1 finds it."""

    rows: Array
    variances: Array  # what each row adds to the variance of a score; an item's includes its noise
    prior: Normal  # of a new row
    hints: Array | None  # a row for each partner: a new row's prior mean moves by their sum / sqrt(their number)

    @classmethod
    def of(cls, rows: Array, variances: Array, counts: Array, prior: Normal, hints: Array | None = None) -> Self:
        """Add the stranger: the average row behind a rating. Rows without ratings are strangers too."""
        shares = single(counts / counts.sum())
        typical = shares @ rows
        rows = np.where(counts[:, None] > 0, rows, typical)
        return cls(single(np.vstack([rows, typical])), single(np.append(variances, shares @ variances)), prior, hints)

    def __len__(self) -> int:
        return len(self.rows) - 1

    def check(self, what: str, count: int, n_partners: int, width: int) -> None:
        expect_array(self.rows, what, np.float32, (count + 1, width))
        expect_array(self.variances, what, np.float32, (count + 1,))
        expect(self.variances.min() >= 0, what)
        self.prior.check(what, width)
        if self.hints is not None:
            expect_array(self.hints, what, np.float32, (n_partners, width))


@dataclass(frozen=True, eq=False)
class Factors:
    users: Side
    items: Side
    thresholds: Array  # (users + 1) x (levels - 1), ascending
    gaps: Normal | None  # the prior of the logs of a user's gaps between thresholds; None where a score is a rating
    noise: float  # the variance of a new item's noise

    @classmethod
    def of(
        cls,
        observed: Observed,
        users: Array,
        items: Array,
        *,
        noise: float,
        user_bias: Array | float = 0.0,
        item_bias: Array | float = 0.0,
        thresholds: Array | None = None,
    ) -> Self:
        """Make the record from fitted rows of any width, with priors for newcomers taken from their spread.

        `noise` is the standard deviation of a score's error. Without `thresholds` (users x levels - 1), a score is
        the rating itself, and the biases must include the mean rating.
        """
        gaps = None
        if thresholds is None:
            middles = (observed.levels[1:] + observed.levels[:-1]) / 2
            thresholds = np.broadcast_to(middles, (observed.n_users, len(middles)))
        else:
            steps = np.maximum(np.diff(np.sort(thresholds), axis=1), noise / 20)
            gaps = Normal.like(np.log(steps))
            centres = np.sort(thresholds)[:, thresholds.shape[1] // 2]
            thresholds, user_bias = thresholds_of(steps), user_bias - centres
        sides = []
        for factors, bias, ratings, variance in (
            (users, user_bias, observed.by_user, 0.0),
            (items, item_bias, observed.by_item, noise**2),
        ):
            rows = widened(np.column_stack([np.broadcast_to(bias, len(factors)), factors]))
            prior = Normal.like(rows[ratings.sizes > 0])
            sides.append(Side.of(rows, np.full(len(rows), variance), ratings.sizes, prior))
        typical = np.average(thresholds, axis=0, weights=observed.by_user.sizes)
        return cls(sides[0], sides[1], single(np.vstack([thresholds, typical])), gaps, float(noise) ** 2)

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


def thresholds_of(gaps: Array) -> Array:
    """Lay thresholds out from their gaps. The middle one is at zero: a user's bias does the shifting."""
    thresholds = np.cumsum(np.column_stack([np.zeros(len(gaps)), gaps]), axis=1)
    return single(thresholds - thresholds[:, [thresholds.shape[1] // 2]])
