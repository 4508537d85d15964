"""The users' rows as lists see them: learned from all their ratings but the dislikes."""

from typing import NamedTuple, Self

import numpy as np

from thali.numerics.arrays import Array, expect, expect_array, single


class Tastes(NamedTuple):
    """A row for each user, whose bias counts from their threshold of liking. In a record, the last is a stranger's."""

    rows: Array
    variances: Array

    @classmethod
    def of(cls, rows: Array, variances: Array, thresholds: Array, liked: int) -> Self:
        rows = rows.copy()
        rows[:, 0] -= thresholds[:, liked - 1]
        return cls(single(rows), single(variances.copy()))

    def take(self, users: Array) -> Self:
        return type(self)(self.rows[users], self.variances[users])

    def replaced(self, users: Array, new: "Tastes") -> Self:
        rows, variances = self.rows.copy(), self.variances.copy()
        rows[users], variances[users] = new
        return type(self)(rows, variances)

    def check(self, shape: tuple[int, ...]) -> None:
        expect_array(self.rows, "the tastes", np.float32, shape)
        expect_array(self.variances, "the tastes", np.float32, shape[:1])
        expect(self.variances.min() >= 0, "the tastes")
