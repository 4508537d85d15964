"""Sums that fade at several rates at once."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.simd import LANES, exp, load, maximum, store


@kernel
def add_faded(rows: Array, ages: Array, amounts: Array, rates: Array, sums: Array) -> None:
    """Add each case's `amounts`, faded by its age, to its row of `sums`: rows x kinds of amount x LANES."""
    kinds = amounts.shape[1]
    for case in range(len(rows)):
        for kind in range(kinds):
            if amounts[case, kind]:
                place = (np.int64(rows[case]) * kinds + kind) * LANES
                faded = exp(maximum(load(rates, kind * LANES) * -ages[case], -40.0))
                store(sums, place, load(sums, place) + faded * amounts[case, kind])
