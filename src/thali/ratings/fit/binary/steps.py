"""One step of IPM3F's variational fit, and one sweep of its chain."""

from dataclasses import dataclass, replace

import numpy as np

from thali.numerics.arrays import Array, single
from thali.numerics.buffet import Sticks
from thali.numerics.regression import block_of, row_blocks
from thali.numerics.row_solver import GaussianTerms
from thali.numerics.streams import generator, key_of
from thali.ratings.fit.alternating import loop
from thali.ratings.fit.alternating.loop import RatingEstimate
from thali.ratings.fit.alternating.margins import Margins
from thali.ratings.fit.binary._memberships import Buffet, draw_users, settle_users
from thali.ratings.fit.binary.moves import FeatureMoves, log_buffet

COUNT = "features in use"
SCALE_SHAPE = 2.0  # of the inverse gamma prior on the loadings' variance, in a chain
_LOADING_SCALE = 38.0  # a loading's usual standard deviation, for each unit of slack
_SPARE = 16  # empty columns that a sweep may fill, and four more for each unit of concentration
_MOVE_WORK, _MOST_MOVES = 200_000, 4  # a sweep makes moves until they have visited this many ratings


@dataclass(frozen=True)
class BinarySteps:
    """Both learn the scale of the loadings. Were it held too small, the prior would favour copies of each feature."""

    margins: Margins
    concentration: float
    is_traced: bool = True  # the objective of the steps that start a chain is not the chain's

    @property
    def usual_scale(self) -> float:
        return _LOADING_SCALE * self.margins.slack

    def settle(self, estimate: RatingEstimate, step: int) -> None:
        """Take a step of the variational fit, on the columns that are in use."""
        margins, run, part = self.margins, self.margins.run, _Columns(estimate, 0)
        users, items, loadings = part.estimate.users, part.estimate.items, part.estimate.items[:, 1:]
        scale = max(self.usual_scale, float(np.sqrt(np.mean(loadings**2, dtype=np.float64))))
        sticks = Sticks.given(users[:, 1:], self.concentration)
        penalty = loop.penalty(loadings, scale) + loadings.size * np.log(scale / self.usual_scale)
        penalty += sticks.penalty(users[:, 1:]) + margins.bias_penalty(estimate)
        terms = margins.collapse(part.estimate, step, penalty if step and self.is_traced else None)
        if step:  # the first loadings are fitted to the start
            logits, precision = sticks.logits, margins.bias_scale**-2
            run.workers.map(
                lambda block: settle_users(self._of(block, terms), users[block], items, logits, precision),
                row_blocks(margins.observed.by_user),
            )
        self._update_items(part, terms, scale, step)

    def draw(self, estimate: RatingEstimate, step: int) -> None:
        """Take a sweep of the chain: the loadings' scale, whole features, the users in turn, and the items."""
        margins, run, ratings = self.margins, self.margins.run, self.margins.observed.by_user
        part, rng = _Columns(estimate, _SPARE + int(4 * self.concentration)), generator(run.seed, step, 4)
        users, items = part.estimate.users, part.estimate.items
        holders = users[:, 1:].sum(axis=0, dtype=np.float64)
        loadings = items[:, 1:][:, holders > 0]
        rate = SCALE_SHAPE * self.usual_scale**2 + loop.penalty(loadings, 1)
        scale = float(np.sqrt(rate / rng.gamma(SCALE_SHAPE + loadings.size / 2)))
        penalty = loop.penalty(loadings, scale) + loadings.size * np.log(scale) + margins.bias_penalty(estimate)
        terms = margins.collapse(part.estimate, step, penalty - log_buffet(users[:, 1:], self.concentration))
        moves = FeatureMoves(ratings, terms, self.concentration, margins.bias_scale, scale, run.workers)
        for _ in range(np.clip(_MOVE_WORK // len(ratings.indices), 1, _MOST_MOVES)):
            moves.make(users, items, rng)
        holders, key = users.sum(axis=0, dtype=np.float64), key_of(run.seed, step, 1)
        buffet = Buffet(holders, len(users), self.concentration, scale, margins.bias_scale**-2)
        for block in row_blocks(ratings):  # each user's prior depends on all the others
            draw_users(self._of(block, terms), users[block], items, buffet, key, block.start)
        self._update_items(part, terms, scale, step)

    def _of(self, users: slice, terms: loop.Terms) -> GaussianTerms:
        ratings = self.margins.observed.by_user
        starts, own = block_of(ratings, users)
        return GaussianTerms(starts, ratings.indices[own], terms[0][own], terms[1][own])

    def _update_items(self, part: "_Columns", terms: loop.Terms, scale: float, step: int) -> None:
        """Update the loadings of the features that are held, and copy the step's results to the whole estimate."""
        observed, run, whole = self.margins.observed, self.margins.run, part.whole
        whole.users[:, part.columns] = part.estimate.users
        highest = whole.users[:, 1:].max(axis=0)
        run.trace(COUNT, step, int(np.count_nonzero(highest > 0.5)))
        held = np.flatnonzero(np.append(True, highest > 0))
        terms = terms[0][observed.item_order], terms[1][observed.item_order]
        prior = loop.independent(self.margins.bias_scale, scale, len(held) - 1)
        key = key_of(run.seed, step, 2) if self.margins.sampling else None
        whole.items[:] = 0
        whole.items[:, held] = loop.update_side(observed.by_item, whole.users[:, held], terms, prior, key, run.workers)


class _Columns:
    """A copy of an estimate's biases, its features in use and some empty columns, so that cost follows use."""

    def __init__(self, whole: RatingEstimate, spare: int) -> None:
        is_used = whole.users[:, 1:].any(axis=0)
        self.whole = whole
        self.columns: Array = np.flatnonzero(
            np.append(True, is_used | (np.cumsum(~is_used) <= max(spare, not is_used.any())))
        )
        self.estimate = replace(
            whole, users=single(whole.users[:, self.columns]), items=single(whole.items[:, self.columns])
        )
