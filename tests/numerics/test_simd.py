import numba
import numpy as np
import pytest

from thali.numerics import simd


def mixed_operations(left, right, out):
    running = simd.splat(0)
    for offset in range(0, left.size, simd.LANES):
        simd.prefetch(left, offset + 64)
        x, y = simd.load(left, offset), simd.load(right, offset)
        running += x * y
        chosen = simd.where(x > y, simd.minimum(x, 0.5), -simd.maximum(y, 0.1))
        simd.store(out, offset, chosen + simd.sqrt(x * x) / 2 - (x <= 0) * simd.exp(y))
    return simd.total(running), simd.largest(running)


def test_lanes_agree_with_numpy():
    x, y = np.random.default_rng(0).normal(0, 3, (2, 50, 8)).astype(np.float32)
    out = np.empty_like(x)
    total, largest = numba.njit(mixed_operations)(x, y, out)
    expected = np.where(x > y, np.minimum(x, 0.5), -np.maximum(y, 0.1)) + np.abs(x) / 2 - (x <= 0) * np.exp(y)
    np.testing.assert_allclose(out, expected, rtol=2e-5, atol=1e-5)
    np.testing.assert_allclose([total, largest], [(x * y).sum(), (x * y).sum(0).max()], rtol=1e-4)


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="`make test-bounds` runs it")
def test_bounds_checks_reach_vector_loads():
    short = np.zeros(simd.LANES + 1, np.float32)
    with pytest.raises(IndexError):
        numba.njit(mixed_operations)(short, short, np.zeros(2 * simd.LANES, np.float32))
