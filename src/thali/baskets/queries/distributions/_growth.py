"""The kernel that draws each growing set's next item."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel


@kernel
def draw_columns(chances: Array, rows: Array, uniforms: Array) -> Array:
    """Draw a column from each of the named rows. Rounding never leads to one whose chance is zero."""
    columns = np.zeros(len(rows), np.int32)
    for draw in range(len(rows)):
        left, row = uniforms[draw], chances[rows[draw]]
        for column in range(len(row)):
            if row[column] > 0:
                columns[draw] = column
                left -= row[column]
                if left <= 0:
                    break
    return columns
