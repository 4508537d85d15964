"""Kernels of `summarize`. Distances are squared throughout."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, largest, load

# Values within this share of each other are ties, which the earlier row wins, so that rounding decides nothing.
_TIE = np.float32(1e-5)


class Cover(NamedTuple):
    """Some picks, and how they cover the points."""

    picks: Array
    n_kept: int  # the first picks, which stay
    to_picks: Array  # distances, points x picks
    ranked: Array  # 2 x points: the places of the nearest pick and of the second nearest
    gaps: Array  # 2 x points: the distances to those


class Leads(NamedTuple):
    """For each candidate, a row that may do its job better, and how much that job is worth."""

    rows: Array
    worths: Array


@inline
def _distance(dot: np.float32, squares: np.float32) -> np.float32:
    """What is left of a distance between twins is rounding: zero it."""
    distance = squares - np.float32(2) * dot
    return distance if distance > np.float32(1e-6) * squares else np.float32(0)


@kernel
def dots_to_distances(cells: Array, row_squares: Array, column_squares: Array) -> None:
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            cells[row, column] = _distance(cells[row, column], row_squares[row] + column_squares[column])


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
def offsets_from_means(points: Array, groups: Array, n_groups: int, offsets: Array) -> None:
    means, sizes = np.zeros((n_groups, points.shape[1]), np.float32), np.zeros(n_groups, np.float32)
    for point, group in enumerate(groups):
        sizes[group] += 1
        for column in range(points.shape[1]):
            means[group, column] += points[point, column]
    for point, group in enumerate(groups):
        offset, share = np.float32(0), np.float32(1) / sizes[group]
        for column in range(points.shape[1]):
            difference = points[point, column] - share * means[group, column]
            offset += difference * difference
        offsets[point] = offset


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


@inline
def _find_near(dots: Array, square: float, squares: Array, seconds: Array, near: Array) -> int:
    """Turn a candidate's dot products into distances, and list the points that would rank it first or second."""
    for point in range(len(dots)):
        dots[point] = _distance(dots[point], np.float32(square) + squares[point])
    count, whole = np.uint64(0), len(dots) - len(dots) % LANES
    for first in range(0, len(dots), LANES):
        if first == whole or largest(load(dots, first) < load(seconds, first)):
            for point in range(np.uint64(first), np.uint64(min(first + LANES, len(dots)))):
                near[count] = point
                count += np.uint64(dots[point] < seconds[point])
    return int(count)


@inline
def _find_middle(vectors: Array, members: Array, squares: Array, gaps: Array, mean: Array) -> tuple[int, float]:
    """Return the member that is nearest to the mean of all, and by how much it would close their gaps."""
    for column in range(len(mean)):
        mean[column] = 0
    slack, share = 0.0, np.float32(1 / len(members))
    for member in members:
        slack += gaps[member] - squares[member]
        for column in range(len(mean)):
            mean[column] += share * vectors[member, column]
    best, least = members[0], np.inf
    for member in members:
        dot = np.float32(0)
        for column in range(len(mean)):
            dot += mean[column] * vectors[member, column]
        offset = squares[member] - 2 * dot
        if offset < least - _TIE * squares[member]:
            best, least = member, offset
    return int(best), slack - len(members) * least


@kernel
def swap_in(candidates: Array, dots: Array, vectors: Array, squares: Array, cover: Cover, leads: Leads) -> None:
    """Let each candidate in turn replace a pick, if that reduces the sum of the distances to the nearest pick.

    `dots` is candidates x points, and one pass over a row prices its swap with every pick, as FasterPAM does. `cover`
    is kept up to date. If `leads` has room, it gets the middle of the points that each candidate would win.
    """
    picks, n_kept, to_picks, ranked, gaps = cover
    removal, costs, mean = np.empty(len(picks)), np.empty(len(picks)), np.empty(vectors.shape[1], np.float32)
    near = np.empty(len(vectors) + 1, np.uint32)
    tie = _TIE * _removal_costs(ranked, gaps, removal)
    for row, candidate in enumerate(candidates):
        distances, gain, n_won = dots[row], 0.0, 0
        for place in range(len(picks)):
            costs[place] = removal[place]
        for point in near[: _find_near(distances, squares[candidate], squares, gaps[1], near)]:
            won = max(gaps[0, point] - distances[point], np.float32(0))
            costs[ranked[0, point]] -= gaps[1, point] - max(distances[point], gaps[0, point])
            near[n_won] = point
            n_won += int(won > 0)
            gain += float(won)
        leaving = n_kept
        for place in range(n_kept, len(picks)):
            if costs[place] < costs[leaving] - tie:
                leaving = place
        if len(leads.rows) and n_won:
            leads.rows[row], worth = _find_middle(vectors, near[:n_won], squares, gaps[0], mean)
            leads.worths[row] = worth - costs[leaving]
        if gain > max(costs[leaving], 0) + tie:
            picks[leaving] = candidate
            for point in range(len(vectors)):
                to_picks[point, leaving] = distances[point]
                if ranked[0, point] == leaving or ranked[1, point] == leaving:
                    _rank_picks(to_picks, point, ranked, gaps)
                else:
                    _offer(leaving, distances[point], point, ranked, gaps)
            _removal_costs(ranked, gaps, removal)
