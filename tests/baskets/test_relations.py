import datetime

import numpy as np
import polars as pl
import pytest

import thali
from tests.baskets import shops
from thali.baskets import FLID, Modular
from thali.data.samples import OCCASIONS, made_up_orders, made_up_products

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

COLAS = [["colaA", "chips"], ["colaB", "chips"], ["soap", "sponge"]] * 50


@pytest.fixture(scope="module")
def bare():
    return Modular().fit(shops.orders())


def items(frame):
    return frame["item"].to_list()


@pytest.mark.parametrize("model", [thali.BasketModel(), FLID(), Modular()])
@pytest.mark.parametrize("always", [[], ["bag"]])
def test_a_substitute_is_rarely_beside_the_item_and_has_its_context(model, always):
    model.fit([basket + always for basket in COLAS])
    assert items(model.substitutes("colaA")) == ["colaB"]
    assert items(model.complements("colaA")) == ["chips"]
    assert items(model.similar("colaA"))[0] == "colaB"
    with pytest.warns(thali.DataWarning, match="No substitute for 'soap'.*product table .item_features=. or names"):
        assert model.substitutes("soap").is_empty()


@pytest.mark.filterwarnings("ignore:No substitute")
@pytest.mark.parametrize("table", [None, made_up_products()])
def test_planted_relations_are_found_and_nothing_else(table):
    shop = Modular().fit(made_up_orders(), item_features=table)
    for needs in OCCASIONS.values():
        for need in needs:
            others = {item for other in needs if other != need for item in other}
            for item in need:
                assert set(items(shop.substitutes(item))) == set(need) - {item}
                assert set(items(shop.complements(item))) == others


@pytest.mark.filterwarnings("ignore:No substitute")
def test_independent_items_have_almost_no_relations():
    held = np.random.default_rng(0).random((5000, 60)) < np.linspace(0.02, 0.2, 60)
    model = Modular().fit([np.flatnonzero(row).tolist() for row in held if row.any()])
    assert sum(len(model.complements(item)) for item in range(60)) <= 6
    assert sum(len(model.substitutes(item)) for item in range(60)) <= 6


@pytest.mark.parametrize("source", ["table", "numbered types", "names"])
def test_every_product_is_replaced_by_its_own_type_first(bare, source):
    table = shops.products().rename({"maker": "a", "aisle": "b", "type": "c"})
    if source == "names":
        model = Modular().fit(thali.read_baskets(shops.orders(), names=shops.names()))
    else:
        model = bare.with_items(table if source == "table" else table.with_columns(c=pl.col("item") // 8 * 37 % 41))
    for item in model.items_[::3]:
        found = model.substitutes(item)
        assert {other // 8 for other in items(found)[:7]} == {item // 8}
        assert found["score"].is_sorted(descending=True)
        assert found["score"].is_between(0, 1).all()


def test_what_sells_now_replaces_before_what_used_to():
    lines = shops.orders().filter((pl.col("item") != 0) | (pl.col("order") < 9000))
    dated = lines.with_columns(time=datetime.datetime(2026, 1, 1) + pl.duration(hours="order"))
    undated, dated = (Modular().fit(each, item_features=shops.products().drop("maker")) for each in (lines, dated))
    assert items(undated.substitutes(7)).index(0) < 2 < items(dated.substitutes(7)).index(0)


def test_a_shuffled_table_changes_nothing():
    table = shops.products()
    model = Modular().fit(shops.orders(), item_features=table)
    noisy = model.with_items(table.join(shops.shuffled(table), on="item"))
    assert all(noisy.substitutes(item).equals(model.substitutes(item)) for item in range(0, 320, 16))
    assert model.with_items(shops.shuffled(table))._catalogue.cold.content is None


@pytest.mark.parametrize("column", [list("abaab"), list("aaaab"), [True, False, True, True, True]])
def test_an_unproven_column_does_not_overrule_the_baskets(column):
    table = pl.DataFrame({"item": ["colaA", "colaB", "chips", "soap", "sponge"], "column": column})
    found = items(Modular().fit(COLAS, item_features=table).substitutes("colaA"))
    assert found == (["colaB", "soap"] if column[0] == column[1] else ["colaB"])


def test_a_table_that_sales_do_not_bear_out_gives_no_substitute():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"item": range(300), "type": [f"type {item % 30}" for item in range(300)]})
    model = Modular().fit([rng.choice(300, 4, replace=False).tolist() for _ in range(1500)], item_features=table)
    with pytest.warns(thali.DataWarning, match="alike in the table or by name do not sell alike"):
        assert model.substitutes(7).is_empty()


def test_thin_data_believes_the_table():
    table = {"item": ["tea", "coffee", "soap", "gel", "milk"], "type": ["drink", "drink", "wash", "wash", None]}
    model = Modular().fit([["tea", "milk"], ["coffee"], ["soap", "tea"], ["gel"]], item_features=pl.DataFrame(table))
    assert items(model.substitutes("tea")) == ["coffee"]
    assert items(model.substitutes("gel")) == ["soap"]
    with pytest.warns(thali.DataWarning, match="no other item with sales is of its kind"):
        assert model.substitutes("milk").is_empty()


def test_rules_reach_every_replacement_and_say_when_they_leave_none(bare):
    model = bare.with_items(shops.products().with_columns(in_stock=pl.col("item") % 8 == 7))
    assert items(model.substitutes(0, where={"in_stock": True}))[0] == 7
    with pytest.warns(thali.DataWarning, match="the options rule out"):
        assert model.substitutes(0, where={"aisle": "aisle 9"}).is_empty()


def test_a_product_with_two_sales_does_not_lead_similar():
    baskets = [["grapes", "melon"]] * 60 + [["grapes", "cream"]] * 20 + [["pears", "melon"], ["pears", "cheese"]] * 40
    model = Modular().fit(baskets + [["rare", "melon", "cream"]] * 2 + [["soap", "sponge"]] * 200)
    relations, grapes = model._record.counts.relations, model.items_.index("grapes")
    unshrunk = relations.cosines(model._catalogue.sources(grapes, None))
    assert model.items_[np.argsort(-unshrunk)[1]] == "rare"
    assert "rare" not in items(model.similar("grapes", n=3))


@pytest.mark.parametrize("n_types", [10, 40])
def test_item_vectors_rank_as_similar_does(n_types):
    model = Modular().fit(shops.orders().filter(pl.col("item") < 8 * n_types))
    found = model.item_vectors()
    vectors = found["vector"].to_numpy()
    assert tuple(found["item"]) == model.items_
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-4)
    nearest = found["item"].to_numpy()[np.argsort(-(vectors @ vectors.T))[:, 1:11]]
    shared = [len({*row} & {*items(model.similar(item))}) for item, row in zip(model.items_, nearest, strict=True)]
    assert np.mean(shared) > 7
