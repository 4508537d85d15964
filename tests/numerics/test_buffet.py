import numpy as np
import pytest
from scipy.special import expit

from thali.numerics.buffet import Sticks


def memberships_with(counts, n_rows):
    return (np.arange(n_rows)[:, None] < np.array(counts)).astype(np.float32)


def test_with_many_rows_the_prior_odds_are_the_features_shares_in_any_order():
    counts = [300, 9000, 20, 4000]
    sticks = Sticks.given(memberships_with(counts, 10_000), 3.0)
    assert expit(sticks.logits) == pytest.approx(np.array(counts) / 10_000, abs=5e-4)


def test_unused_features_grow_rarer_and_stay_finite():
    logits = Sticks.given(memberships_with([50] + [0] * 400, 50), 0.5).logits
    assert np.isfinite(logits).all()
    assert (np.diff(logits) < 0).all()


def test_the_penalty_bounds_the_prior_probability_of_a_matrix_closely():
    memberships = memberships_with([5, 3, 1], 6)
    chances = np.cumprod(np.random.default_rng(0).beta(2.0, 1.0, (400_000, 3)), axis=1)
    held = memberships.sum(axis=0)
    truth = -np.log(np.prod(chances**held * (1 - chances) ** (6 - held), axis=1).mean())
    assert truth < Sticks.given(memberships, 2.0).penalty(memberships) < truth + 1  # by 0.03; truth's sd is 0.002
