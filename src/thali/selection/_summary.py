"""Kernels of `summarize`. Distances are squared throughout."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

# Values within this share of each other are ties, which the earlier row wins, so that rounding decides nothing.
_TIE = np.float32(1e-5)


@kernel
def dots_to_distances(cells: Array, row_squares: Array, column_squares: Array) -> None:
    """Turn dot products into distances in place. What is left of a distance between twins is rounding: zero it."""
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            squares = row_squares[row] + column_squares[column]
            distance = squares - np.float32(2) * cells[row, column]
            cells[row, column] = distance if distance > np.float32(1e-6) * squares else np.float32(0)


@inline
def _gain(distances: Array, weights: Array, gaps: Array, candidate: int) -> float:
    gain = np.float32(0)
    for point in range(len(gaps)):
        gain += weights[point] * max(gaps[point] - distances[candidate, point], np.float32(0))
    return float(gain)


@kernel
def cover_greedily(distances: Array, weights: Array, gaps: Array, picks: Array) -> None:
    """Fill `picks` with the points that most reduce the weighted sum of `gaps`, the distances to the nearest pick.

    Gains only fall, so a point whose old gain is below the best new one need not be looked at.
    """
    gains = np.full(len(gaps), np.inf)
    for place in range(len(picks)):
        best = 0.0
        for point in range(len(gaps)):
            if gains[point] > 0 and gains[point] >= best * (1 - _TIE):
                gains[point] = _gain(distances, weights, gaps, point)
                best = max(best, gains[point])
        pick = 0
        while gains[pick] < best * (1 - _TIE):
            pick += 1
        picks[place], gains[pick] = pick, -1.0
        for point in range(len(gaps)):
            gaps[point] = min(gaps[point], distances[pick, point])


@kernel
def assign(distances: Array, points: Array, groups: Array, sums: Array) -> None:
    """Put each point in the group of its nearest pick, and add it to that group's sum."""
    for point in range(len(points)):
        group = 0
        for pick in range(distances.shape[1]):
            if distances[point, pick] < distances[point, group] * (1 - _TIE):
                group = pick
        groups[point] = group
        for column in range(points.shape[1]):
            sums[group, column] += points[point, column]


@kernel
def nearest_members(offsets: Array, groups: Array, best_offsets: Array, picks: Array) -> None:
    """Replace each group's pick by the member with the smallest offset, where that is clearly smaller."""
    for point in range(len(groups)):
        if offsets[point] < best_offsets[groups[point]] * (1 - 10 * _TIE):
            best_offsets[groups[point]], picks[groups[point]] = offsets[point], point
