"""Content, context, seasons and exploration, on planted structure."""

import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import thali
from tests.events.conftest import START, chance

AISLE = {f"item {at}" for at in range(15)}
WORDS = ["garden hose", "piano score", "trail boots", "green tea"]


def number(ids):
    return ids.str.extract(r"(\d+)").cast(int)


@pytest.fixture(scope="module")
def titled(products):
    """Each aisle's titles share two words."""
    aisle, rng = pl.col("kind").str.extract(r"aisle (\d)").cast(int), np.random.default_rng(0)
    title = pl.format(
        "{} model {}",
        aisle.replace_strict(dict(enumerate(WORDS)), default="odd thing"),
        pl.Series(rng.integers(900, size=len(products))),
    )
    return products.select("item", title=title)


@pytest.fixture(scope="module")
def reader(orders, titled):
    return thali.EventModel().fit(orders, item_features=titled, new_items=True)


def test_titles_place_a_new_item_and_name_the_lists(reader):
    lists = reader.recommend(reader.users_, candidates=["new 0", "new 1"], n=1).filter(number(pl.col("user")) % 4 < 2)
    assert (number(lists["item"]) == number(lists["user"]) % 4).mean() > 0.9
    reason = reader.explain("user 4", "new 0").row(0, named=True)
    assert reason["reason"] == f"Like {reason['name']}, which you bought"
    assert reason["item"] in AISLE
    facts = dict(reader.info().rows())
    assert facts["content used"] == "title (words)"
    assert sum(float(value[:-1]) for name, value in facts.items() if name.startswith("importance")) == pytest.approx(
        100, abs=4
    )


def test_a_product_that_is_put_later_is_placed_as_well(reader):
    updated = reader.updated(item_features=[{"item": "late", "title": "A long GARDEN hose"}])
    updated._check()
    assert chance(updated, "user 4", "late") > 3 * chance(updated, "user 5", "late")
    assert set(updated.similar("late", n=5)["item"]) <= AISLE | {"new 0"}
    moved = updated.updated(item_features=[{"item": "late", "title": "piano score"}])
    assert chance(moved, "user 5", "late") > 3 * chance(moved, "user 4", "late")


def test_one_sale_does_not_undo_an_items_content(reader):
    sold = reader.updated([("user 6", "new 0")])
    assert set(sold.similar("new 0", n=5)["item"]) <= AISLE
    assert chance(sold, "user 4", "new 0") > 2 * chance(sold, "user 5", "new 0")
    many = reader.updated([(f"user {4 * at + 2}", "new 0") for at in range(40)])
    assert set(many.similar("new 0", n=5)["item"]) & {f"item {at}" for at in range(30, 45)}


def test_vectors_place_a_new_item(orders, products):
    kinds = products["kind"].rank("dense").to_numpy()
    vectors = np.eye(12)[kinds] + np.random.default_rng(0).normal(0, 0.1, (len(kinds), 12))
    model = thali.EventModel().fit(orders, item_features=products.select("item", look=pl.Series(vectors)))
    for user, first in (("user 4", "new 0"), ("user 5", "new 1")):
        assert model.rank(user, ["new 1", "new 0"])["item"][0] == first


def test_a_table_given_after_the_fit_places_new_items_too(orders, products):
    model = thali.EventModel().fit(orders)
    later = model.with_items(products)
    assert_frame_equal(later.recommend("user 4"), model.recommend("user 4"))
    for user, first in (("user 4", "new 0"), ("user 5", "new 1")):
        assert later.recommend(user, candidates=["new 0", "new 1"])["item"][0] == first
    assert "new 0" not in later.with_items(products.head(-2)).recommend("user 4", explore=1.0, n=999)["item"]


def test_useless_columns_and_ids_in_disguise_change_nothing(orders):
    rng, log = np.random.default_rng(0), orders.head(2500)

    def junk(frame):
        return frame.with_columns(
            colour=rng.integers(5, size=len(frame)).astype(str), code=pl.format("x{}", frame.to_series())
        )

    items, users = (junk(log.select(side).unique().sort(side)) for side in ("item", "user"))
    noisy = thali.EventModel().fit(
        thali.read_events(junk(log), context=["colour", "code"]), item_features=items, user_features=users
    )
    assert_frame_equal(noisy.recommend(noisy.users_[:20]), thali.EventModel().fit(log).recommend(noisy.users_[:20]))


@pytest.fixture(scope="module")
def abroad(orders):
    """Tribe 1 orders from Germany, and tribe 2 is old."""
    tribe = number(pl.col("user")) % 4
    log = orders.with_columns(country=pl.when(tribe == 1).then(pl.lit("Germany")).otherwise(pl.lit("UK")))
    users = orders.select("user").unique().sort("user").with_columns(age=pl.when(tribe == 2).then(70).otherwise(30))
    return thali.EventModel().fit(thali.read_events(log, context=["country"]), user_features=users)


