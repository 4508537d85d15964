"""Fitting a few users or items, with the other side and the priors held still."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array, joined, single
from thali.numerics.linear import row_sums
from thali.numerics.regression import block_of, row_blocks
from thali.numerics.row_solver import GaussianTerms, dot_rows, solve_rows
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings.queries._newton import Rated, expand, step_thresholds
from thali.ratings.record.factors import Side
from thali.ratings.record.fitted import RatingRecord

_STEPS = 6  # enough to come within a fraction of a nat, even for a long history of extreme ratings
_ROUGH_STEPS = 2


class FoldedRows(NamedTuple):
    rows: Array
    variances: Array
    thresholds: Array  # unused for items


def prior_means(side: Side, ratings: Rows) -> Array:
    if side.implicit is None:
        return np.tile(side.prior.mean, (len(ratings), 1))
    sums = row_sums(ratings.starts, ratings.indices, side.implicit)
    return side.prior.mean + sums / single(np.sqrt(ratings.sizes))[:, None]


def fold_in(record: RatingRecord, ratings: Rows, means: Array, workers: Workers, *, by_user: bool) -> FoldedRows:
    """Return the posterior's mode for rows with these ratings, none of them empty, and prior `means`."""

    def fold(block: slice) -> FoldedRows:
        starts, entries = block_of(ratings, block)
        return fold_block(record, Rows(starts, ratings.indices[entries], ratings.data[entries]), means[block], by_user)

    return joined(workers.map(fold, row_blocks(ratings)))


def fold_block(record: RatingRecord, ratings: Rows, means: Array, by_user: bool, *, rough: bool = False) -> FoldedRows:
    """A `rough` fit takes fewer steps, and gives users the typical thresholds. It is good enough to rank by."""
    factors, starts, count = record.factors, ratings.starts, len(ratings.indices)
    own, other = (factors.users, factors.items) if by_user else (factors.items, factors.users)
    met, entries, owners = other.rows[ratings.indices], np.arange(count, dtype=np.int32), ratings.owners()
    offsets, met[:, 0] = met[:, 0].copy(), 1
    noises = other.variances[ratings.indices] if by_user else np.full(count, factors.noise, np.float32)
    thresholds = factors.thresholds[-1:].repeat(len(ratings), axis=0)
    rows, shifts, errors = means.copy(), means @ own.prior.precision, np.empty_like(means)
    variances = np.full(len(rows), 0 if by_user else factors.noise, np.float32)
    terms = GaussianTerms(starts, entries, 1 / noises, single((record.scale.levels[ratings.data] - offsets) / noises))
    if factors.gaps is None:  # a Gaussian likelihood, for which one solve is exact
        solve_rows(terms, met, own.prior.precision, shifts, rows, errors[:0], 0, 0)
        return FoldedRows(rows, variances, thresholds)

    rated = Rated(owners if by_user else ratings.indices, ratings.data, offsets, noises**-0.5)
    steps = _ROUGH_STEPS if rough else _STEPS
    scores, misses = np.empty(count, np.float32), np.empty((steps, count), np.float32)
    for step in range(steps):
        dot_rows(starts, entries, rows, met, scores)
        if by_user and step and not rough:
            step_thresholds(rated, starts, scores, thresholds, factors.gaps.mean, factors.gaps.precision)
        expand(rated, scores, thresholds if by_user else factors.thresholds, terms.weights, terms.potentials)
        solve_rows(terms, met, own.prior.precision, shifts, rows, errors, step, 0)
        dot_rows(starts, entries, errors, met, misses[step])  # a draw from the posterior, less its mode
    variances += np.bincount(owners, (misses**2).sum(axis=0)) / (steps * ratings.sizes)
    return FoldedRows(rows, variances, thresholds)
