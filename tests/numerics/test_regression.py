import numpy as np
import pytest

from thali.numerics.arrays import starts_of
from thali.numerics.regression import rating_scores, update_rows
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


def made_up(sizes, width, rng):
    ratings = Rows(starts_of(sizes), rng.integers(0, 50, sum(sizes)).astype(np.int32))
    root = rng.normal(size=(width, width)) / np.sqrt(width)
    prior = {"mean": rng.normal(size=width), "precision": np.eye(width) + root @ root.T}
    return ratings, rng.normal(size=(50, width)), rng.random(sum(sizes)), rng.normal(size=sum(sizes)), prior


def exact(partners, weights, potentials, mean, precision):
    covariance = np.linalg.inv(precision + partners.T @ (weights[:, None] * partners))
    return covariance @ (precision @ mean + partners.T @ potentials), covariance


@pytest.mark.parametrize("width", [1, 8, 13, 32, 200])
def test_modes_and_scores_match_linear_algebra(width):
    ratings, partners, weights, potentials, prior = made_up([0, 1, 5, 96, 97, 400], width, np.random.default_rng(0))
    modes = update_rows(ratings, partners, weights, potentials, **prior, key=None, workers=Workers(1))
    for row, mode in enumerate(modes):
        own = ratings.owners() == row
        np.testing.assert_allclose(
            mode, exact(partners[ratings[row]], weights[own], potentials[own], **prior)[0], atol=2e-4
        )
    products = (modes[ratings.owners()] * partners[ratings.indices]).sum(axis=1)
    np.testing.assert_allclose(rating_scores(ratings, modes, partners, Workers(1)), products, atol=1e-4)


def test_draws_have_the_posterior_moments_at_any_thread_count():
    copies = 20_000
    one, partners, weights, potentials, prior = made_up([6], 11, np.random.default_rng(1))
    ratings = one.take(np.zeros(copies, int))
    terms = np.tile(weights, copies), np.tile(potentials, copies)
    with Workers(3) as workers:
        draws = update_rows(ratings, partners, *terms, **prior, key=5, workers=workers)
    assert (draws == update_rows(ratings, partners, *terms, **prior, key=5, workers=Workers(1))).all()
    mean, covariance = exact(partners[one[0]], weights, potentials, **prior)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4 / np.sqrt(copies)
    assert np.abs(np.cov(white) - np.eye(11)).max() < 6 / np.sqrt(copies)
