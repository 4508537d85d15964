"""Metropolis-Hastings moves on whole features: birth, deletion, split, merge, and dealing one or two afresh.

Updating one user at a time cannot make or remove a feature that many hold. Each move here replaces up to two features
by up to two others, whose holders are proposed by sequential allocation.
"""

import math
from dataclasses import dataclass

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.regression import rating_scores
from thali.numerics.row_solver import GaussianTerms
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings.fit.alternating.loop import Terms
from thali.ratings.fit.binary._allocation import allocate
from thali.ratings.record.factors import as_partners

_KINDS = (0, 1), (1, 0), (1, 2), (2, 1), (1, 1), (2, 2)  # features before and after; each is as likely as its reverse


def log_buffet(held: Array, concentration: float) -> float:
    """Return the log of the buffet's intensity for these columns of holders. Empty ones do not count."""
    n_users, counts = len(held), held.sum(axis=0, dtype=np.float64)
    constant = math.log(concentration) - math.lgamma(n_users + 1)
    return sum(constant + math.lgamma(count) + math.lgamma(n_users - count + 1) for count in counts[counts > 0])


@dataclass(frozen=True)
class FeatureMoves:
    """Moves that keep the posterior of the features and the items' rows, given each rating's Gaussian term."""

    ratings: Rows
    terms: Terms
    concentration: float
    bias_scale: float
    loading_scale: float
    workers: Workers

    def make(self, users: Array, items: Array, rng: np.random.Generator) -> None:
        """Propose one move and, if it is accepted, change the rows in place."""
        before, after = _KINDS[rng.integers(len(_KINDS))]
        used = 1 + np.flatnonzero(users[:, 1:].any(axis=0))
        if len(used) < before or len(used) - before + after >= users.shape[1]:
            return
        chances = _chances(users[:, used], before)
        picked = np.unravel_index(rng.choice(chances.size, p=chances.ravel()), chances.shape)
        old, others = used[list(picked)], np.delete(used, list(picked))
        terms, order = self._without(users, items, others), rng.permutation(len(users))

        def weight(former: Array, patterns: Array, count: int) -> tuple[float, Array]:
            beliefs = np.zeros((len(items), 4, 3))
            beliefs[:, :3] = np.diag([self.bias_scale**2, self.loading_scale**2, self.loading_scale**2])
            return allocate(terms, order, former, patterns, 2**count, int(rng.integers(2**62)), beliefs), beliefs

        present, proposed = (users[:, old] @ 2 ** np.arange(before)).astype(np.int8), np.full(len(users), -1, np.int8)
        gain, beliefs = weight(present, proposed, after)
        held = (proposed[:, None] >> np.arange(after) & 1).astype(np.float32)
        if not held.any(axis=0).all():
            return
        gain += log_buffet(held, self.concentration) - log_buffet(users[:, old], self.concentration)
        gain += np.log(_chances(np.hstack([held, users[:, others]]), after)[tuple(range(after))] / chances[picked])
        if np.log(rng.random()) < gain - weight(proposed, present, before)[0]:
            users[:, old] = 0
            new = 1 + np.flatnonzero(~users[:, 1:].any(axis=0))[:after]
            users[:, new] = held
            noise = np.linalg.cholesky(beliefs[:, :3]) @ rng.normal(size=(len(items), 3, 1))
            items[:, [0, *new]] = (beliefs[:, 3] + noise[:, :, 0])[:, : 1 + after]

    def _without(self, users: Array, items: Array, others: Array) -> GaussianTerms:
        """Return the terms in what is left of a score, once the user's bias and the `others` are taken out."""
        columns, (weights, potentials) = np.append(0, others), self.terms
        scores = rating_scores(self.ratings, users[:, columns], as_partners(items[:, columns]), self.workers)
        return GaussianTerms(self.ratings.starts, self.ratings.indices, weights, potentials - weights * scores)


def _chances(held: Array, count: int) -> Array:
    """Return the chance of picking each ordered `count` of features.

    The prior makes features independent, so a correlated pair is the likeliest to be one feature in two parts.
    """
    if count < 2:
        return np.ones((held.shape[1],) * count) / held.shape[1] ** count
    centred = held - held.mean(axis=0, dtype=np.float64)
    products = centred.T @ centred
    chances = products**2 / np.outer(*[products.diagonal() + 1e-3] * 2) + 1 / len(held)
    np.fill_diagonal(chances, 0)
    return chances / chances.sum()
