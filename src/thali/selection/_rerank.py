"""Greedy re-ranking: each pick is the best score less a penalty for resembling the earlier picks."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel

# A list is built a page at a time, each from the best POOL items left, so the cost is linear in its length.
PAGE = 20
POOL = 100


class Likeness(NamedTuple):
    """Two items' likeness is the dot product of their vectors plus that of their sparse category rows."""

    vectors: Array
    starts: Array
    categories: Array
    weights: Array


@inline
def _likeness(likeness: Likeness, one: int, other: int) -> float:
    vectors, starts, categories, weights = likeness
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
    likeness: Likeness, starts: Array, items: Array, scores: Array, tags: Array, n: int, strength: float
) -> None:
    """Move each row's n picks to its front, in place, with their scores and tags. Rows come best first."""
    penalties = np.empty(POOL)
    for row in range(len(starts) - 1):
        last = min(starts[row] + n, starts[row + 1])
        for page in range(starts[row], last, PAGE):
            size = min(POOL, starts[row + 1] - page)
            for slot in range(size):
                penalties[slot] = 0.0
            # The pool stays in score order, so a page opens with the best item left, and ties go to the better score.
            for place in range(1, min(PAGE, last - page)):
                best, best_gain = place, -np.inf
                for slot in range(place, size):
                    penalties[slot] += _likeness(likeness, items[page + place - 1], items[page + slot])
                    gain = scores[page + slot] - strength * penalties[slot]
                    if gain > best_gain:
                        best, best_gain = slot, gain
                item, score, tag = items[page + best], scores[page + best], tags[page + best]
                for slot in range(best, place, -1):
                    items[page + slot], scores[page + slot] = items[page + slot - 1], scores[page + slot - 1]
                    tags[page + slot], penalties[slot] = tags[page + slot - 1], penalties[slot - 1]
                items[page + place], scores[page + place], tags[page + place] = item, score, tag
