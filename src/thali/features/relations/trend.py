"""What sells now. A sale fades with the share of all sales that came after it, so the unit of time never matters."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.engine.clock import believed
from thali.numerics.arrays import Array, expect, expect_array, single
from thali.numerics.rows import Rows

_HALF_LIFE = 0.06  # as a share of all baskets
_LASTING = 0.1  # the part of a sale that never fades
_SHARES = np.linspace(0, 1, 65)
_SILENCE = 0.1  # of the time that the baskets span: a date beyond such a gap needs several baskets to bear it out


@dataclass(frozen=True, eq=False)
class Trend:
    faded: Array  # float32: each item's sales, where one just now counts 1
    quantiles: Array  # float64: of the baskets' times, or empty if those are not known. The last is the clock

    @classmethod
    def of(cls, baskets: Rows, n_items: int, times: Array) -> Self:
        """`times` has a number for each basket, or for each item of each. A NaN is as old as any."""
        return cls(np.zeros(0, np.float32), np.zeros(0)).updated(baskets, n_items, times, 0)

    def recent(self, counts: Array) -> Array:
        """Return the sales with the latest counting for more, on the scale of the plain `counts`."""
        scale = (1 - _LASTING) * counts.sum() / max(self.faded.sum(dtype=np.float64), 1e-9)
        return single(_LASTING * counts + scale * self.faded)

    def updated(self, baskets: Rows, n_items: int, times: Array | None, n_before: int) -> Self:
        """Add baskets to `n_before` others. Those without times, and stray dates far ahead, count as now."""
        quantiles, n_baskets = self.quantiles, n_before + len(baskets)
        own_ages, overtaken = np.full(len(baskets), 0.5), np.zeros(len(baskets))
        if times is not None and not np.isnan(times).all():
            owners = np.arange(len(times)) if len(times) == len(baskets) else baskets.owners()
            times = self._believed(times, owners)
            ordered = np.sort(times)
            _, places, ties = np.unique(times, return_inverse=True, return_counts=True)
            own_ages = 1 - (ties.cumsum() - ties / 2)[places] / len(times)
            overtaken = 1 - np.interp(times, quantiles, _SHARES) if len(quantiles) else np.zeros(len(times))
            quantiles = _merged(quantiles, ordered, len(baskets) / n_baskets)
        weights = 0.5 ** ((own_ages * len(baskets) + overtaken * n_before) / n_baskets / _HALF_LIFE)
        # A backfill of old baskets leaves the latest sales as fresh as they were.
        passed = len(baskets) * np.mean(0.5 ** (overtaken / _HALF_LIFE)) / n_baskets
        faded = np.pad(self.faded, (0, n_items - len(self.faded))) * 0.5 ** (passed / _HALF_LIFE)
        weights = weights.repeat(baskets.sizes) if len(weights) == len(baskets) else weights
        return type(self)(single(faded + np.bincount(baskets.indices, weights, n_items)), quantiles)

    def _believed(self, times: Array, owners: Array) -> Array:
        is_known, now = ~np.isnan(times), self.quantiles[-1] if len(self.quantiles) else -np.inf
        spread = self.quantiles if len(self.quantiles) else times[is_known]
        clock = believed(times[is_known], owners[is_known], now, _SILENCE * np.ptp(np.quantile(spread, [0.05, 0.95])))
        return np.where(is_known, np.minimum(times, clock), now if len(self.quantiles) else np.nanmin(times))

    def check(self, n_items: int) -> None:
        expect_array(self.faded, "recent sales", np.float32, (n_items,), below=2**62)
        expect_array(self.quantiles, "the baskets' times", np.float64, (None,))
        expect(len(self.quantiles) in (0, len(_SHARES)), "the baskets' times")


def _merged(quantiles: Array, times: Array, share: float) -> Array:
    """Return the quantiles of a mixture in which some ordered times have this share."""
    own = times[(_SHARES * (len(times) - 1)).round().astype(np.int64)]
    if not len(quantiles):
        return own
    points = np.union1d(quantiles, own)
    below = (1 - share) * np.interp(points, quantiles, _SHARES) + share * np.interp(points, own, _SHARES, left=0)
    return np.interp(_SHARES, below, points)
