"""A right sampler fails each check here for about one seed in 100,000. A sampler that is 3% off fails too."""

import numpy as np
import pytest
from numba import njit
from scipy import stats

from thali.numerics.augmentation import inverse_gaussian, polya_gamma
from thali.numerics.streams import new_stream


@njit
def polya_gammas(score, count):
    stream = new_stream(1, 0)
    return np.array([polya_gamma(stream, score) for _ in range(count)])


@njit
def inverse_gaussians(inverse_mean, deviates, chances):
    return np.array([inverse_gaussian(inverse_mean, deviates[at], chances[at]) for at in range(len(chances))])


@pytest.mark.parametrize("inverse_mean", [1e-4, 0.3, 40.0])
def test_inverse_gaussian_follows_its_law_in_single_precision(inverse_mean):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(400_000, np.float32), rng.random(400_000, np.float32)
    draws, law = inverse_gaussians(np.float32(inverse_mean), *noise), stats.invgauss(1 / inverse_mean)
    assert stats.kstest(draws, law.cdf).pvalue > 1e-5 > stats.kstest(1.03 * draws, law.cdf).pvalue


@pytest.mark.parametrize("score", [0.0, 1.5, -6.0, 60.0])
def test_polya_gamma_has_the_right_laplace_transform(score):
    draws = polya_gammas(score, 400_000)
    for rate in (0.5, 5.0, 40.0):
        values = np.exp(-rate * draws)
        truth = np.cosh(score / 2) / np.cosh(np.sqrt(score**2 / 4 + rate / 2))
        assert abs(values.mean() - truth) < 4.5 * stats.sem(values) < abs((values**1.03).mean() - truth)
