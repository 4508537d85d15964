import numpy as np
import pytest

from thali.ratings.fit._hinge import Hinge, ScoredRatings, collapse_items, collapse_users

LEVELS = np.array([0, 2, 1, 2], np.uint8)
PRIOR_MEAN, PRIOR_PRECISION = np.array([-1.0, 1.0]), np.array([[1.0, -0.5], [-0.5, 0.8]])


@pytest.mark.parametrize("item_side", [False, True])
def test_the_chain_matches_a_posterior_summed_on_a_grid(item_side):
    # Every user is a chain of its own, over one offset to all four scores and two thresholds.
    n_users, fixed = 20_000, np.array([-0.5, 0.2, 0.4, 1.5], np.float32)
    hinge = Hinge(0.9, 1.0, PRIOR_MEAN, PRIOR_PRECISION, True)
    starts, levels = np.arange(n_users + 1) * 4, np.tile(LEVELS, n_users)
    offsets, thresholds = np.zeros((n_users, 1), np.float32), np.zeros((n_users, 2), np.float32)
    weights, potentials = np.empty((2, n_users, 4), np.float32)
    rng = np.random.default_rng(0)
    for sweep in range(60):
        block = ScoredRatings(starts, levels, (offsets + fixed).ravel(), weights.ravel(), potentials.ravel())
        collapse_users(block, thresholds, hinge, sweep, 0)
        if item_side:
            collapse_items(block, np.repeat(np.arange(n_users, dtype=np.int32), 4), thresholds, hinge, 99 + sweep, 0)
        precision = 1 + weights.sum(axis=1)
        offsets[:, 0] = rng.normal((potentials - weights * fixed).sum(axis=1) / precision, precision**-0.5)

    grid = np.stack(np.meshgrid(*[np.linspace(-7, 7, 71)] * 3), axis=-1).reshape(-1, 3)
    centred = grid[:, 1:] - PRIOR_MEAN
    energy = grid[:, 0] ** 2 / 2 + np.sum(centred @ PRIOR_PRECISION * centred, axis=1) / 2
    for level, score in zip(LEVELS, fixed, strict=True):
        sides = np.where(level <= np.arange(2), 1, -1)
        energy += 0.9 * np.maximum(0, 1 - sides * (grid[:, 1:] - grid[:, :1] - score)).sum(axis=1)
    draws, chances = np.hstack([offsets, thresholds]), np.exp(-energy)
    covariance = np.cov(grid.T, aweights=chances)
    error = np.sqrt(covariance.max() / n_users)  # of a mean; that of a covariance is sqrt(2 variance) times it
    assert draws.mean(axis=0) == pytest.approx(np.average(grid, axis=0, weights=chances), abs=5 * error)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=5 * error * np.sqrt(2 * covariance.max()))
