"""An experiment's statistics and their sentence. benchmarks/experiments.py has the larger simulations."""

import numpy as np
import pytest

from thali.live import lift
from thali.live.summary import summarise


def shop(rng, users, gain=0.0):
    variant = rng.integers(2, size=users)
    return variant, (rng.random(users) < 0.2 * (1 + gain * variant)) * rng.lognormal(3, 1.2, users)


def compared(variant, outcome, pasts=None):
    return lift.lifts(variant, outcome, np.zeros((len(variant), 1)) if pasts is None else pasts, 2)[0]


def said(variant, outcome, days=10, shares=(0.5, 0.5)):
    names = ["control", "boosted", "third"][: len(shares)]
    results = [
        {"variant": name, "users": (variant == at).sum(), "conversions": np.count_nonzero(outcome[variant == at])}
        for at, name in enumerate(names)
    ]
    lifts = lift.lifts(variant, outcome, np.zeros((len(variant), 1)), len(names))
    return summarise(results, lifts, np.array(shares), "value_per_user", days)


def test_a_random_walk_seldom_crosses_the_boundary_however_long_it_is_watched():
    steps = np.arange(1, 1001)
    walks = np.abs(np.random.default_rng(0).normal(size=(2000, 1000)).cumsum(axis=1)) / np.sqrt(steps)
    boundaries = [lift.boundary(0.5 / np.sqrt(step), 0.05) for step in steps]
    assert 0.015 < (walks > boundaries).any(axis=1).mean() < 0.05 < 0.4 < (walks > 1.96).any(axis=1).mean()


@pytest.mark.parametrize("gain", [0, 0.3])
def test_the_interval_holds_the_true_lift_at_every_look(gain):
    rng, misses, found = np.random.default_rng(0), 0, 0
    for _ in range(100):
        variant, outcome = shop(rng, 20_000, gain)
        results = [compared(variant[:count], outcome[:count]) for count in (1000, 2000, 4000, 8000, 14_000, 20_000)]
        misses += any(each.low > gain or (each.high is not None and each.high < gain) for each in results)
        found += results[-1].low > 0
    assert misses <= 5
    assert found >= 85 if gain else found <= 5


def test_one_huge_order_changes_little():
    variant, outcome = shop(np.random.default_rng(0), 2000)
    before = compared(variant, outcome)
    outcome[np.flatnonzero(variant)[0]] = 1e9
    assert compared(variant, outcome)[:3] == pytest.approx(before[:3], abs=0.1)


def test_a_past_narrows_the_interval_as_far_as_it_predicts():
    rng = np.random.default_rng(0)
    variant, past, noise = rng.integers(2, size=5000), *rng.uniform(0, 1, (2, 5000))
    outcome = 3 * past + noise
    plain, helped, useless = (compared(variant, outcome, each) for each in (None, past[:, None], rng.random((5000, 1))))
    assert (helped.error / plain.error, useless.error / plain.error) == pytest.approx((10**-0.5, 1), rel=0.05)


def test_a_variant_that_sells_nothing_loses_soon_whichever_it_is():
    variant = np.arange(400) % 2
    outcome = 1.0 * (np.arange(400) % 8 == 0)
    assert said(variant, outcome).winner == "control"
    assert (
        said(1 - variant, outcome).summary == "boosted wins: its value per user is above that of control, which is nil."
    )


def test_the_time_that_it_says_is_needed_is_when_the_same_difference_wins():
    variant, outcome = shop(np.random.default_rng(1), 2000, 0.3)
    outcome = np.sign(outcome) * np.where(variant, 1, 1.15)
    now = said(variant, outcome, days=10)
    assert now.summary.startswith("No winner yet: ")
    assert f"about {round(now.days_left)} more days" in now.summary
    growth = 1 + now.days_left / 10
    winners = [
        said(*(np.resize(each, int(2000 * growth * share)) for each in (variant, outcome))).winner
        for share in (0.7, 1.3)
    ]
    assert winners == [None, "boosted"]
    assert said(variant, outcome, days=None).summary.startswith("It was stopped with no winner")


def test_the_control_wins_only_when_it_has_beaten_every_other():
    variant = np.arange(6000) % 3
    outcome = 1.0 * (np.random.default_rng(0).random(6000) < np.array([0.3, 0.1, 0.3])[variant])
    assert said(variant, outcome, shares=[1 / 3] * 3).winner is None
    assert said(variant, outcome * (variant != 2), shares=[1 / 3] * 3).winner == "control"


def test_a_split_that_is_not_as_set_is_flagged_and_has_no_winner():
    variant, outcome = shop(np.random.default_rng(0), 20_000, 0.5)
    assert said(variant, outcome)[1:] == ("boosted", None, True)
    flagged = said(variant[(kept := (variant == 0) | (np.arange(20_000) % 10 > 0))], outcome[kept])
    assert (flagged.winner, flagged.split_ok) == (None, False)
    assert "52% : 48%, where 50% : 50% was set" in flagged.summary
