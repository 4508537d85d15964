"""The greedy loop of `diversify`."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

TIE = 2e-6  # gains this close differ only by rounding


@inline
def _dot(rows: Array, one: int, other: int) -> np.float32:
    total = np.float32(0)
    for column in range(rows.shape[1]):
        total += rows[one, column] * rows[other, column]
    return total


@inline
def _mean_cosine(rows: Array, scales: Array) -> float:
    centre = np.zeros(rows.shape[1], np.float32)
    for row in range(len(rows)):
        scale = scales[row]
        for column in range(len(centre)):
            centre[column] += scale * rows[row, column]
    total = 0.0
    for value in centre:
        total += float(value / len(rows)) ** 2
    return total


@kernel
def pick_varied(rows: Array, squares: Array, scores: Array, diversity: float, picks: Array) -> None:
    """Fill `picks`, each by its merit less its largest and its mean cosine to the earlier ones.

    The largest keeps out repeats, and the mean keeps the list from crowding into one topic. A row is compared with a
    pick only once it could win even if it were as unlike that pick as a row can be.
    """
    count, best, lowest = len(rows), 0, scores[0]
    scales = np.empty(count, np.float32)
    for row in range(count):
        scales[row] = squares[row] ** -0.5 if squares[row] > 0 else 0
        best, lowest = row if scores[row] > scores[best] else best, min(lowest, scores[row])
    # Some embeddings keep all their cosines near 1, so similarity is scaled by 1 / (1 - the mean cosine).
    weight = 2 * (1 - diversity) / diversity * max(1 - _mean_cosine(rows, scales), 1e-2)
    span = scores[best] / 2 - lowest / 2  # halved, so that the widest range cannot overflow
    merits, nearest, totals, gains = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    compared = np.zeros(count, np.int64)
    for row in range(count):
        merits[row] = (scores[row] / 2 - lowest / 2) / span * weight if span > 0 else 0
        merits[row] -= 2 * (scales[row] == 0)  # as if both of its cosines were 1
        nearest[row], totals[row] = -1, 0

    picks[0] = best
    for place in range(1, len(picks)):
        merits[picks[place - 1]], top = -np.inf, -np.inf
        for row in range(count):
            while True:
                gains[row] = merits[row] - nearest[row] - (totals[row] - (place - compared[row])) / place
                if compared[row] == place or gains[row] < top - 2 * TIE or gains[row] == -np.inf:
                    break
                pick = picks[compared[row]]
                cosine = _dot(rows, row, pick) * scales[row] * scales[pick]
                nearest[row], totals[row] = max(nearest[row], cosine), totals[row] + cosine
                compared[row] += 1
            top = max(top, gains[row])
        best = -1
        for row in range(count):
            if gains[row] >= top - TIE and (best < 0 or scores[row] > scores[best]):
                best = row
        picks[place] = best
