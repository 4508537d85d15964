"""Data that reaches a model after its fit is read as the fit's was."""

import polars as pl
import pytest

import thali
from thali.cli import app
from thali.data import samples

pytestmark = pytest.mark.filterwarnings("ignore:A graph of", "ignore:Found no name")


def test_an_update_knows_the_logs_columns_and_its_dates(tmp_path):
    days = ["13/12/2025", "30/01/2026", "13/12/2025", "30/01/2026"]
    raw = pl.DataFrame({"matnr": list("xyxz"), "kunnr": list("aabb"), "erdat": days})
    model = thali.EventModel().fit(thali.read_events(raw, user="kunnr", item="matnr", time="erdat", day_first=True))
    model.save(path := tmp_path / "model.thali")
    pl.DataFrame({"matnr": ["w"], "kunnr": ["c"], "erdat": ["01/02/2026"]}).write_csv(new := tmp_path / "new.csv")
    app(["update", str(path), str(new), "-o", str(path)], standalone_mode=False)
    for later in (model.updated(new), thali.load(path)):
        assert (later.users_, later.items_) == (tuple("abc"), tuple("xyzw"))
        assert len(later.recommend("c", at="2026-01-31", repeats="only")) == 0
        assert len(later.recommend("c", at="2026-02-02", repeats="only")) == 1
    assert model.updated([("d", "x")]).users_ == tuple("abd")
    assert model.recommend_for(raw.head(1).drop("kunnr"), repeats="only")["item"].to_list() == ["x"]


def test_an_update_keeps_the_links_direction_and_takes_names():
    raw = pl.DataFrame({"a": ["jo", "max", "ann"], "b": ["ann", "jo", "max"]})
    model = thali.LinkModel().fit(
        thali.read_links(raw, source="b", target="a", directed=True, names={"ann": "Ann Lee"})
    )
    later = model.updated(pl.DataFrame({"a": ["Ann Lee"], "b": ["zoe"]}))
    assert later.nodes_ == (*model.nodes_, "zoe")
    assert set(later.suggest("zoe")["target"]) == {"jo", "max"}


def test_a_score_leaves_out_what_the_fit_ignored():
    orders = samples.made_up_orders()
    model = thali.baskets.Modular().fit(thali.read_baskets(orders, ignore=["tea"]))
    assert model.score(orders) == model.score(orders.filter(pl.col("item") != "tea"))


def test_an_ignored_item_that_the_data_lacked_stays_out():
    with pytest.warns(thali.DataWarning, match="that the data lacks"):
        log = thali.read_events({"user": [1, 1, 2], "item": list("xyx")}, ignore=["GIFT"])
    table = pl.DataFrame({"item": ["x", "y", "z", "GIFT"], "price": [1, 2, 3, 4]})
    model = thali.EventModel().fit(log, item_features=table, new_items=True).updated([(1, "GIFT"), (2, "y")])
    assert set(model.recommend(1)["item"]) == {"x", "y", "z"}


@pytest.mark.filterwarnings("ignore:.*has no row for 1 id")
def test_a_table_that_comes_with_new_ratings_keeps_the_old_one_s_kinds(club):
    films = samples.made_up_films().with_columns(code=pl.int_range(pl.len()) % 3)
    model = club.with_items(films, categorical=["code"]).updated([("zed", "Red Dust", 5)], item_features=films)
    assert [column.kind for column in model._table().columns] == ["text", "text"]


def test_forgetting_a_user_keeps_the_notes_that_only_count():
    rows = [(user, item, 1 + (user + item) % 5) for user in range(10) for item in range(7)]
    with pytest.warns(thali.DataWarning, match="merged 12 ratings"):
        model = thali.RatingModel(effort="quick").fit(rows + rows[:12])
    assert model.without([1]).info()["value"].str.contains("merged 12 ratings").any()


def test_an_item_table_s_titles_name_the_lists_unless_the_data_had_names():
    orders, table = [["a", "b"], ["b", "c"]], pl.DataFrame({"sku": list("abc"), "Title": ["Mug", "Pot", "Tea"]})
    model = thali.baskets.Modular().fit(orders).with_items(table)
    assert model.complete(["Mug"])["name"].to_list() == ["Pot", "Tea"]
    assert model.with_items(table.with_columns(Title="Big " + pl.col("Title"))).complete(["a"])["name"][0] == "Big Pot"
    named = thali.baskets.Modular().fit(thali.read_baskets(orders, names={"b": "Kanne"})).with_items(table)
    assert named.complete(["a"])["name"][0] == "Kanne"


def test_an_update_refreshes_the_count_and_the_last_date():
    model = thali.baskets.Modular().fit({"order": [1, 1], "item": ["a", "b"], "date": ["2026-01-05"] * 2})
    for day, last in ("2026-01-09", "2026-01-09"), ("2026-01-01", "2026-01-05"):
        batch = model._read([{"order": 2, "item": "a", "date": day}])
        facts = dict(model._with_record(model._record, holds="2 baskets", latest=batch).info().rows())
        assert (facts["read"], facts["last date"]) == ("2 baskets", last)
