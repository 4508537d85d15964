"""The model finds what was planted, and its probabilities are the planted ones."""

import datetime

import numpy as np
import polars as pl
import pytest

import thali


def firsts(lists):
    return lists.filter(pl.col("rank") == 1)


def test_it_learns_a_chain_and_its_probability(walks, walker):
    best, last = firsts(walker.recommend(walker.users_)), walks.filter(pl.col("position") == 7)["item"]
    assert (best["item"] == (last + 1) % 100).mean() > 0.95
    assert best["probability"].mean() == pytest.approx(0.7, abs=0.2)  # over seeds, 0.645 with a deviation of 0.03
    assert walker.recommend(walker.users_[:50], n=100)["probability"].sum() / 50 == pytest.approx(1, abs=0.3)


def test_order_matters_in_a_history_and_in_a_cart(walker):
    assert walker.recommend_for([10, 50])["item"][0] == 51
    assert walker.recommend_for([50, 10])["item"][0] == 11
    assert walker.recommend(0, cart=[30])["item"][0] == 31


def test_staples_lead_and_new_items_come_from_the_aisle(orders, store):
    counts = orders.group_by("user", "item").len().filter(pl.col("len") >= 5)
    regulars = counts["user"].unique().sort()
    assert len(firsts(store.recommend(regulars)).join(counts, on=["user", "item"])) > 0.9 * len(regulars)
    new = store.recommend(store.users_, repeats="never", n=1, candidates=[f"item {at}" for at in range(60)])
    number = lambda column: new[column].str.extract(r"(\d+)").cast(int)  # noqa: E731
    assert (number("item") // 15 == number("user") % 4).mean() > 0.9


def test_the_current_fad_trends_and_the_old_ones_do_not(store):
    trending = store.trending(n=5)["item"].to_list()
    assert trending[0] == "fad 7"
    assert not {f"fad {at}" for at in range(6)} & set(trending)


def test_a_shop_whose_customers_never_return_still_has_trends_and_partners(orders):
    with pytest.warns(thali.DataWarning, match="Hardly any user"):
        model = thali.EventModel().fit(orders.with_columns(user="basket"))
    assert model.trending()["item"][0] == "fad 7"
    assert model.recommend_for(["chips"], repeats="never")["item"][0] == "salsa"
    assert model.updated([(f"new {at}", "craze") for at in range(100)]).trending()["item"][0] == "craze"
    assert len(model.recommend("order 0", at="2026-12-01")) == 10


def test_a_cart_brings_its_partner():
    pairs = np.random.default_rng(0).integers(30, size=(600, 2))
    rows = [(at % 100, at, 2 * pair + half) for at, both in enumerate(pairs) for pair in set(both) for half in (0, 1)]
    model = thali.EventModel().fit(pl.DataFrame(rows, ["user", "time", "item"], orient="row"))
    found = [model.recommend(pair, cart=[2 * pair])["item"][0] for pair in range(30)]
    assert (np.array(found) == 2 * np.arange(30) + 1).mean() > 0.7


def test_an_audience_leaves_out_those_who_have_left(store):
    numbers = store.audience("item 3", n=20, repeats="never")["user"].str.extract(r"(\d+)").cast(int)
    assert (numbers[:5] % 4 == 0).all()
    assert (numbers % 16 < 4).sum() <= 2


def test_probabilities_add_up_to_the_later_hits(orders):
    results = thali.evaluate(thali.EventModel(), orders)
    value = {(model, metric): value for model, metric, value, _ in results.iter_rows()}
    assert value["EventModel", "expected/hits"] == pytest.approx(1, abs=0.2)
    assert value["EventModel", "ndcg@10"] > value["your usual", "ndcg@10"] > value["best sellers", "ndcg@10"]
    assert value["EventModel", "new_ndcg@10"] > value["best sellers", "new_ndcg@10"]


def test_it_learns_what_each_kind_says_about_the_goal():
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        for visit in range(4):
            viewed, carted, returned = rng.choice(80, 3, replace=False).tolist()
            day = 10 * visit + rng.random()
            rows += [(user, viewed, day, "view"), (user, carted, day, "cart"), (user, returned, day, "hide")]
            if visit < 3:
                rows.append((user, carted if rng.random() < 0.8 else viewed, day + 3, "buy"))
    log = pl.DataFrame(rows, ["user", "item", "time", "event"], orient="row")
    model = thali.EventModel(goal="buy", negative=()).fit(log)
    last = log.filter(pl.col("time") >= 30, pl.col("event") == "cart")
    # Over seeds this is 0.85 with a deviation of 0.065. With the other kinds made one, it is 0.35.
    assert (firsts(model.recommend(model.users_))["item"] == last["item"]).mean() > 0.55
    assert last["item"][0] in model.recommend(0, repeats="never")["item"]  # it was carted, but never bought


def test_weights_tell_favourites_from_accidents_in_a_log_with_no_order():
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        loved = user % 8
        rows += [(user, 20 * loved + at, 200.0) for at in rng.choice(20, 8, replace=False).tolist()]
        rows += [(user, at, 1.0) for at in rng.choice(160, 10, replace=False).tolist() if at // 20 != loved]
    model = thali.EventModel().fit(pl.DataFrame(rows, ["user", "item", "plays"], orient="row"))
    for heavy, light in ((0, 1), (1, 0)):
        items = [20 * group + at for group in (heavy, light) for at in range(5)]
        found = model.recommend_for(pl.DataFrame({"item": items, "plays": [200] * 5 + [1] * 5}), n=5)
        assert (found["item"] // 20 == heavy).all()


def test_guests_teach_about_items_and_get_no_list(orders):
    end = orders["time"].max()
    rows = [(None, item, end - datetime.timedelta(at), f"guest {at}") for at in range(40) for item in ("tea", "milk")]
    model = thali.EventModel().fit(pl.concat([orders.head(1000), pl.DataFrame(rows, orders.schema, orient="row")]))
    assert set(model.users_) == set(orders.head(1000)["user"])
    assert model.similar("tea")["item"][0] == model.recommend_for([], cart=["tea"])["item"][0] == "milk"


def test_a_bot_a_bulk_import_and_a_stray_date_leave_the_lists_alone(orders, store):
    end = orders["time"].max()
    rows = [("bot", f"rare {at % 2}", end - datetime.timedelta(seconds=at), f"click {at}") for at in range(5000)]
    rows += [("user 6", f"junk {at}", end, "import") for at in range(500)]
    rows += [("user 7", "chips", datetime.datetime(2062, 1, 1), "typo")]
    junk, clean = pl.DataFrame(rows, orders.schema, orient="row"), store.recommend(store.users_[:100])
    for change in (store.updated, lambda junk: thali.EventModel().fit(pl.concat([orders, junk]))):
        with pytest.warns(thali.DataWarning, match="1 event dated far beyond"):
            model = change(junk)
        lists = model.recommend(store.users_[:100])
        assert lists["probability"].sum() == pytest.approx(clean["probability"].sum(), rel=0.35)  # deviation 0.05
        assert model.trending()["item"][0] == "fad 7"


@pytest.mark.parametrize(
    "log",
    [
        {"user": [1], "item": ["x"]},
        {"user": [1, 2, 2], "item": ["x", "x", "y"], "time": [5, 5, 5]},
        {"user": [1, 1, 2, 2, 3], "item": list("xyxyx"), "time": [1, 2, 3, 4, 5]},
        {"user": [1, 1, 2, 2, 3], "item": list("xyxyx"), "position": [1, 2, 1, 2, 1]},
        {"user": [1, 1, 1, 2, 2], "item": list("xyxyx"), "basket": list("aabcd")},
    ],
)
@pytest.mark.filterwarnings("ignore:Hardly any user")
def test_a_tiny_log_gives_whole_lists(log):
    model = thali.EventModel().fit(log)
    model._check()
    lists = model.recommend(1)
    assert sorted(lists["item"]) == sorted(set(log["item"]))
    assert lists["probability"].is_between(0, 1).all()
