import numba
import numpy as np
from scipy import stats

from thali.numerics import streams


@numba.njit
def draw(key, count):
    out = np.empty((5, count))
    stream = streams.new_stream(key, 0)
    for row in range(count):
        streams.restart(stream, key, row)
        out[0, row] = streams.uniform(stream)
        out[1, row] = streams.normal(stream)
        out[2, row] = streams.gamma(stream, 0.4)
        out[3, row] = streams.gamma(stream, 7.0)
        out[4, row] = streams.below(stream, 7)
    return out


def test_draws_follow_their_distributions():
    """A right sampler fails each check for about one seed in 100,000."""
    draws = draw(streams.key_of(0, 1), 400_000)
    for sample, law in zip(draws, [stats.uniform(), stats.norm(), stats.gamma(0.4), stats.gamma(7)], strict=False):
        assert stats.kstest(sample, law.cdf).pvalue > 1e-5 > stats.kstest(1.04 * sample, law.cdf).pvalue
    assert stats.chisquare(np.bincount(draws[4].astype(int))).pvalue > 1e-5
    assert stats.binomtest(int((np.abs(draws[1]) > 3.7).sum()), 400_000, 2 * stats.norm.sf(3.7)).pvalue > 1e-5
    assert abs(np.corrcoef(draws[0, 1:], draws[0, :-1])[0, 1]) < 4.5 / 400_000**0.5


def test_keys_differ_by_every_label():
    assert len({streams.key_of(*labels) for labels in [(0,), (0, 0), (0, 0, 0), (0, 1), (1, 0), (0, 0, 1)]}) == 6
