"""A block of carts, as the engine's requests."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from thali.features.content import ALL, CART, Sources
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Carts:
    """The first stage scores every item, so that the probabilities add up to 1 and every item has one."""

    items: Rows
    flic: Array  # carts x items: FLIC's log probabilities
    chances: Array  # carts x items: the counts' probabilities, smoothed by FLIC's

    def __len__(self) -> int:
        return len(self.items)

    def take(self, chosen: Array) -> Self:
        return type(self)(self.items.take(chosen), self.flic[chosen], self.chances[chosen])

    @cached_property
    def smallness(self) -> Array:
        """One over each cart's size."""
        return single(1 / np.maximum(self.items.sizes, 1))

    @property
    def sources(self) -> Sources:
        weights = np.zeros((len(self.items.indices), 4), np.float32)
        weights[:, [ALL, CART]] = 1
        return Sources(Rows(self.items.starts, self.items.indices, weights))
