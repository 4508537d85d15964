"""The steps of IPM3F, whose users hold binary features."""

from dataclasses import dataclass, replace

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.buffet import Sticks
from thali.numerics.regression import block_of, row_blocks
from thali.numerics.row_solver import GaussianTerms
from thali.numerics.streams import generator, key_of
from thali.ratings.fit.alternating import loop
from thali.ratings.fit.alternating._memberships import Buffet, draw_users, settle_users
from thali.ratings.fit.alternating.loop import RatingEstimate
from thali.ratings.fit.alternating.margins import Margins

_LOADING_SCALE = 46.0  # a loading's prior standard deviation, for each unit of slack
_START_DECAY = 0.93
_UNHELD = 1e-3  # a column whose memberships all lie below this is left out of the items' update
_ANCHOR = 0.1  # holds a refitted loading where the memberships leave it open
COUNT = "features in use"


@dataclass(frozen=True)
class BinarySteps:
    """Steps of the variational fit or, if the margins are sampled, of the chain."""

    margins: Margins
    concentration: float

    @property
    def loading_scale(self) -> float:
        return _LOADING_SCALE * self.margins.slack

    def start(self, n_features: int) -> RatingEstimate:
        """Start each feature rarer than the last. From an even start, copies of a few features fill every column."""
        observed, seed = self.margins.observed, self.margins.run.seed
        users, items = loop.random_rows(observed, n_features, self.loading_scale / 2, seed)
        decay = max(_START_DECAY, _UNHELD ** (1 / n_features))
        users[:, 1:] = generator(seed, 0, 3).random((len(users), n_features)) * decay ** np.arange(n_features)
        return self.margins.start(users, items)

    def update(self, estimate: RatingEstimate, step: int) -> None:
        observed, run = self.margins.observed, self.margins.run
        weights, potentials = self.margins.collapse(estimate, step)
        if step:  # the first loadings are fitted to the start
            self._update_users(estimate, weights, potentials, step)
        highest = estimate.users[:, 1:].max(axis=0)
        run.trace(COUNT, step, int(np.count_nonzero(highest > 0.5)))
        held = np.flatnonzero(np.append(True, highest > _UNHELD))
        terms = weights[observed.item_order], potentials[observed.item_order]
        prior = loop.independent(self.margins.bias_scale, self.loading_scale, len(held) - 1)
        key = key_of(run.seed, step, 2) if self.margins.sampling else None
        items = loop.update_side(observed.by_item, estimate.users[:, held], terms, prior, key, run.workers)
        estimate.items[:] = 0
        estimate.items[:, held] = items

    def _update_users(self, estimate: RatingEstimate, weights: Array, potentials: Array, step: int) -> None:
        ratings, run, bias_precision = self.margins.observed.by_user, self.margins.run, self.margins.bias_scale**-2
        users, items = estimate.users, estimate.items

        def terms(block: slice) -> GaussianTerms:
            starts, own = block_of(ratings, block)
            return GaussianTerms(starts, ratings.indices[own], weights[own], potentials[own])

        if self.margins.sampling:
            holders, key = users.sum(axis=0, dtype=np.float64), key_of(run.seed, step, 1)
            buffet = Buffet(holders, len(users), self.concentration, self.loading_scale, bias_precision)
            for block in row_blocks(ratings):  # each user's prior depends on all the others
                draw_users(terms(block), users[block], items, buffet, key, block.start)
        else:
            logits = Sticks.given(users[:, 1:], self.concentration).logits
            run.workers.map(
                lambda block: settle_users(terms(block), users[block], items, logits, bias_precision),
                row_blocks(ratings),
            )


def blended_after_matching(mean: RatingEstimate, draw: RatingEstimate, share: float) -> RatingEstimate:
    """Blend in a draw whose features have come and gone: pair them with the mean's by their holders.

    The loadings are then refitted, so that it is the scores that are averaged.
    """
    from scipy.optimize import linear_sum_assignment

    order = np.append(0, 1 + linear_sum_assignment(mean.users[:, 1:].T @ draw.users[:, 1:], maximize=True)[1])
    draw = replace(draw, users=draw.users[:, order], items=draw.items[:, order])
    return _refitted(loop.blended(mean, draw, share), [(1 - share, mean), (share, draw)])


def pruned(estimate: RatingEstimate) -> RatingEstimate:
    """Keep the features that some user probably holds, commonest first, and let them stand in for the rest."""
    order = 1 + np.argsort(-estimate.users[:, 1:].sum(axis=0, dtype=np.float64), kind="stable")
    kept = np.append(0, order[estimate.users.max(axis=0)[order] > 0.5])
    return _refitted(replace(estimate, users=estimate.users[:, kept], items=estimate.items[:, kept]), [(1, estimate)])


def _refitted(estimate: RatingEstimate, parts: list[tuple[float, RatingEstimate]]) -> RatingEstimate:
    """Adjust the items, by least squares over all pairs, to give a weighted sum of other estimates' scores."""

    def basis(rows: Array) -> Array:
        return np.column_stack([np.ones(len(rows)), rows[:, 1:]])

    own = basis(estimate.users)
    wanted = sum(share * (own.T @ basis(part.users)) @ part.items.T for share, part in parts)
    items = np.linalg.solve(own.T @ own + _ANCHOR * np.eye(own.shape[1]), wanted + _ANCHOR * estimate.items.T)
    return replace(estimate, items=np.ascontiguousarray(items.T, np.float32))
