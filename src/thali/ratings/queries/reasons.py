"""Why an item is recommended."""

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.normal import normal_cdf
from thali.numerics.rows import Rows
from thali.ratings.queries.lists import margins_of
from thali.ratings.record.factors import as_partners
from thali.ratings.record.fitted import RatingRecord


def contributions(record: RatingRecord, user: int, history: Rows, item: int) -> Array:
    """Return, to first order, what each rating of a history with no dislikes adds to the log score of the item."""
    return _ease_shares(record, history, item) + _liking_effects(record, user, history, item)


def _ease_shares(record: RatingRecord, history: Rows, item: int) -> Array:
    ease = record.ease
    terms = ease.terms_for(item)[history.indices] * record.history_weights(history)
    # Where terms cancel, shares of their sum would blow up; a share of the positive ones cannot.
    return terms / (np.maximum(terms, 0).sum() + record.popularity[item])


def _liking_effects(record: RatingRecord, user: int, history: Rows, item: int) -> Array:
    """Split the user's row into a term for each rating: it is a ridge regression on the scores behind them."""
    factors, rated = record.factors, history.indices
    side, items = factors.users, factors.items
    partners, weights = as_partners(items.rows[rated]).astype(np.float64), 1 / items.variances[rated]
    surprises = _noisy_scores(record, user, history) - items.rows[rated, 0] - partners @ side.prior.mean
    potentials = partners * (weights * surprises)[:, None]
    if side.implicit is not None:
        potentials += side.implicit[rated] @ side.prior.precision / np.sqrt(len(rated))
    precision = side.prior.precision + partners.T @ (partners * weights[:, None])
    effects = potentials @ np.linalg.lstsq(precision, as_partners(items.rows[[item]])[0])[0]
    *margins, spread = margins_of(record, record.tastes.take(np.array([user])), item)
    of_liking, of_not_disliking = (_density(margin) / normal_cdf(margin) for margin in np.clip(margins, -8, 8))
    return effects / spread * (of_liking + 2 * record.ease.dislike_weight * of_not_disliking)


def _noisy_scores(record: RatingRecord, user: int, history: Rows) -> Array:
    """Return the expected score + noise behind each rating."""
    factors, rated, levels = record.factors, history.indices, history.data.astype(np.intp)
    if factors.gaps is None:
        return record.scale.levels[levels]
    scores, spreads = factors.scores(np.full(len(rated), user), rated), np.sqrt(factors.items.variances[rated])
    cuts = np.concatenate([[-1e4], factors.thresholds[user], [1e4]])
    lower, upper = (cuts[levels] - scores) / spreads, (cuts[levels + 1] - scores) / spreads
    masses = np.where(lower > 0, normal_cdf(-lower) - normal_cdf(-upper), normal_cdf(upper) - normal_cdf(lower))
    return scores + spreads * ((_density(lower) - _density(upper)) / np.maximum(masses, 1e-30)).clip(lower, upper)


def _density(values: Array) -> Array:
    return np.exp(-(values**2) / 2) / np.sqrt(2 * np.pi)
