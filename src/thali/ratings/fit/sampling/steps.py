"""The two halves of a sweep, as steps over one block of rows. Threads and a cluster's tasks run the same ones."""

from typing import NamedTuple, Self

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.row_solver import GaussianTerms, dot_rows, solve_rows
from thali.numerics.simd import padded
from thali.ratings.fit._hinge import Hinge, ScoredRatings, collapse_items, collapse_users
from thali.ratings.fit.grouped import Block, Step
from thali.ratings.fit.sampling import _probit
from thali.ratings.record.factors import Normal, as_partners

_OVERSHOOT = 0.5  # a row lands this far beyond its conditional mean, which speeds mixing (Adler's over-relaxation)
# Scaled so that a score's error has a deviation of 1, as under the probit.
_HINGE_MARGIN, _HINGE_COST = 0.84, 0.64


class FixedSide(NamedTuple):
    """What stays fixed while one side is redrawn."""

    partners: Array  # the other side's rows, with 1 in place of the bias
    offsets: Array  # the other side's biases
    extras: Array  # the other side's thresholds (users) or 1 / noise (items)
    precision: Array  # of the prior on this side's rows
    threshold_prior: Normal
    sweep: int = 0
    key: int = 0  # a step also uses the next two integers

    @classmethod
    def of(cls, rows: Array, extras: Array, precision: Array, threshold_prior: Normal) -> Self:
        return cls(as_partners(rows), rows[:, 0].copy(), extras, precision, threshold_prior)


class Likelihood(NamedTuple):
    """Each step takes a block's rows, their prior means times the precision, and their extras. It returns the rows'
    conditional means, their next values, and the next extras."""

    users: Step
    items: Step
    keeps_order: bool  # of a user's thresholds

    def coordinates(self, thresholds: Array) -> Array:
        """Return the numbers that have the normal prior: the logs of the gaps, or else the thresholds themselves."""
        return np.log(np.diff(thresholds)) if self.keeps_order else thresholds


def _scores(block: Block, given: FixedSide, rows: Array) -> Array:
    scores = np.empty(len(block.partners), np.float32)
    dot_rows(block.starts, block.partners, rows, given.partners, scores)
    return scores


def _bounds(block: Block, given: FixedSide, scores: Array, thresholds: Array, roots: Array) -> Array:
    bounds = np.empty((2, padded(len(scores))), np.float32)
    _probit.place(block, scores, given.offsets, thresholds, roots, bounds)
    return bounds


def _log_likelihoods(bounds: Array) -> Array:
    result = np.empty(bounds.shape[1], np.float32)
    _probit.log_likelihoods(bounds, result)
    return result


def _move_thresholds(block: Block, given: FixedSide, scores: Array, thresholds: Array) -> Array:
    """Make a Metropolis move with the noisy scores integrated out: given them, thresholds could barely move."""
    move = given.threshold_prior.mean, given.threshold_prior.precision, given.sweep % 2, given.key
    thresholds, proposed = thresholds.copy(), thresholds.copy()
    _probit.propose_thresholds(block, proposed, *move)
    gains = _log_likelihoods(_bounds(block, given, scores, proposed, given.extras))
    gains -= _log_likelihoods(_bounds(block, given, scores, thresholds, given.extras))
    _probit.accept_thresholds(block, thresholds, proposed, gains, *move)
    return thresholds


def _redraw(
    block: Block, given: FixedSide, weights: Array, potentials: Array, rows: Array, shifts: Array
) -> tuple[Array, Array]:
    """Return the rows' conditional means and their next values."""
    means, noise = np.empty_like(rows), np.empty_like(rows)
    terms = GaussianTerms(block.starts, block.partners, weights, potentials)
    solve_rows(terms, given.partners, given.precision, shifts, means, noise, given.key + 2, block.first)
    return means, means + _OVERSHOOT * (means - rows) + (1 - _OVERSHOOT**2) ** 0.5 * noise


def probit_users(block: Block, given: FixedSide, rows: Array, shifts: Array, thresholds: Array) -> tuple[Array, ...]:
    scores = _scores(block, given, rows)
    if thresholds.shape[1] > 1:
        thresholds = _move_thresholds(block, given, scores, thresholds)
    terms = _bounds(block, given, scores, thresholds, given.extras)
    _probit.draw_terms(block, scores, given.extras, terms, given.key + 1, False)
    return *_redraw(block, given, terms[0], terms[1], rows, shifts), thresholds


def probit_items(block: Block, given: FixedSide, rows: Array, shifts: Array, roots: Array) -> tuple[Array, ...]:
    scores, roots = _scores(block, given, rows), roots.copy()
    terms = _bounds(block, given, scores, given.extras, roots)
    _probit.draw_terms(block, scores, roots, terms, given.key + 1, True)
    return *_redraw(block, given, terms[0], terms[1], rows, shifts), roots


def _hinge_terms(block: Block, given: FixedSide, rows: Array) -> tuple[ScoredRatings, Hinge]:
    scores = _scores(block, given, rows) + given.offsets[block.partners]
    mean, precision = given.threshold_prior.mean.astype(float), given.threshold_prior.precision.astype(float)
    # A rating pays at every threshold, so on a finer scale each must cost less.
    cost = _HINGE_COST * min(4 / len(mean), 2)
    terms = ScoredRatings(block.starts, block.levels, scores, np.empty_like(scores), np.empty_like(scores))
    return terms, Hinge(cost, _HINGE_MARGIN, mean, precision, True)


def hinge_users(block: Block, given: FixedSide, rows: Array, shifts: Array, thresholds: Array) -> tuple[Array, ...]:
    (terms, hinge), thresholds = _hinge_terms(block, given, rows), thresholds.copy()
    collapse_users(terms, thresholds, hinge, given.key, block.first)
    potentials = terms.potentials - terms.weights * given.offsets[block.partners]
    return *_redraw(block, given, terms.weights, potentials, rows, shifts), thresholds


def hinge_items(block: Block, given: FixedSide, rows: Array, shifts: Array, roots: Array) -> tuple[Array, ...]:
    terms, hinge = _hinge_terms(block, given, rows)
    collapse_items(terms, block.partners, given.extras, hinge, given.key, block.first)
    potentials = terms.potentials - terms.weights * given.offsets[block.partners]
    return *_redraw(block, given, terms.weights, potentials, rows, shifts), roots


MAX_MARGIN = Likelihood(hinge_users, hinge_items, keeps_order=False)
PROBIT = Likelihood(probit_users, probit_items, keeps_order=True)
