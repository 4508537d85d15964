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


@inline
def _rank_picks(to_picks: Array, point: int, ranked: Array, gaps: Array) -> None:
    """Find a point's nearest pick and its second nearest: their places, `ranked`, and their distances, `gaps`."""
    gaps[0, point], gaps[1, point] = np.inf, np.inf
    for place in range(to_picks.shape[1]):
        _offer(place, to_picks[point, place], point, ranked, gaps)


@inline
def _offer(place: int, distance: float, point: int, ranked: Array, gaps: Array) -> None:
    if distance < gaps[0, point]:
        ranked[1, point], gaps[1, point] = ranked[0, point], gaps[0, point]
        ranked[0, point], gaps[0, point] = place, distance
    elif distance < gaps[1, point]:
        ranked[1, point], gaps[1, point] = place, distance


@kernel
def rank_picks(to_picks: Array, ranked: Array, gaps: Array) -> None:
    for point in range(len(to_picks)):
        _rank_picks(to_picks, point, ranked, gaps)


@inline
def _removal_costs(ranked: Array, gaps: Array, costs: Array) -> float:
    """Find what the loss of each pick would add to the sum of the gaps, and return that sum."""
    total = 0.0
    for place in range(len(costs)):
        costs[place] = 0
    for point in range(gaps.shape[1]):
        costs[ranked[0, point]] += gaps[1, point] - gaps[0, point]
        total += gaps[0, point]
    return total


@kernel
def swap_in(
    candidates: Array, distances: Array, picks: Array, n_kept: int, to_picks: Array, ranked: Array, gaps: Array
) -> None:
    """Let each candidate in turn replace a pick, if that reduces the sum of the distances to the nearest pick.

    `distances` is candidates x points, and one pass over a row prices its swap with every pick, as FasterPAM does.
    `to_picks` (points x picks), `ranked` and `gaps` are kept up to date with `picks`.
    """
    removal, costs = np.empty(len(picks)), np.empty(len(picks))
    seconds, near = gaps[1], np.empty(gaps.shape[1], np.uint32)
    tie = _TIE * _removal_costs(ranked, gaps, removal)
    for row in range(len(candidates)):
        # Only points that would rank the candidate first or second matter. A branch for them is often mispredicted.
        to_candidate, n_near = distances[row], np.uint64(0)
        for point in range(len(seconds)):
            near[n_near] = point
            n_near += np.uint64(to_candidate[point] < seconds[point])
        gain = 0.0
        for place in range(len(picks)):
            costs[place] = removal[place]
        for point in near[:n_near]:
            gain += max(gaps[0, point] - to_candidate[point], 0)
            costs[ranked[0, point]] -= seconds[point] - max(to_candidate[point], gaps[0, point])
        leaving = n_kept
        for place in range(n_kept, len(picks)):
            if costs[place] < costs[leaving] - tie:
                leaving = place
        if gain > max(costs[leaving], 0) + tie:
            picks[leaving] = candidates[row]
            for point in range(gaps.shape[1]):
                to_picks[point, leaving] = to_candidate[point]
                if ranked[0, point] == leaving or ranked[1, point] == leaving:
                    _rank_picks(to_picks, point, ranked, gaps)
                else:
                    _offer(leaving, to_candidate[point], point, ranked, gaps)
            _removal_costs(ranked, gaps, removal)
