"""Whether the EASE term's faint parts are real, by the likelihood of held-out ratings.

In most data they hold many small niches. Where people choose almost independently they are noise, and lists that
trusted them would lose to popularity.
"""

import numpy as np

from thali.model.run import Run
from thali.numerics.columns import transposed
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.ratings.fit.ease import EasePlan, fit_ease
from thali.ratings.fit.grouped import Local
from thali.ratings.fit.observed import Observed
from thali.ratings.record.ease import Ease

_MOST_RATINGS = 500_000  # the check costs a second fit of the EASE term
_HELD_OUT, _FEWEST_HELD = 0.1, 300
_MOST_SCORES = 4_000_000
_TRUSTS = 1.0, 0.5, 0.2
_POPULARITY_WEIGHTS = np.array([[0.1], [1], [3], [10], [30]])


def checked_trust(observed: Observed | None, plan: EasePlan, run: Run) -> float:
    if observed is None or len(observed.by_user.indices) > _MOST_RATINGS:
        return 1.0
    ratings, rng = observed.by_user, generator(run.seed, 0, 0, 1)
    is_held = rng.random(len(ratings.indices)) < _HELD_OUT
    is_held &= (ratings.where(~is_held).sizes > 0).repeat(ratings.sizes)
    kept, held = ratings.where(~is_held), ratings.where(is_held)
    users = rng.permutation(np.flatnonzero(held.sizes))[: _MOST_SCORES // observed.n_items]
    if held.sizes[users].sum() < _FEWEST_HELD:
        return 1.0
    by_item = Local(transposed(kept, observed.n_items)[0], run.workers, by_user=False)
    fit = fit_ease(Local(kept, run.workers, by_user=True), by_item, plan, run)
    return max(_TRUSTS, key=lambda trust: _log_likelihood(fit.trusted(trust), kept.take(users), held.take(users)))


def _log_likelihood(ease: Ease, histories: Rows, held: Rows) -> float:
    """Take the best weight of popularity, so that distrust wins only by dropping noise, and not by smoothing."""
    n_items, owners = len(ease.counts), held.owners()
    rated, shares = histories.matrix(n_items), (ease.counts + 0.5) / (ease.counts + 0.5).sum()
    terms = rated @ ease.sources @ ease.targets(slice(None)).T
    terms = np.maximum(terms + (rated @ ease.pairs.matrix(n_items, ease.pairs.data)).toarray(), 0)
    terms[histories.owners(), histories.indices] = 0
    chosen = terms[owners, held.indices] + _POPULARITY_WEIGHTS * shares[held.indices]
    totals = terms.sum(axis=1) + _POPULARITY_WEIGHTS * (1 - rated @ shares)
    return float(np.log(chosen / totals[:, owners]).sum(axis=1).max())
