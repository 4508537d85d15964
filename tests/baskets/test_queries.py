import numpy as np
import polars as pl
import pytest

import thali
from thali.baskets import FLID, Modular
from thali.data.samples import OCCASIONS, made_up_orders

COLAS = [["colaA", "chips"], ["colaB", "chips"], ["soap", "sponge"]] * 50
OCCASION_OF = {item: name for name, needs in OCCASIONS.items() for need in needs for item in need}


@pytest.fixture(scope="module")
def shop():
    return thali.BasketModel().fit(made_up_orders())


def items(frame):
    return frame["item"].to_list()


def test_four_baskets_are_enough():
    model = thali.BasketModel().fit([["a", "b"], ["a", "b"], ["a", "c"], ["d"]])
    assert items(model.complete(["a"]))[0] == "b"


def test_cart_items_count_once_and_never_come_back():
    model = thali.BasketModel().fit([["pasta", "sauce"], ["tea", "milk"]] * 50)
    once = model.complete(["pasta"])
    assert items(once)[0] == "sauce"
    assert once["probability"][0] > 0.9
    assert "pasta" not in items(once)
    assert once.equals(model.complete(["pasta", "pasta"]))
    assert once.equals(model.complete("pasta"))
    assert model.complete(model.items_).is_empty()


def test_probabilities_add_up_and_filters_leave_them_alone(shop):
    everything = shop.complete(["pasta", "tea"], n=100)
    assert everything["probability"].sum() == pytest.approx(1, abs=1e-5)
    some = shop.complete(["pasta", "tea"], candidates=["milk", "sauce", "tea", "soap"], exclude=["soap"])
    assert some.equals(everything.filter(pl.col("item").is_in(["milk", "sauce"])))


def test_an_empty_cart_gets_popular_items():
    model = thali.BasketModel().fit([["pasta", "sauce"]] * 80 + [["tea", "milk"]] * 20 + [["sauce", "rice"]] * 30)
    assert items(model.complete([]))[:2] == ["sauce", "pasta"]


def test_a_batch_keeps_ids_and_empty_baskets(shop):
    with pytest.warns(thali.DataWarning, match="caviar"):
        lists = shop.complete_many({"ann": ["cola"], "bob": [], "cy": ["caviar"]}, n=2)
    assert lists.columns == ["basket", "rank", "item", "probability"]
    assert lists["basket"].to_list() == ["ann", "ann", "bob", "bob", "cy", "cy"]
    assert items(lists) == items(shop.complete(["cola"], n=2)) + items(shop.complete([], n=2)) * 2
    assert shop.complete_many([]).schema == {**lists.schema, "basket": pl.Int64}


def test_explanations_name_only_the_items_that_led_there(shop):
    assert set(items(shop.explain(["pasta", "tea", "parmesan", "soap", "sauce"], "sauce"))) == {"pasta", "parmesan"}
    assert shop.explain(["tea", "soap"], "sauce").is_empty()
    assert shop.explain([], "sauce").is_empty()
    assert Modular().fit(COLAS).explain(["colaA"], "chips").is_empty()


def test_unknown_items(shop):
    with pytest.raises(thali.UnknownIdError, match="'pasta'"):
        shop.complete(["psata"])
    with pytest.warns(thali.DataWarning, match="psata"):
        assert shop.complete(["psata", "tea"]).equals(shop.complete(["tea"]))
    for query, size in (shop.substitutes, 0), (shop.complements, 0), (shop.similar, 10):
        with pytest.raises(thali.UnknownIdError):
            query("psata")
        with pytest.warns(thali.DataWarning, match="psata"):
            assert len(query("psata", unknown="fallback")) == size
    with pytest.warns(thali.DataWarning, match="psata"):
        assert shop.explain(["tea"], "psata", unknown="fallback").is_empty()
    with pytest.raises(thali.InputError, match="unknown must be"):
        shop.similar("tea", unknown="ignore")


def test_diversity_spreads_a_list_over_occasions(shop):
    def occasions(diversity):
        return {OCCASION_OF[item] for item in items(shop.complete(["pasta"], n=4, diversity=diversity))}

    assert len(occasions(0)) == 1
    assert len(occasions(0.95)) == 4


def test_categories_sharpen_diversity():
    rng = np.random.default_rng(0)
    chances = np.linspace(0.4, 0.1, 12)
    baskets = [np.flatnonzero(row).tolist() for row in rng.random((2000, 12)) < chances if row.any()]
    aisles = pl.DataFrame({"item": range(12), "aisle": np.arange(12) // 4})
    plain, informed = Modular().fit(baskets), Modular().fit(baskets, item_features=aisles, categorical=["aisle"])
    assert len({item // 4 for item in items(informed.complete([], n=3, diversity=0.7))}) == 3
    assert len({item // 4 for item in items(plain.complete([], n=3, diversity=0.7))}) < 3


def test_only_the_default_model_fits_on_a_cluster():
    with pytest.raises(thali.InputError, match="BasketModel"):
        FLID().fit(COLAS, cluster="local")


@pytest.mark.parametrize("model", [thali.BasketModel(), FLID(epochs=2), FLID(epochs=2, optimizer="sgd"), Modular()])
@pytest.mark.parametrize(
    "baskets",
    [
        pytest.param([[0, 1 + at % 7, 10 + at % 5] for at in range(200)], id="an item in every basket"),
        pytest.param([list(range(1000)), [0, 1], [1, 2]], id="a basket of 1,000"),
        pytest.param([[at % 9] for at in range(100)], id="only one-item baskets"),
        pytest.param([[0, 1, 2]] * 40, id="one basket over and over"),
        pytest.param([[0]], id="one item"),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:Learned nothing about what goes together")
@pytest.mark.filterwarnings("ignore:No substitute")
def test_awkward_data_gives_finite_scores(model, baskets, tmp_path):
    model.fit(thali.read_baskets(baskets, layout="lists")).save(tmp_path / "model.thali")
    model = thali.load(tmp_path / "model.thali")
    for query in (model.complete, model.similar):
        frame = query(0, diversity=0.5)
        assert len(frame) == min(10, len(model.items_) - 1)
        assert frame.to_series(1).is_finite().all()
    for frame in (model.substitutes(0), model.complements(0), model.explain(model.items_, 0)):
        assert frame["score"].is_finite().all()
