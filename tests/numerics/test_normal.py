import numpy as np
import pytest
from scipy import special, stats

from thali.numerics import normal, simd
from thali.numerics.kernel import kernel


@kernel
def evaluate(lower, upper, uniform, out):
    for at in range(0, len(lower), simd.LANES):
        low, high, chance = simd.load(lower, at), simd.load(upper, at), simd.load(uniform, at)
        simd.store(out[0], at, simd.log(normal.mass(low, high)))
        simd.store(out[1], at, normal.truncated(low, high, normal.truncated_chance(low, high, chance)))


def test_cdf_keeps_its_relative_accuracy_in_the_tail():
    values = np.linspace(-12, 8, 1001, dtype=np.float32)
    np.testing.assert_allclose(normal.normal_cdf(values), special.ndtr(values.astype(float)), rtol=3e-5)


@pytest.mark.parametrize(("lower", "upper"), [(-1e4, 0.3), (-1, 2), (0.5, 0.6), (7, 1e4), (-9, -8.5), (-1e4, 1e4)])
def test_masses_and_truncated_draws_match_scipy(lower, upper):
    uniform, out = np.linspace(0.001, 0.999, 800, dtype=np.float32), np.empty((2, 800), np.float32)
    evaluate(np.full_like(uniform, lower), np.full_like(uniform, upper), uniform, out)
    mass = special.ndtr(-lower) - special.ndtr(-upper) if lower > 0 else special.ndtr(upper) - special.ndtr(lower)
    np.testing.assert_allclose(out[0], np.log(mass), atol=2e-4)
    np.testing.assert_allclose(np.sort(out[1]), stats.truncnorm.ppf(uniform, lower, upper), atol=2e-4)


def test_draws_stay_inside_an_interval_too_remote_for_float32():
    uniform, out = np.linspace(0, 1, 8, dtype=np.float32), np.empty((2, 8), np.float32)
    evaluate(np.full_like(uniform, 50), np.full_like(uniform, 1e4), uniform, out)
    assert np.isfinite(out).all() and (out[1] >= 50).all() and (out[1] < 50.1).all()
