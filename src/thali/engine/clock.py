"""The one rule for stray dates: a time far ahead moves a model's clock only once several users bear it out."""

import numpy as np

from thali.numerics.arrays import Array

WITNESSES = 3  # users
_FAR, _LEAST_SHARE = 10, 0.01  # beyond so many gaps, this share of the rows that arrive together is needed too


def believed(times: Array, users: Array, now: float, gap: float) -> float:
    """Return the clock after some rows. Those that lie beyond it count as happening at that time.

    From `now`, or in a fit (-inf) from the log's bulk, the clock follows the rows up to the first silence longer than
    `gap` beyond which there are too few users or rows.
    """
    ahead = times > now
    if now == -np.inf:
        now = float(np.quantile(times, 0.5, method="lower"))
        ahead = times > now
    order = np.flatnonzero(ahead)[np.argsort(times[ahead], kind="stable")]
    later = np.append(now, times[order])
    for silence in np.flatnonzero(np.diff(later) > gap)[::-1]:
        beyond = order[silence:]
        is_near = later[silence + 1] - later[silence] <= _FAR * gap
        if (is_near or len(beyond) >= _LEAST_SHARE * len(times)) and len(np.unique(users[beyond])) >= WITNESSES:
            break
        later, order = later[: silence + 1], order[:silence]
    return float(later[-1])
