import numpy as np
import pytest

from thali.engine.snapshots import decay, moments, period


def test_the_period_is_a_tenth_of_an_even_log_whatever_strays_it_has():
    times = np.arange(1000.0)
    assert period(times) == pytest.approx(100, rel=0.01)
    assert period(np.append(times, [-1e9, 1e9])) == pytest.approx(100, rel=0.01)
    assert period(np.zeros(5)) > 0


def test_moments_cut_the_latest_part_evenly():
    times = np.random.default_rng(0).permutation(1000).astype(float)
    assert [(times >= moment).sum() for moment in moments(times, 3, 0.3)] == [300, 200, 100]


@pytest.mark.parametrize("times", [[1, 1, 1], [1] * 99 + [2], [1] + [2] * 99, [1, 2, 3]])
def test_a_moment_has_a_past_and_a_future(times):
    times = np.array(times, float)
    found = moments(times, 4, 0.3)
    assert bool(len(found)) == (len(set(times)) > 1)
    assert all(0 < (times < moment).sum() < len(times) for moment in found)


def test_decay_halves():
    assert decay(np.array([0.0, 7, 14]), 7).tolist() == [1, 0.5, 0.25]
