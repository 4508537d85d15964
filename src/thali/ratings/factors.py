"""What every rating model learns: two sides of rows, and each user's thresholds.

Column 0 of a row is its bias, so score = user[0] + item[0] + user[1:] . item[1:]. A rating is above level r with
probability Phi((score - thresholds[user, r]) / sqrt(the user's variance + the item's variance)).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.linear import widened
from thali.numerics.normal import normal_cdf
from thali.numerics.simd import LANES
from thali.ratings.observed import Observed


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
    """Return the mean of partner partner' over the ratings."""
    weighted = as_partners(partners) * single(np.sqrt(counts / counts.sum()))[:, None]
    return weighted.T @ weighted


def score_variances(errors: Array, partners: Array, counts: Array) -> Array:
    """Return the mean square of the change in a score that each error in a row makes."""
    return np.maximum(np.einsum("ij,ij->i", errors @ second_moments(partners, counts), errors), 0)


class Fitted(NamedTuple):
    """One side as a trainer leaves it, with each row's number of ratings."""

    rows: Array
    variances: Array
    prior: Normal
    hints: Array | None
    counts: Array


@dataclass(frozen=True, eq=False)
class Side:
    """The users or the items. One more row, the last, stands for a stranger, so the index -1 finds it."""

    rows: Array
    variances: Array  # what each row adds to the variance of a score; an item's includes its noise
    prior: Normal  # of a new row
    hints: Array | None  # a row for each partner: a new row's prior mean moves by their sum / sqrt(their number)

    @classmethod
    def of(cls, fitted: Fitted, partners: Fitted) -> Self:
        """Add the stranger: the average row behind a rating, as uncertain as those rows are varied."""
        shares = single(fitted.counts / fitted.counts.sum())
        typical = shares @ fitted.rows
        spread = shares @ (fitted.variances + score_variances(fitted.rows - typical, partners.rows, partners.counts))
        rows, variances = np.vstack([fitted.rows, typical]), np.append(fitted.variances, spread)
        return cls(single(rows), single(variances), fitted.prior, fitted.hints)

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
    n_dimensions: int  # how many the model used, as it counts them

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
            thresholds, centres, gaps = ordered(thresholds, noise)
            user_bias = user_bias - centres
        sides = []
        for factors, bias, counts, variance in (
            (users, user_bias, observed.by_user.sizes, 0.0),
            (items, item_bias, observed.by_item.sizes, noise**2),
        ):
            rows = widened(np.column_stack([np.broadcast_to(bias, len(factors)), factors]))
            sides.append(Fitted(rows, np.full(len(rows), variance), Normal.like(rows), None, counts))
        return cls.joining(sides[0], sides[1], thresholds, gaps, float(noise) ** 2, users.shape[1])

    @classmethod
    def joining(
        cls, users: Fitted, items: Fitted, thresholds: Array, gaps: Normal | None, noise: float, n_dimensions: int
    ) -> Self:
        typical = np.average(thresholds, axis=0, weights=users.counts)
        thresholds = single(np.vstack([thresholds, typical]))
        return cls(Side.of(users, items), Side.of(items, users), thresholds, gaps, noise, n_dimensions)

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


def thresholds_of(gaps: Array) -> Array:
    """Lay thresholds out from their gaps. The middle one is at zero: a user's bias does the shifting."""
    thresholds = np.cumsum(np.column_stack([np.zeros(len(gaps)), gaps]), axis=1)
    return single(thresholds - thresholds[:, [thresholds.shape[1] // 2]])


def ordered(thresholds: Array, noise: float) -> tuple[Array, Array, Normal]:
    """Sort and centre thresholds that were free to cross. Also return their centres, and a prior for their gaps."""
    thresholds = np.sort(thresholds)
    gaps = np.maximum(np.diff(thresholds), noise / 20)
    return thresholds_of(gaps), thresholds[:, thresholds.shape[1] // 2], Normal.like(np.log(gaps))
