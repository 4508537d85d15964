"""Regrouping ragged rows by column."""

import numpy as np

from thali.numerics.arrays import Array, starts_of
from thali.numerics.kernel import kernel
from thali.numerics.rows import Rows


@kernel
def _transpose(starts: Array, indices: Array, places: Array, owners: Array, origins: Array) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            place = places[indices[entry]]
            places[indices[entry]] += 1
            owners[place] = row
            origins[place] = entry


def transposed(rows: Rows, n_columns: int) -> tuple[Rows, Array]:
    """FeatureGroup the same entries by column. Also return where each one came from."""
    starts = starts_of(np.bincount(rows.indices, minlength=n_columns))
    owners, origins = np.empty(len(rows.indices), np.int32), np.empty(len(rows.indices), np.int64)
    _transpose(rows.starts, rows.indices, starts.copy(), owners, origins)
    return Rows(starts, owners, None if rows.values is None else rows.values[origins]), origins
