"""Finding the rating scale from the data."""

import numpy as np

from thali.errors import InputError, counted, warn
from thali.numerics.arrays import Array
from thali.ratings.record.scale import MOST_LEVELS, Scale

_LIKED_SHARE = 0.7  # of the way up the scale


def find_scale(values: Array, counts: Array, liked: float | None) -> Scale:
    """Find the scale from the distinct ratings, ascending, and how often each occurs."""
    least, most = values[0], values[-1]
    if len(values) < 2:
        raise InputError(
            f"Every rating is {least:g}, so there is no liking to learn. If these are purchases or clicks, treat "
            "each user's items as a basket: thali.BasketModel, or `thali fit baskets`."
        )
    if max(-least, most) > 1e15:
        raise InputError(f"Ratings run from {least:g} to {most:g}, which is no rating scale. Check the column.")
    if liked is None:
        low, high = _without_strays(values, counts)
        liked = low + (_LIKED_SHARE - 1e-9) * (high - low)
    elif not least < liked <= most:
        raise InputError(f"liked must be above the lowest rating, {least:g}, and at most {most:g}, but got {liked:g}.")
    first_liked = max(int(np.searchsorted(values, liked)), 1)
    is_binned = len(values) > MOST_LEVELS
    firsts = _bin_starts(values, counts, first_liked) if is_binned else np.arange(len(values))
    lasts = np.append(firsts[1:], len(values)) - 1
    means = np.add.reduceat(values * counts, firsts) / np.add.reduceat(counts, firsts)
    levels = values[np.searchsorted((values[1:] + values[:-1]) / 2, means).clip(firsts, lasts)]
    margins = (levels[1] - levels[0]) / 2, (levels[-1] - levels[-2]) / 2
    inner = (values[firsts[1:]] + values[lasts[:-1]]) / 2
    edges = np.concatenate([[least - margins[0]], inner, [most + margins[1]]])
    return Scale(levels, edges, int(np.searchsorted(firsts, first_liked)), is_binned)


def _without_strays(values: Array, counts: Array) -> tuple[float, float]:
    """Return the scale's ends, less a rare one that lies far from the rest, such as a 99 for "no answer"."""
    ends = [float(values[0]), float(values[-1])]
    for end, inner in (0, 1), (-1, -2):
        gap = abs(values[end] - values[inner])
        if len(values) > 3 and gap >= (values[-1] - values[0]) / 2 and counts[end] < counts.sum() / 10:
            ends[end] = float(values[inner])
            warn(
                f"{counted(int(counts[end]), 'rating')} of {values[end]:g} far from all the others: kept, but not "
                "used to decide what counts as liking. Blank them if they are a code for no rating."
            )
    return ends[0], ends[1]


def _bin_starts(values: Array, counts: Array, first_liked: int) -> Array:
    """Return where each bin starts among the values. Bins are a compromise between equal widths and equal counts."""
    place = (values - values[0]) / (values[-1] - values[0]) + (np.cumsum(counts) - counts / 2) / counts.sum()
    firsts = [0]
    for left in range(MOST_LEVELS, 1, -1):
        target = place[firsts[-1]] + (place[-1] - place[firsts[-1]]) / left
        firsts.append(int(np.clip(np.searchsorted(place, target), firsts[-1] + 1, len(values) - left + 1)))
    # No bin may straddle the start of liking.
    firsts[1 + int(np.abs(place[firsts[1:]] - place[first_liked]).argmin())] = first_liked
    return np.unique(firsts)
