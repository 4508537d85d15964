"""Many baskets that grow side by side, one item at a time, with their gains kept up to date."""

import numpy as np

from thali.baskets.queries.laws._growth import add_dimensions, add_pairs, lowered
from thali.baskets.record.flic import Flic
from thali.numerics.arrays import Array
from thali.numerics.cancellation import stop_if_cancelled
from thali.numerics.rows import Ragged


class Sequences:
    """Baskets that start empty. Both methods work on the first ones, so put those that grow longest first."""

    def __init__(self, flic: Flic, columns: Array, utilities: Array, boosts: Array, sizes: Array) -> None:
        """`columns` is the transpose of the weights. Each basket has a row of `utilities`, and a size to reach."""
        self._flic, self._columns, self._pairs = flic, columns, Ragged.of(flic.pairs)
        self._scales = flic.pair_scale(sizes).astype(np.float32)
        self._tops = np.zeros((len(sizes), len(columns)), np.float32)
        self._gains, self._boosts = utilities, boosts
        self.pair_gains = np.zeros(utilities.shape, np.float32)  # the pair terms' part of each gain, before its boost

    def chances(self, count: int) -> Array:
        """Return each item's probability of coming next in each basket."""
        stop_if_cancelled()
        gains = self._gains[:count]
        chances = lowered(gains, gains.max(axis=1))
        np.exp(chances, out=chances)
        chances /= np.einsum("ij->i", chances)[:, None]
        return chances

    def add(self, items: Array) -> None:
        add_dimensions(self._columns, self._flic.signs, items, self._tops, self._gains)
        add_pairs(self._pairs, self._scales, self._boosts, items, self._gains, self.pair_gains)
