"""The sampler's steps against posteriors computed on a grid. Many copies of one row run as independent chains."""

import numpy as np
import pytest
from scipy import special, stats

from thali.numerics.arrays import single
from thali.numerics.linear import widened
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings.fit.grouped import Local
from thali.ratings.fit.sampling._probit import NOISE_SHAPE
from thali.ratings.fit.sampling.priors import FeatureGroup, RowPrior, draw_normal_wishart
from thali.ratings.fit.sampling.steps import PROBIT, FixedSide
from thali.ratings.record.factors import Normal

CHAINS = 4000
PARTNERS = widened(np.array([[0.3, 1.0], [-0.4, -0.8], [0.0, 0.5], [0.6, 1.5], [-0.2, -0.1], [0.1, 0.7]]))
LEVELS = np.array([3, 0, 2, 3, 1, 1], np.uint8)
PRIOR_MEAN, PRIOR_SD = np.array([0.2, -0.3]), np.array([0.7, 0.9])


def last_draws(step, by_user, partner_extras, extras, threshold_prior):
    ratings = Rows(np.array([0, 6]), np.arange(6, dtype=np.int32), LEVELS).take(np.zeros(CHAINS, int))
    grouped = Local(ratings, Workers(1), by_user=by_user)
    precision = single(np.diag(np.append(PRIOR_SD**-2, np.ones(6))))
    given = FixedSide.of(PARTNERS, single(partner_extras), precision, threshold_prior)
    rows, shifts = np.zeros((CHAINS, 8), np.float32), widened(np.tile(PRIOR_MEAN / PRIOR_SD**2, (CHAINS, 1)))
    extras = single(np.repeat([extras], CHAINS, axis=0))
    for sweep in range(80):
        _, rows, extras = grouped.apply(step, given._replace(sweep=sweep, key=3 * sweep), rows, shifts, extras)
    return rows, extras


def assert_moments(draws, grids, log_density):
    weights = np.exp(log_density - log_density.max())
    for drawn, grid in zip(draws, grids, strict=True):
        mean = np.average(grid, weights=weights)
        variance = np.average((grid - mean) ** 2, weights=weights)
        assert abs(drawn.mean() - mean) < 4 * np.sqrt(variance / CHAINS)
        assert abs(drawn.var() / variance - 1) < 5 * np.sqrt(2 / CHAINS)


def log_row_density(bias, factor, cuts_of, root_of):
    result = stats.norm.logpdf(bias, PRIOR_MEAN[0], PRIOR_SD[0]) + stats.norm.logpdf(factor, PRIOR_MEAN[1], PRIOR_SD[1])
    for at, level in enumerate(LEVELS):
        score, cuts = bias + PARTNERS[at, 0] + factor * PARTNERS[at, 1], [-np.inf, *cuts_of(at), np.inf]
        lower, upper = (special.ndtr((cuts[side] - score) * root_of(at)) for side in (level, level + 1))
        result += np.log(upper - lower + 1e-300)
    return result


def test_a_users_row_and_thresholds_follow_their_posterior():
    roots, centre, covariance = np.linspace(0.7, 1.4, 6), [-0.2, 0.1], np.array([[0.25, 0.1], [0.1, 0.2]])
    prior = Normal(single(centre), single(np.linalg.inv(covariance)))
    rows, thresholds = last_draws(PROBIT.users, True, roots, [-1, 0, 1], prior)
    bias, factor, below, above = np.meshgrid(*[np.linspace(-3, 3.5, 27)] * 2, *[np.linspace(-2.4, 2.2, 24)] * 2)
    density = log_row_density(bias, factor, lambda _: [-np.exp(below), 0, np.exp(above)], lambda at: roots[at])
    density += stats.multivariate_normal.logpdf(np.stack([below, above], -1), centre, covariance)
    assert (thresholds[:, 1] == 0).all()
    assert_moments([*rows[:, :2].T, *np.log(np.diff(thresholds)).T], [bias, factor, below, above], density)


def test_an_items_row_and_noise_follow_their_posterior():
    thresholds = np.outer(np.linspace(0.3, 1.2, 6), [-1, 0, 0.8])
    rows, roots = last_draws(PROBIT.items, False, thresholds, 1.0, None)
    bias, factor, precision = np.meshgrid(*[np.linspace(-3, 3.5, 40)] * 2, np.linspace(0.1, 3, 40))
    density = log_row_density(bias, factor, lambda at: thresholds[at], lambda _: np.sqrt(precision))
    density += stats.gamma.logpdf(precision, NOISE_SHAPE, scale=1 / NOISE_SHAPE)
    assert_moments([*rows[:, :2].T, roots**2], [bias, factor, precision], density)


def test_the_learned_prior_recovers_planted_means_and_precisions():
    rng = np.random.default_rng(0)
    first, deviations = rng.normal(size=(3000, 6)), np.array([0.1, 0.3, 1.0])
    second = first[:, :3] + rng.normal(size=(3000, 3))
    means = 0.5 + first @ rng.normal(0, 0.3, (6, 3)) + second @ rng.normal(0, 0.3, (3, 3))
    rows, groups = (
        single(means + deviations * rng.normal(size=means.shape)),
        [FeatureGroup.of(single(x)) for x in (first, second)],
    )
    prior = RowPrior.start(groups, 3)
    for _ in range(40):
        drawn = prior.redraw(rows, groups, rng, learn=True)
    np.testing.assert_allclose(prior.precisions**-0.5, deviations, rtol=0.06)
    assert (np.sqrt(((drawn - means) ** 2).mean(axis=0)) < 0.15 * deviations).all()


def test_wishart_draws_have_the_conjugate_means():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(9, 2)) @ [[1, 0.8], [0, 0.5]]
    points += 0.1 - points.mean(axis=0)
    means, precisions = zip(*(draw_normal_wishart(points, rng) for _ in range(3000)), strict=True)
    expected = 11 * np.linalg.inv(np.eye(2) + 8 * np.cov(points.T))
    assert np.mean(precisions, axis=0) == pytest.approx(expected, rel=0.05)
    assert np.mean(means, axis=0) == pytest.approx([0.1, 0.1], abs=0.03)
