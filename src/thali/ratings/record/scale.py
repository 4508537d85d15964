"""The rating scale: its levels, how any rating maps to one, and which count as liking or disliking."""

from dataclasses import dataclass

import numpy as np

from thali.errors import InputError, counted, examples, warn
from thali.numerics.arrays import Array, expect, expect_array

MOST_LEVELS = 21


@dataclass(frozen=True, eq=False)
class Scale:
    levels: Array  # float64, ascending; each is a rating that occurs
    edges: Array  # level r takes the ratings from edges[r] up to edges[r + 1]
    liked: int  # the lowest level that counts as liking
    is_binned: bool
    disliked: int = 0  # how many of the lowest levels count as disliking

    def __len__(self) -> int:
        return len(self.levels)

    def encode(self, ratings: Array) -> Array:
        """Return each rating's level, as uint8."""
        levels = np.zeros(len(ratings), np.uint8)
        for edge in self.edges[1:-1]:
            levels += ratings > edge
        return levels

    def encode_new(self, ratings: Array) -> Array:
        """Encode ratings that the fit did not see: those off the scale are refused, and those between levels noted."""
        ends = self.edges if self.is_binned else self.levels
        if len(outside := ratings[~((ratings >= ends[0]) & (ratings <= ends[-1]))]):
            span = f"{self.levels[0]:g} to {self.levels[-1]:g}"
            raise InputError(f"The rating {outside[0]:g} is off this model's scale, which runs from {span}.")
        levels = self.encode(ratings)
        if not self.is_binned and len(moved := ratings[self.levels[levels] != ratings]):
            shown = examples(np.unique(moved).tolist())
            warn(f"{counted(len(moved), 'rating')} between the model's levels ({shown}): the nearest level stands.")
        return levels

    def check(self) -> None:
        expect_array(self.levels, "the levels", np.float64, (None,))
        expect_array(self.edges, "the levels' edges", np.float64, (len(self) + 1,))
        expect(0 < self.liked < len(self) <= MOST_LEVELS and (np.diff(self.levels) > 0).all(), "the scale")
        expect(0 <= self.disliked <= self.liked, "the scale")
