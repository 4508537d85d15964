"""Handing out the most popular items as candidates."""

from typing import Any

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel


@kernel
def deal_leaders(leaders: Array, counts: Array, depth: int, own: Any, barred: Any, marks: Array, out: Any) -> None:
    """Give each request its count of the leaders that are new to it, and any of its own among the first `depth`.

    `own` and `barred` are starts and items. `marks` holds a zero for each item.
    """
    row = 0
    for request in range(len(counts)):
        mine, others = (
            own[1][own[0][request] : own[0][request + 1]],
            barred[1][barred[0][request] : barred[0][request + 1]],
        )
        for item in mine:
            marks[item] = 1
        for item in others:
            marks[item] = 2
        n_new = n_met = 0
        for item in leaders:
            if n_new == counts[request]:
                break
            if marks[item] == 0 or (marks[item] == 1 and n_met < depth):
                out.indices[row], out.values[row] = item, np.float32(1 / (2 + n_new / 2))
                row += 1
            n_new, n_met = n_new + (marks[item] == 0), n_met + (marks[item] < 2)
        out.starts[request + 1] = row
        for item in mine:
            marks[item] = 0
        for item in others:
            marks[item] = 0
