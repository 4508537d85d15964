"""Kernels that score how alike items are on paper."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.rows import Ragged


class Profiles(NamedTuple):
    """Two items' likeness is the dot product of their tokens, plus weight x exp(-distance) for each amount."""

    tokens: Ragged
    n_tokens: int
    places: Array  # float32, items x amounts; NaN is missing
    weights: Array  # float32, for each amount


@inline
def _likeness(profiles: Profiles, own: Array, item: int, other: int) -> float:
    """`own` holds the tokens of `item`, spread out."""
    tokens, total = profiles.tokens, np.float32(0)
    for entry in range(np.uint64(tokens.starts[other]), np.uint64(tokens.starts[other + 1])):
        total += own[np.uint32(tokens.indices[entry])] * tokens.values[entry]
    for amount in range(len(profiles.weights)):
        distance = abs(profiles.places[item, amount] - profiles.places[other, amount])
        if distance < 8:
            total += profiles.weights[amount] * np.exp(-distance)
    return float(total)


@kernel
def compare(profiles: Profiles, subjects: Array, others: Ragged) -> None:
    """Set the values of each subject's row of `others` to their likeness to it."""
    tokens, own = profiles.tokens, np.zeros(profiles.n_tokens, np.float32)
    for row, item in enumerate(subjects):
        for entry in range(tokens.starts[item], tokens.starts[item + 1]):
            own[tokens.indices[entry]] = tokens.values[entry]
        for entry in range(others.starts[row], others.starts[row + 1]):
            others.values[entry] = _likeness(profiles, own, item, others.indices[entry])
        for entry in range(tokens.starts[item], tokens.starts[item + 1]):
            own[tokens.indices[entry]] = 0


@kernel
def gather_holders(tokens: Ragged, starts: Array, holders: Array, subjects: Array, found: Ragged) -> None:
    """List, for each subject, the other items among the `holders` of its tokens, once each."""
    last_row = np.full(len(tokens.starts) - 1, -1, np.int32)
    count = 0
    for row, item in enumerate(subjects):
        last_row[item] = row
        for token in tokens.indices[tokens.starts[item] : tokens.starts[item + 1]]:
            for other in holders[starts[token] : starts[token + 1]]:
                found.indices[count] = other
                count += last_row[other] != row
                last_row[other] = row
        found.starts[row + 1] = count
