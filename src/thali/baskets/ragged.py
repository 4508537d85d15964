"""Rows with values, in the form that kernels take and fill."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.rows import Rows


class Ragged(NamedTuple):
    starts: Array
    indices: Array
    values: Array

    @classmethod
    def room(cls, n_rows: int, n_entries: int) -> "Ragged":
        """Make rows to fill, with a spare entry for kernels that write first and then decide whether to keep."""
        capacity = n_entries + 1
        return cls(np.zeros(n_rows + 1, np.int64), np.empty(capacity, np.int32), np.empty(capacity, np.float32))

    @classmethod
    def of(cls, rows: Rows) -> "Ragged":
        return cls(rows.starts, rows.indices, rows.data)

    def rows(self) -> Rows:
        return Rows(self.starts, self.indices[: self.starts[-1]], self.values[: self.starts[-1]])
