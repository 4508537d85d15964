"""One odd kind of basket must not spoil the rest."""

import numpy as np
import pytest

import thali
from benchmarks.baskets_scale import made_up_baskets
from thali.baskets import BasketModel, Modular

N_ITEMS = 150


@pytest.fixture(scope="module")
def usual():
    return thali.read_baskets(made_up_baskets(2000, N_ITEMS)).to_lists()


def test_an_item_that_is_bought_alone_joins_no_cart_and_keeps_its_probability(usual):
    petrol = N_ITEMS
    baskets = usual + [[petrol]] * 1500 + [[petrol, *basket] for basket in usual[:20]]
    with pytest.warns(thali.DataWarning, match=rf"1 best seller nearly always bought alone \({petrol}\)"):
        model = BasketModel().fit(baskets)
    assert petrol not in model.complete_many([[item] for item in range(N_ITEMS)], n=3)["item"]
    assert model.complete([])["item"][0] == petrol
    assert np.exp(model.log_prob([[petrol]])) == pytest.approx(1500 / len(baskets), rel=0.08)
    samples = model.sample(2000, size=5, random_state=0)
    assert np.mean([petrol in sample for sample in samples]) < 0.03  # 0.01 in the data


def test_items_that_were_only_bought_alone_rank_by_their_sales():
    model = BasketModel().fit([["a"]] * 30 + [["b"]] * 10 + [["c"]] * 20)
    assert model.complete([])["item"].to_list() == ["a", "c", "b"]
    assert model.complete(["a"])["item"].to_list() == ["c", "b"]


@pytest.mark.parametrize("model", [BasketModel(), Modular()])
def test_a_wholesale_order_moves_no_marginal_and_joins_no_list(usual, model):
    with pytest.warns(thali.DataWarning, match="1 outsized basket .up to 4,000 items"):
        model.fit([*usual, list(range(N_ITEMS - 10, N_ITEMS + 3990))])
    sold = np.bincount(np.concatenate(model.sample(2000, random_state=0)).astype(int), minlength=N_ITEMS + 1)
    assert sold[N_ITEMS:].sum() < 0.02 * sold.sum()  # a fifth or more, if the order counted
    best, real = np.bincount(np.concatenate(usual)).argmax(), np.bincount(np.concatenate(usual)).max()
    assert sold[best] == pytest.approx(real, abs=5 * np.sqrt(real))
    assert model.complete([N_ITEMS - 1])["item"].max() < N_ITEMS
    assert len(model.complete([N_ITEMS + 1])) == 10
    assert np.isfinite(model.log_prob([[0, N_ITEMS + 1]]))


def test_large_baskets_are_learned_from_where_they_are_usual():
    model = BasketModel().fit([list(range(300)), list(range(300, 600))] * 3 + [[0, 1]] * 20)
    assert (model.complete(range(400, 420))["item"] >= 300).mean() >= 0.8
