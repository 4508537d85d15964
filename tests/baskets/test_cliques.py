"""BasketModel's joint law on a large catalogue in which some rare items only ever come together."""

import warnings

import numpy as np
import pytest

from thali import DataWarning, read_baskets
from thali.baskets import BasketModel

N_COMMON, N_CLIQUES, CLIQUE = 1000, 10, 8


@pytest.fixture(scope="module")
def baskets():
    rng = np.random.default_rng(0)
    popularity = 1 / (np.arange(N_COMMON) + 5)
    draws = rng.choice(N_COMMON, (6000, 20), p=popularity / popularity.sum())
    baskets = [set(row[: rng.integers(1, 21)].tolist()) for row in draws]
    for place in range(30 * N_CLIQUES):  # each clique is in one basket in 200
        first = N_COMMON + place % N_CLIQUES * CLIQUE
        baskets[place] = {*draws[place, :4].tolist(), *range(first, first + CLIQUE)}
    return [sorted(basket) for basket in baskets]


@pytest.fixture(scope="module")
def model(baskets):
    return BasketModel(n_jobs=1).fit(baskets)


def frequencies(baskets):
    return np.bincount(np.concatenate(baskets), minlength=N_COMMON + N_CLIQUES * CLIQUE) / len(baskets)


def test_marginals_are_the_frequencies(model, baskets):
    chances = model.marginals().sort("item")["probability"].to_numpy()
    errors = np.abs(np.log(chances / np.maximum(frequencies(baskets), 1e-4)))
    # Beside each bound: its range over seeds, and its value without the calibration.
    assert errors[:20].max() < 0.03  # 0.009 to 0.012; 0.17
    assert np.quantile(errors[:N_COMMON], 0.99) < 0.12  # 0.07; 0.20
    assert np.median(errors[N_COMMON:]) < 0.35  # 0.13 to 0.17; 1.7


def test_samples_hold_cliques_as_rarely_as_the_data(model, baskets):
    found, real = frequencies(model.sample(4000, random_state=0)), frequencies(baskets)
    assert found.sum() == pytest.approx(real.sum(), rel=0.05)
    assert found[N_COMMON:].sum() == pytest.approx(real[N_COMMON:].sum(), rel=0.3)


def test_one_item_of_a_clique_brings_the_others_and_no_other_clique(model):
    chances = dict(model.marginals(given=[N_COMMON]).iter_rows())
    assert min(chances[N_COMMON + place] for place in range(CLIQUE)) > 0.45  # 0.60 to 0.68 over seeds; 0.005 by chance
    assert max(chances[item] for item in range(N_COMMON + CLIQUE, N_COMMON + N_CLIQUES * CLIQUE)) < 0.05


def test_a_clique_alone_is_no_likelier_than_its_baskets(model):
    cliques = N_COMMON + np.arange(N_CLIQUES * CLIQUE).reshape(N_CLIQUES, CLIQUE)
    assert np.exp(model.log_prob(cliques.tolist())).max() < 1 / 200


def test_a_long_tail_takes_nothing_from_a_popular_item():
    baskets = [["bag", f"x{at}"] if at % 2 else [f"x{at}", f"y{at}"] for at in range(1000)]
    model = BasketModel().fit(read_baskets(baskets, layout="lists"))
    assert model.marginals().row(0) == ("bag", pytest.approx(0.5, abs=0.03))


def test_an_answer_that_rests_on_few_baskets_says_so(shop):
    with warnings.catch_warnings(action="error"):
        shop.marginals(given=["pasta"])
    rng = np.random.default_rng(0)
    trios = [(3 * rng.choice(200, rng.integers(1, 20))[:, None] + np.arange(3)).ravel() for _ in range(2000)]
    model = BasketModel().fit([np.unique(trio) for trio in trios])
    with pytest.warns(DataWarning, match="rests on about"):
        model.marginals(given=range(0, 60, 3))
