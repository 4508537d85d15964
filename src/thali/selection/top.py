"""The best few scores of each row, with no options: for fits and baselines."""

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.selection._top import best_entries


def top_n(scores: Array, n: int) -> Rows:
    """Return each row's n best columns with their scores, best first. -inf is ineligible; ties go to the lower one."""
    starts = np.arange(len(scores) + 1) * scores.shape[1]
    flat = np.ascontiguousarray(scores, np.float32).reshape(-1)
    found, entries = top_entries(flat, starts, n)
    return Rows(found, (entries - np.repeat(starts[:-1], np.diff(found))).astype(np.int32), flat[entries])


def top_entries(scores: Array, starts: Array, n: int) -> tuple[Array, Array]:
    """Return where each ragged row's n best scores start, and their positions in `scores`, best first."""
    found = np.zeros(len(starts), np.int64)
    entries = np.empty(np.minimum(np.diff(starts), n).sum(), np.int64)
    if len(entries):
        best_entries(single(scores), starts, int(n), entries, found)
    return found, entries[: found[-1]]
