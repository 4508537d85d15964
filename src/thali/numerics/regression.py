"""Scores and row updates for a whole side at once, over threads. Rows may have any width."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.linear import widened
from thali.numerics.row_solver import GaussianTerms, dot_rows, solve_rows
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks

_BLOCK = 32_768  # ratings: a block's working arrays fit the second-level cache
ROW_COST = 48  # solving a row's system costs about as much as adding this many ratings to it


def row_blocks(ratings: Rows) -> list[slice]:
    """Cut a side's rows into blocks of about equal work."""
    return balanced_blocks(ratings.starts + ROW_COST * np.arange(len(ratings) + 1), _BLOCK)


def block_of(ratings: Rows, block: slice) -> tuple[Array, slice]:
    """Return where a block's rows start, counted from its first rating, and the slice of its ratings."""
    starts = ratings.starts[block.start : block.stop + 1]
    return starts - starts[0], slice(starts[0], starts[-1])


def rating_scores(ratings: Rows, rows: Array, partners: Array, workers: Workers) -> Array:
    """Return row . partner for every rating."""
    rows, partners = widened(rows), widened(partners)
    scores = np.empty(len(ratings.indices), np.float32)

    def score(block: slice) -> None:
        starts, entries = block_of(ratings, block)
        dot_rows(starts, ratings.indices[entries], rows[block], partners, scores[entries])

    workers.map(score, row_blocks(ratings))
    return scores


def update_rows(
    ratings: Rows,
    partners: Array,
    weights: Array,
    potentials: Array,
    *,
    mean: Array,
    precision: Array,
    key: int | None,
    workers: Workers,
) -> Array:
    """Draw every row from its posterior or, with no `key`, return the posterior's mode.

    Each rating contributes exp(potential s - weight s^2 / 2), where s = row . partner; for a score s + offset, subtract
    weight * offset from the potential. The prior is normal, with one `mean` for all rows or one for each.
    """
    width = partners.shape[1]
    partners = widened(partners)
    wide_precision = np.eye(partners.shape[1], dtype=np.float32)
    wide_precision[:width, :width] = precision
    shifts = widened(np.broadcast_to(mean @ precision, (len(ratings), width)))
    weights, potentials = np.ascontiguousarray(weights, np.float32), np.ascontiguousarray(potentials, np.float32)
    means, noise = np.empty_like(shifts), np.zeros_like(shifts)

    def solve(block: slice) -> None:
        starts, entries = block_of(ratings, block)
        terms = GaussianTerms(starts, ratings.indices[entries], weights[entries], potentials[entries])
        draws = noise[:0] if key is None else noise[block]
        solve_rows(terms, partners, wide_precision, shifts[block], means[block], draws, key or 0, block.start)

    workers.map(solve, row_blocks(ratings))
    return means[:, :width] + noise[:, :width]
