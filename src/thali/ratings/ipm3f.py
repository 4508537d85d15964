"""Infinite probabilistic max-margin matrix factorisation (Xu, Zhu and Zhang, 2012 and 2013)."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from thali.errors import counted, warn
from thali.model.run import Run
from thali.model.settings import setting
from thali.numerics.arrays import Array
from thali.numerics.buffet import Sticks
from thali.numerics.streams import generator, key_of
from thali.ratings._rows import Terms
from thali.ratings.alternating._ipm3f import Buffet, draw_users, settle_users
from thali.ratings.alternating.loop import (
    Estimate,
    alternate,
    blended,
    draw_key,
    independent,
    random_rows,
    update_side,
    warn_if_collapsed,
)
from thali.ratings.alternating.margins import Margins
from thali.ratings.base import RatingBase
from thali.ratings.factors import Factors
from thali.ratings.observed import Observed
from thali.ratings.rows import block_of, row_blocks

_LOADING_SCALE = 46.0  # a loading's prior standard deviation, for each unit of slack
_ITERATIONS = {"variational": 30, "gibbs": 80}
_WARM_UP = 10  # variational steps that start a chain
_START_DECAY = 0.93
_UNHELD = 1e-3  # a column whose memberships all lie below this is left out of the items' update
_ANCHOR = 0.1  # holds a refitted loading where the memberships leave it open
_COUNT = "features in use"


@dataclass(kw_only=True, eq=False)
class IPM3F(RatingBase):
    """Users hold binary features under the Indian buffet process, items load on them, and the loss is the hinge.

    The number of features is inferred. Users and items also have biases, and each user has thresholds.

    Args:
        method: "variational" fits a truncated stick-breaking posterior. "gibbs" runs a chain in which users invent
            and drop features.
        max_features: The truncation or, for a chain, a cap that bounds time and memory. Reaching it is warned of.
        concentration: The number of features that a user is expected to hold before the data is seen.
        cost: The papers' C, at their margin of 9. None sets it from the rating scale: 0.05 for five stars. A higher
            cost brings more features.
        iterations: Updates of both sides: by default 30, or 80 for a chain, whose first quarter is discarded.
    """

    method: Literal["variational", "gibbs"] = "variational"
    max_features: int = setting(100, least=1, most=512)
    concentration: float = setting(3.0, least=0.001, most=1000)
    cost: float | None = setting(None, least=1e-6, most=100)
    iterations: int | None = setting(None, least=1)

    @property
    def n_features_(self) -> int:
        """The number of features that some user more likely holds than not."""
        return self._record.factors.n_dimensions

    @property
    def memberships_(self) -> Array:
        """The chance that each of `users_` holds each feature, with the commonest feature first."""
        return np.clip(self._record.factors.users.rows[:-1, 1 : 1 + self.n_features_], 0, 1)

    def _train(self, observed: Observed, run: Run) -> Factors:
        chain, iterations = self.method == "gibbs", self.iterations or _ITERATIONS[self.method]
        bounding, drawing = (
            _Steps(Margins(observed, run, self.cost, sampling=sampling), float(self.concentration))
            for sampling in (False, True)
        )

        def update(estimate: Estimate, step: int) -> None:
            if chain and step == _WARM_UP:
                chances = estimate.users[:, 1:]
                chances[:] = generator(run.seed, step, 3).random(chances.shape) < chances
            (drawing if chain and step >= _WARM_UP else bounding).update(estimate, step)

        averaged = iterations - iterations // 4 if chain else 1
        estimate = alternate(
            observed,
            run,
            lambda: bounding.start(self.max_features),
            update,
            width=self.max_features,
            steps=iterations + chain * _WARM_UP,
            averaged=averaged,
            blend=_blended_after_matching,
        )
        if any(count == self.max_features for _, count in run.account.traces[_COUNT][-averaged:]):
            warn(
                f"IPM3F reached its cap of {counted(self.max_features, 'feature')}, so the data did not decide their "
                "number. Raise max_features, or lower the cost."
            )
        estimate = _pruned(estimate)
        run.fact(_COUNT, estimate.users.shape[1] - 1)
        run.fact("features per user", float(estimate.users[:, 1:].sum(dtype=np.float64)) / observed.n_users)
        warn_if_collapsed(estimate, "Try a higher cost.")
        return bounding.margins.factors(estimate)


@dataclass(frozen=True)
class _Steps:
    """Steps of the variational fit or, if the margins are sampled, of the chain."""

    margins: Margins
    concentration: float

    @property
    def loading_scale(self) -> float:
        return _LOADING_SCALE * self.margins.slack

    def start(self, n_features: int) -> Estimate:
        """Start each feature rarer than the last. From an even start, copies of a few features fill every column."""
        observed, seed = self.margins.observed, self.margins.run.seed
        users, items = random_rows(observed, n_features, self.loading_scale / 2, seed)
        decay = max(_START_DECAY, _UNHELD ** (1 / n_features))
        users[:, 1:] = generator(seed, 0, 3).random((len(users), n_features)) * decay ** np.arange(n_features)
        return self.margins.start(users, items)

    def update(self, estimate: Estimate, step: int) -> None:
        observed, run = self.margins.observed, self.margins.run
        weights, pulls = self.margins.collapse(estimate, step)
        if step:  # the first loadings are fitted to the start
            self._update_users(estimate, weights, pulls, step)
        highest = estimate.users[:, 1:].max(axis=0)
        run.trace(_COUNT, step, int(np.count_nonzero(highest > 0.5)))
        held = np.flatnonzero(np.append(True, highest > _UNHELD))
        weights, pulls = weights[observed.item_order], pulls[observed.item_order]
        prior = independent(self.margins.bias_scale, self.loading_scale, len(held) - 1)
        key = draw_key(run, self.margins.sampling, step, 2)
        items = update_side(observed.by_item, estimate.users[:, held], weights, pulls, prior, key, run.workers)
        estimate.items[:] = 0
        estimate.items[:, held] = items

    def _update_users(self, estimate: Estimate, weights: Array, pulls: Array, step: int) -> None:
        ratings, run, bias_precision = self.margins.observed.by_user, self.margins.run, self.margins.bias_scale**-2
        users, items = estimate.users, estimate.items

        def terms(block: slice) -> Terms:
            starts, own = block_of(ratings, block)
            return Terms(starts, ratings.indices[own], weights[own], pulls[own])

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


def _blended_after_matching(mean: Estimate, draw: Estimate, share: float) -> Estimate:
    """Blend in a draw whose features have come and gone: pair them with the mean's by their holders.

    The loadings are then refitted, so that it is the scores that are averaged.
    """
    from scipy.optimize import linear_sum_assignment

    order = np.append(0, 1 + linear_sum_assignment(mean.users[:, 1:].T @ draw.users[:, 1:], maximize=True)[1])
    draw = replace(draw, users=draw.users[:, order], items=draw.items[:, order])
    return _refitted(blended(mean, draw, share), [(1 - share, mean), (share, draw)])


def _pruned(estimate: Estimate) -> Estimate:
    """Keep the features that some user probably holds, commonest first, and let them stand in for the rest."""
    order = 1 + np.argsort(-estimate.users[:, 1:].sum(axis=0, dtype=np.float64), kind="stable")
    kept = np.append(0, order[estimate.users.max(axis=0)[order] > 0.5])
    return _refitted(replace(estimate, users=estimate.users[:, kept], items=estimate.items[:, kept]), [(1, estimate)])


def _refitted(estimate: Estimate, parts: list[tuple[float, Estimate]]) -> Estimate:
    """Adjust the items, by least squares over all pairs, to give a weighted sum of other estimates' scores."""

    def basis(rows: Array) -> Array:
        return np.column_stack([np.ones(len(rows)), rows[:, 1:]])

    own = basis(estimate.users)
    wanted = sum(share * (own.T @ basis(part.users)) @ part.items.T for share, part in parts)
    items = np.linalg.solve(own.T @ own + _ANCHOR * np.eye(own.shape[1]), wanted + _ANCHOR * estimate.items.T)
    return replace(estimate, items=np.ascontiguousarray(items.T, np.float32))
