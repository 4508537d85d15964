"""Greedy re-ranking: each pick is the best score less a penalty for resembling the earlier picks."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

# A list is built a page at a time, each from the best POOL items left, so the cost is linear in its length.
PAGE = 20
POOL = 100
_MOST_ABOVE = 5  # the items of the rows above weigh no more, together, than this many earlier picks


class Similarity(NamedTuple):
    """Two items' similarity is the dot product of their vectors plus that of their sparse category rows."""

    vectors: Array
    starts: Array
    categories: Array
    weights: Array


@inline
def _similarity(similarity: Similarity, one: int, other: int) -> float:
    vectors, starts, categories, weights = similarity
    total = np.float32(0)
    for column in range(vectors.shape[1]):
        total += vectors[one, column] * vectors[other, column]
    left, right = starts[one], starts[other]
    while left < starts[one + 1] and right < starts[other + 1]:
        step = categories[left] - categories[right]
        if step == 0:
            total += weights[left] * weights[right]
        left += step <= 0
        right += step >= 0
    return float(total)


@kernel
def rerank(
    similarity: Similarity,
    starts: Array,
    items: Array,
    scores: Array,
    tags: Array,
    above: Array,
    n: int,
    strength: float,
) -> None:
    """Move each row's n picks to its front, in place, with their scores and tags. Rows come best first."""
    penalties, weight = np.empty(POOL), min(1.0, _MOST_ABOVE / max(len(above), 1))
    for row in range(len(starts) - 1):
        last = min(starts[row] + n, starts[row + 1])
        for page in range(starts[row], last, PAGE):
            size = min(POOL, starts[row + 1] - page)
            for slot in range(size):
                penalties[slot] = 0.0
                for shown in above:
                    penalties[slot] += weight * _similarity(similarity, shown, items[page + slot])
            # The pool stays in score order, so ties go to the better score.
            for place in range(min(PAGE, last - page)):
                best, best_gain = place, -np.inf
                for slot in range(place, size):
                    if place:
                        penalties[slot] += _similarity(similarity, items[page + place - 1], items[page + slot])
                    gain = scores[page + slot] - strength * penalties[slot]
                    if gain > best_gain:
                        best, best_gain = slot, gain
                item, score, tag = items[page + best], scores[page + best], tags[page + best]
                for slot in range(best, place, -1):
                    items[page + slot], scores[page + slot] = items[page + slot - 1], scores[page + slot - 1]
                    tags[page + slot], penalties[slot] = tags[page + slot - 1], penalties[slot - 1]
                items[page + place], scores[page + place], tags[page + place] = item, score, tag