def aisle_of(lists):
    items = lists.filter(pl.col("item").str.starts_with("item"))["item"]
    return (number(items) // 15).value_counts().sort("count").row(-1)


def test_a_stranger_gets_what_their_group_takes(abroad):
    for context, aisle in (({"country": "Germany"}, 1), ({"Country": "germany"}, 1), ({"age": 75}, 2)):
        found, count = aisle_of(abroad.trending(context=context))
        assert (found, count >= 5) == (aisle, True)
        assert_frame_equal(abroad.recommend_for([], context=context), abroad.trending(context=context))
    assert_frame_equal(abroad.trending(context={"country": "Mars"}), abroad.trending())
    with pytest.raises(thali.InputError, match="no context column 'planet'"):
        abroad.trending(context={"planet": "Mars"})
    best = abroad.trending(context={"country": "Germany"}, exclude=["fad 7"])["item"][0]
    assert (
        "Popular in Germany" in abroad.explain(None, best, context={"country": "Germany"}, unknown="fallback")["reason"]
    )


def test_a_user_can_be_added_by_a_row_of_the_table_alone(abroad):
    updated = abroad.updated(user_features=[{"user": "gran", "age": 80}])
    assert aisle_of(updated.recommend("gran"))[0] == 2
    assert set(updated.audience("item 3", where={"age": {">": 50}}, n=99)["user"]) == {
        "gran",
        *(f"user {at}" for at in range(2, 160, 4)),
    }


def test_a_groups_counts_follow_later_events(abroad):
    rows = [
        {"user": f"new {at}", "item": item, "country": country}
        for at in range(40)
        for item, country in [("wurst", "Germany") if at % 2 else ("pie", "UK")]
    ]
    updated = abroad.updated(rows)
    assert updated.rank(None, ["pie", "wurst"], context={"country": "Germany"})["item"][0] == "wurst"
    assert updated.rank(None, ["wurst", "pie"], context={"country": "UK"})["item"][0] == "pie"


def calendar_log(days, item_of):
    rng = np.random.default_rng(0)
    times = [START + datetime.timedelta(day) for day in np.sort(rng.uniform(0, days, 4000))]
    items = [item_of(time) if rng.random() < 0.4 else f"plain {rng.integers(30)}" for time in times]
    return pl.DataFrame({"user": rng.integers(1500, size=4000), "item": items, "time": times})


def test_the_hour_counts_where_a_list_is_for_a_time():
    model = thali.EventModel().fit(calendar_log(120, lambda time: "coffee" if time.hour < 12 else "wine"))
    for at, first in (("2026-05-01 08:00", "coffee"), ("2026-05-01 20:00", "wine")):
        assert model.trending(at=at)["item"][0] == first
        assert (model.recommend(model.users_[:60], at=at, n=1)["item"] == first).mean() > 0.7


@pytest.mark.parametrize("days", [360, 725])
def test_a_list_for_next_summer_is_not_this_winters(days):
    model = thali.EventModel().fit(
        calendar_log(days, lambda time: "parasol" if 4 <= time.month <= 9 else "sledge").vstack(
            calendar_log(days, lambda _: "parasol").tail(40)
        )
    )
    summer = f"{2027 + days // 400}-06-15"
    assert (model.trending()["item"][0], model.trending(at=summer)["item"][0]) == ("sledge", "parasol")
    lists = model.recommend(model.users_[:60], at=summer, candidates=["parasol", "sledge"], n=1)
    assert (lists["item"] == "parasol").mean() > 0.7


def test_exploration_gives_its_share_to_new_items_and_to_the_people_whom_they_suit(store):
    kinds = pl.DataFrame({"item": [f"fresh {at}" for at in range(40)], "kind": [f"aisle {at % 4}" for at in range(40)]})
    model = store.updated(item_features=kinds)
    lists, plain = model.recommend(model.users_, explore=0.15), model.recommend(model.users_)
    assert lists["explored"].mean() == pytest.approx(0.15, abs=0.02)
    assert "explored" not in plain
    assert lists.group_by("user").agg(pl.col("item").n_unique())["item"].unique().to_list() == [10]
    assert not len(lists.filter(~pl.col("explored")).join(plain, on=["user", "item"], how="anti"))
    fresh = lists.filter(pl.col("item").str.starts_with("fresh"))
    assert fresh["explored"].all()
    assert fresh["item"].n_unique() > 30
    assert (number(fresh["item"]) % 4 == number(fresh["user"]) % 4).mean() > 0.8
    assert_frame_equal(model.recommend("user 5", explore=0.15), lists.filter(user="user 5"))


def test_exploration_obeys_the_rules_and_stops_once_an_item_is_judged(store):
    lists = store.recommend(
        store.users_[:30], explore=0.5, n=4, at_most={"kind": 1}, exclude=["new 0"], where={"kind": {"!=": "rare"}}
    )
    kinds = lists.join(store._table().to_frame("item"), on="item")
    assert kinds.select("user", "kind").n_unique() == len(lists) == 120
    assert lists["explored"].any()
    assert not {"new 0", "rare"} & {*kinds["item"], *kinds["kind"]}
    shown = [{"user": f"user {at % 160}", "item": "new 1", "clicked": False} for at in range(2000)]
    explored = [
        set(model.recommend(store.users_, explore=0.1).filter("explored")["item"])
        for model in (store, store.updated(impressions=shown))
    ]
    assert "new 1" in explored[0] - explored[1]
