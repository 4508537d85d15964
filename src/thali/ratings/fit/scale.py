"""Finding the rating scale from the data."""

import numpy as np

from thali.errors import InputError, Remark, counted, option, warn
from thali.numerics.arrays import Array
from thali.ratings.record.scale import MOST_LEVELS, Scale

_LIKED_FROM, _DISLIKED_BELOW = 0.7, 0.4  # of the way up the scale
_FEWEST_LIKED = 0.05  # of the ratings, for the default to stand
_TOO_FEW_LIKED = 0.01  # of the ratings, for a given `liked` to pass without a note
_MOST_DISLIKED = 2 / 3  # of the ratings: where low ones are the rule, as with counts, they are not complaints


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
    low, high = _without_strays(values, counts) if liked is None else (least, most)
    reaching = np.cumsum(counts[::-1])[::-1] / counts.sum()
    if liked is None:
        first_liked = _default_liked(values, reaching, low + (_LIKED_FROM - 1e-9) * (high - low))
    else:
        first_liked = _given_liked(values, reaching, liked)
    is_binned = len(values) > MOST_LEVELS
    firsts = _bin_starts(values, counts, first_liked) if is_binned else np.arange(len(values))
    lasts = np.append(firsts[1:], len(values)) - 1
    means = np.add.reduceat(values * counts, firsts) / np.add.reduceat(counts, firsts)
    levels = values[np.searchsorted((values[1:] + values[:-1]) / 2, means).clip(firsts, lasts)]
    margins = (levels[1] - levels[0]) / 2, (levels[-1] - levels[-2]) / 2
    inner = (values[firsts[1:]] + values[lasts[:-1]]) / 2
    edges = np.concatenate([[least - margins[0]], inner, [most + margins[1]]])
    liked_level = int(np.searchsorted(firsts, first_liked))
    disliked = min(int(np.searchsorted(levels, low + (_DISLIKED_BELOW - 1e-9) * (high - low))), liked_level)
    # If liking starts in the scale's low end, that end does not mean disliking.
    has_dislikes = values[first_liked] >= low + _DISLIKED_BELOW * (high - low)
    has_dislikes &= reaching[firsts[disliked]] >= 1 - _MOST_DISLIKED
    return Scale(levels, edges, liked_level, is_binned, disliked if has_dislikes else 0)


def _default_liked(values: Array, reaching: Array, usual: float) -> int:
    """Return the first value from `usual` up or, if few ratings reach that, the one that about half of them reach."""
    first = max(int(np.searchsorted(values, usual)), 1)
    middle = 1 + int(np.abs(reaching[1:] - 0.5).argmin())
    if reaching[first] >= _FEWEST_LIKED or middle >= first:
        return first
    text = (
        f"Only {reaching[first]:.2%} of the ratings are near the top of the scale, so liking starts at "
        f"{values[middle]:g}, which {reaching[middle]:.0%} reach"
    )
    warn(Remark(text, remedy=f"Give {option('liked')} to choose."))
    return middle


def _given_liked(values: Array, reaching: Array, liked: float) -> int:
    if not values[0] < liked <= values[-1]:
        rule = f"must be above the lowest rating, {values[0]:g}, and at most {values[-1]:g}"
        raise InputError(f"liked {rule}, but got {liked:g}.", argument="liked")
    first = int(np.searchsorted(values, liked))
    if reaching[first] < _TOO_FEW_LIKED:
        text = f"Only {reaching[first]:.2%} of the ratings count as liking, so lists rest on little"
        warn(Remark(text, remedy=f"Lower {option('liked')}, or leave it out."))
    return first


def _without_strays(values: Array, counts: Array) -> tuple[float, float]:
    """Return the scale's ends, less a rare one that lies far from the rest, such as a 99 for "no answer"."""
    ends = [float(values[0]), float(values[-1])]
    for end, inner in (0, 1), (-1, -2):
        gap = abs(values[end] - values[inner])
        if len(values) > 3 and gap >= (values[-1] - values[0]) / 2 and counts[end] < counts.sum() / 10:
            ends[end] = float(values[inner])
            text = f"{counted(int(counts[end]), 'rating')} of {values[end]:g} far from all the others: kept, but not "
            warn(Remark(text + "used to decide what counts as liking", remedy="Blank them if they mean no rating."))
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
