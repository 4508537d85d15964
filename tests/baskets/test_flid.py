import numpy as np
import pytest
from scipy.special import log_expit

from thali.baskets import DPP, FLID, Modular
from thali.baskets.fit.contrast.trainer import _aliases


def grouped_sets(seed, count=500):
    """Section 5.1 of the paper: at most one item from each of four pairs, and smaller sets are likelier."""
    rng = np.random.default_rng(seed)
    chances = np.exp(-np.arange(4.0))
    sizes = 1 + rng.choice(4, count, p=chances / chances.sum())
    return [(2 * rng.choice(4, size, replace=False) + rng.integers(2, size=size)).tolist() for size in sizes]


def penalties(model):
    weights = model.weights_[np.argsort(model.items_)]
    return np.minimum(weights[:, None], weights).sum(axis=2)


@pytest.mark.parametrize("seed", range(5))
def test_the_four_groups_of_the_paper_are_recovered(seed):
    model = FLID(n_dimensions=4, noise_ratio=2, random_state=seed).fit(grouped_sets(seed))
    found = penalties(model) * (1 - np.eye(8))
    assert (found.argmax(axis=1) == np.arange(8) ^ 1).all()
    assert model.weights_.shape == (8, 4)
    assert (model.weights_ >= 0).all()


@pytest.mark.parametrize(("optimizer", "epochs"), [("adagrad", 10), ("sgd", 60)])
def test_a_planted_distribution_is_learned(optimizer, epochs):
    rng = np.random.default_rng(0)
    utilities, weights = np.array([2, 1, 0.5, 0, -0.5]), np.array([[0, 1.5, 2, 0, 0], [0, 0, 0, 1, 1]]).T
    sets = [np.flatnonzero(code >> np.arange(5) & 1).tolist() for code in range(1, 32)]
    odds = np.exp([utilities[s].sum() + (weights[s].max(axis=0) - weights[s].sum(axis=0)).sum() for s in sets])
    baskets = [sets[at] for at in rng.choice(31, 10_000, p=odds / odds.sum())]

    def distance(model):
        learned = np.exp(model.fit(baskets).log_prob(sets))
        return np.abs(learned / learned.sum() - odds / odds.sum()).sum() / 2

    assert distance(FLID(n_dimensions=3, epochs=epochs, optimizer=optimizer)) < 0.05 < distance(Modular()) / 2


def test_three_dimensions_fit_real_registries_about_as_well_as_a_dpp(real_data):
    shares = []
    for category in ("bath", "media", "furniture", "strollers"):
        lines = (real_data / f"baby-registries/1_100_100_100_{category}_regs.csv").read_text().splitlines()
        baskets = [line.split(",") for line in lines]
        models = Modular(), FLID(n_dimensions=3), DPP(method="em")
        modular, flid, dpp = (model.fit(baskets).log_prob(baskets).mean() for model in models)
        shares.append((flid - modular) / (dpp - modular))
    # Over 12 seeds: 0.983 ± 0.004. With AdaGrad's sums kept through the merge: 0.947 ± 0.006.
    assert np.mean(shares) > 0.968


def test_the_trace_is_the_contrastive_objective():
    baskets, ratio = grouped_sets(0, 2000), 3
    model = FLID(n_dimensions=4, noise_ratio=ratio, epochs=150).fit(baskets)
    sets = [np.flatnonzero(code >> np.arange(8) & 1).tolist() for code in range(1, 256)]
    noise = Modular().fit(baskets)
    on_data, on_noise = (model.log_prob(some) - noise.log_prob(some) - np.log(ratio) for some in (baskets, sets))
    exact = log_expit(on_data).mean() + ratio * np.exp(noise.log_prob(sets)) @ log_expit(-on_noise)
    assert model.trace_["objective"][-1] == pytest.approx(exact / (1 + ratio), abs=0.01)


def test_almost_nothing_is_left_to_the_empty_set():
    assert np.exp(FLID(n_dimensions=2, epochs=5).fit(grouped_sets(0)).log_prob([[]])) < 0.002


@pytest.mark.parametrize(("optimizer", "usual"), [("adagrad", 1), ("sgd", 0.01)])
def test_the_step_size_is_the_papers_unless_it_is_set(optimizer, usual):
    default, same, tiny = (
        FLID(n_dimensions=3, epochs=2, optimizer=optimizer, step_size=step).fit(grouped_sets(0))
        for step in (None, usual, 1e-9)
    )
    np.testing.assert_array_equal(default.weights_, same.weights_)
    assert np.ptp(tiny.weights_, axis=0).max() < 0.01 < np.ptp(default.weights_, axis=0).max()


def test_threads_repeat_themselves():
    baskets = grouped_sets(0, 5000)
    one, other = (FLID(n_dimensions=40, epochs=60, n_jobs=2).fit(baskets) for _ in range(2))
    np.testing.assert_array_equal(one.weights_, other.weights_)
    assert ((penalties(one) * (1 - np.eye(8))).argmax(axis=1) == np.arange(8) ^ 1).all()


@pytest.mark.parametrize(
    "weights", [[1], [1, 1, 1], [0, 5, 0], [1e-9, 1, 1e9], np.arange(1, 500.0) ** -1.3, [1, 9, 10, 10]]
)
def test_alias_tables_give_each_outcome_its_chance(weights):
    weights = np.array(weights, float)
    own, alias = _aliases(weights).T
    chances = own / 2**32 + np.bincount(alias, 1 - own / 2**32, len(weights))
    np.testing.assert_allclose(chances, weights / weights.mean(), atol=1e-6)


def test_modular_utilities_are_smoothed_log_odds():
    model = Modular().fit([["a", "b"], ["a"], ["a"], ["c"]])
    found = dict(zip(model.items_, 1 / (1 + np.exp(-model.utilities_)), strict=True))
    assert found == pytest.approx({"a": 0.7, "b": 0.3, "c": 0.3})
