import numpy as np
import polars as pl
import pytest

import thali
from tests.baskets import shops
from thali.baskets import DPP, Modular

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NEW = [2, 83, 164, 245]


@pytest.fixture(scope="module")
def bare():
    return thali.BasketModel().fit(shops.orders(6000, without=NEW))


@pytest.fixture(scope="module")
def shop(bare):
    return bare.with_items(shops.products())


def items(frame):
    return frame["item"].to_list()


def types(frame):
    return {item // shops.PER_TYPE for item in frame["item"]}


def test_a_new_product_is_answered_as_its_type_is(shop):
    for new in NEW:
        kind = new // shops.PER_TYPE
        partners = types(shop.complements(kind * shops.PER_TYPE, n=100))
        assert types(shop.complete([new], n=3)) <= partners
        assert types(shop.complements(new, n=3)) <= partners
        assert types(shop.similar(new, n=3)) == types(shop.substitutes(new, n=7)) == {kind}
        assert shop.complete([new], n=400)["probability"].sum() == pytest.approx(1, abs=1e-4)
        first = items(shop.complete([new]))[0]
        assert items(shop.explain([new], first)) == [new]
        assert items(shop.explain([first], new)) == [first]


def test_a_batch_answers_as_single_carts_do(shop):
    carts = [[2], [], [0, 83, 164], [40]]
    batch = shop.complete_many(carts, n=5, exclude_pairs=[(0, 83)])
    for at, cart in enumerate(carts):
        alone = shop.complete(cart, n=5)
        assert items(batch.filter(basket=at)) == items(alone)
        assert batch.filter(basket=at)["probability"].to_numpy() == pytest.approx(alone["probability"], rel=1e-4)


def test_the_table_changes_no_other_answer(bare, shop):
    assert shop.items_ == bare.items_
    assert shop.complete([8], n=400).equals(bare.complete([8], n=400))
    assert shop.complete([8], n=400, exclude=NEW).equals(bare.complete([8], n=400))
    assert shop.similar(8, n=400).equals(bare.similar(8, n=400))
    assert not {*NEW} & {*items(shop.substitutes(0, n=400))}
    offered = shop.complete([8], candidates=[0, 2])
    assert offered.filter(item=0)["probability"][0] == pytest.approx(
        bare.complete([8], candidates=[0])["probability"][0], rel=1e-4
    )


@pytest.mark.parametrize("diversity", [0, 0.3])
def test_candidates_list_new_products_where_they_fit(shop, diversity):
    for new in NEW:
        mate = new // 8 * 8
        assert items(shop.complete([mate ^ 8], candidates=NEW, diversity=diversity))[0] == new
        assert items(shop.similar(mate, candidates=NEW, diversity=diversity))[0] == new
        assert items(shop.substitutes(mate, candidates=NEW, diversity=diversity))[0] == new
        assert new not in items(shop.complete([new], candidates=NEW, diversity=diversity))


@pytest.mark.parametrize("kind", [Modular, DPP])
def test_new_items_puts_them_on_sale_and_survives_saving_and_a_new_table(kind, tmp_path):
    table = shops.products().head(88)
    lines = shops.orders(1500, without=NEW).filter(pl.col("item") < 88)
    kind().fit(lines, item_features=table.filter(pl.col("item") != 83), new_items=True).save(tmp_path / "m.thali")
    model = thali.load(tmp_path / "m.thali").with_items(table)
    everything = model.complete([8], n=400)
    assert {2, 83} <= {*items(everything)}
    assert everything["probability"].sum() == pytest.approx(1, abs=1e-4)
    assert not {2, 83} & {*model.items_, *items(model.marginals()), *np.concatenate(model.sample(20, size=5))}
    assert 2 in items(model.complete([8], n=400, where={"type": "type 0"}, at_most={"maker": 4}))


def test_with_nothing_to_borrow_from_a_new_product_changes_no_cart(bare):
    model = bare.with_items(shops.shuffled(shops.products()))
    assert items(model.complete([2, 40])) == items(bare.complete([40]))
    assert len(model.complete([40], candidates=NEW)) == len(NEW)
    with pytest.warns(thali.DataWarning, match="nothing in the table shows"):
        assert len(model.similar(2)) == 10


@pytest.mark.parametrize("source", ["names", "table"])
def test_a_new_product_gets_its_name(source, tmp_path):
    names, table = shops.names(), shops.products().select("item", "price")
    if source == "table":
        table = table.with_columns(label=pl.Series(names.values()))
        names = {item: name for item, name in names.items() if item not in NEW}
    baskets = thali.read_baskets(shops.orders(without=NEW), names=names, ignore=[319])
    Modular().fit(baskets).save(tmp_path / "model.thali")
    model = thali.load(tmp_path / "model.thali").with_items(table)
    assert model.complete([], candidates=[83])["name"].to_list() == [shops.names()[83]]
    assert types(model.substitutes(shops.names()[83], n=7)) == {10}


def test_a_cart_of_one_new_product_is_not_offered_what_is_bought_alone():
    with pytest.warns(thali.DataWarning, match="nearly always bought alone"):
        model = thali.BasketModel().fit([[1, 2], [2, 3], [2, 4]] * 100 + [[9]] * 2000)
    assert items(model.complete([]))[0] == 9
    assert items(model.with_items({"item": [1, 2, 3, 4, 5, 9], "shelf": list("abcdef")}).complete([5]))[0] == 2


def test_an_ignored_item_is_no_new_product(tmp_path):
    table = pl.DataFrame({"item": ["tea", "milk", "POST", "cake"], "price": [2, 1, 5, 3]})
    baskets = thali.read_baskets([["tea", "milk", "POST"]], ignore=["POST"])
    Modular().fit(baskets, item_features=table, new_items=True).save(tmp_path / "m.thali")
    model = thali.load(tmp_path / "m.thali")
    for asked in (model, model.with_items(table)):
        assert items(asked.complete(["tea"])) == ["milk", "cake"]


def test_a_name_still_means_the_item_with_sales():
    table = pl.DataFrame({"item": [1, 2, 3], "name": ["tea", "milk", "tea"]})
    model = Modular().fit(thali.read_baskets([[1, 2]], names=table), item_features=table)
    assert items(model.complete(["tea"])) == items(model.complete(["tea", 3])) == [2]
