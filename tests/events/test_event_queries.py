import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import thali


def test_repeats_split_a_list_without_changing_its_figures(orders, store):
    had = set(orders.filter(pl.col("user") == "user 5")["item"])
    mix, never, only = (store.recommend("user 5", n=1000, repeats=way) for way in ("mix", "never", "only"))
    assert set(only["item"]) == had
    assert set(never["item"]) == set(store.items_) - had
    assert dict(mix["item", "probability"].rows()) == dict(pl.concat([never, only])["item", "probability"].rows())


def test_rules_act_before_retrieval():
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"user": rng.integers(100, size=3000), "item": (rng.random(3000) ** 2 * 1500).astype(int)})
    model = thali.EventModel().fit(log.unique())
    rare = list(model.items_[-15:])
    some, whole = model.recommend(0, candidates=rare, n=12), model.recommend(0, n=5000)
    assert len(whole) == len(model.items_)
    assert_frame_equal(some.drop("rank"), whole.filter(pl.col("item").is_in(rare)).head(12).drop("rank"))


def test_a_list_for_an_earlier_time_ignores_later_events(orders, store):
    at = datetime.datetime(2026, 3, 1)
    earlier = orders.filter(pl.col("user") == "user 5", pl.col("time") <= at)
    assert set(store.recommend("user 5", at=at, repeats="only", n=100)["item"]) == set(earlier["item"])
    assert_frame_equal(store.recommend("user 5", at="2026-03-01"), store.recommend("user 5", at=at.date()))


@pytest.mark.parametrize(
    ("ask", "argument"),
    [
        (lambda store, walker: store.recommend("user 1", at="soon"), "at"),
        (lambda store, walker: store.recommend("user 1", at=17), "at"),
        (lambda store, walker: walker.recommend(1, at="2026-01-01"), "at"),
        (lambda store, walker: store.recommend("user 1", repeats="no"), "repeats"),
        (lambda store, walker: store.recommend(["user 1", "user 2"], cart=["chips"]), "cart"),
        (lambda store, walker: store.recommend_for({"user": [1, 2], "item": ["chips", "salsa"]}), "history"),
        (lambda store, walker: thali.EventModel(goal="buy").fit([(1, 2)]), "goal"),
        (lambda store, walker: thali.EventModel(goal="by").fit({"user": [1], "item": [2], "event": ["buy"]}), "goal"),
        (lambda store, walker: thali.EventModel().fit([(1, 2)], new_items=True), "new_items"),
    ],
)
def test_a_bad_argument_is_named(store, walker, ask, argument):
    with pytest.raises(thali.InputError) as error:
        ask(store, walker)
    assert error.value.argument == argument


def test_a_newcomer_with_a_users_events_gets_nearly_their_list(orders, store):
    theirs = store.recommend_for(orders.filter(pl.col("user") == "user 5").drop("user"), n=3)
    ours = store.recommend("user 5", candidates=theirs["item"])
    assert np.allclose(theirs.sort("item")["probability"], ours.sort("item")["probability"], atol=0.1)


def test_reasons_name_the_habit_the_trend_and_what_came_before(store, walks, walker):
    staple = store.recommend("user 5", repeats="only")["item"][0]
    assert "times, about every" in dict(store.explain("user 5", staple, n=2)["item", "reason"].rows())[staple]
    stranger = store.audience("fad 7", repeats="never")["user"][0]
    assert store.explain(stranger, "fad 7")["reason"].head(3).str.starts_with("It is rising").any()
    last = walks["item"][7]
    assert walker.explain(0, (last + 1) % 100).row(0)[:2] == (f"It often follows {last}", last)


def test_an_item_with_two_sales_does_not_lead_similar(store):
    assert set(store.similar("item 3", n=5)["item"]) <= {f"item {at}" for at in range(15)}
    assert set(store.similar("fluke", n=3)["item"]) & {f"item {at}" for at in range(15)}


def test_item_vectors_rank_as_similar_does(store):
    vectors = store.item_vectors()["vector"].to_numpy()
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-4)
    nearest = np.array(store.items_)[np.argsort(-vectors @ vectors.T)[:, 1:11]]
    shared = [len({*row} & {*store.similar(item)["item"]}) for item, row in zip(store.items_, nearest, strict=True)]
    assert np.mean(shared) > 5  # by chance, under 1


def test_an_unsold_item_borrows_from_its_kind(store):
    aisle = {f"item {at}" for at in range(15)}
    assert "new 0" not in {
        *store.items_,
        *store.recommend("user 4", n=1000)["item"],
        *store.similar("item 3", n=999)["item"],
    }
    assert store.recommend("user 4", candidates=["new 0", "new 1"])["item"].to_list() == ["new 0", "new 1"]
    assert store.recommend("user 5", candidates=["new 0", "new 1"])["item"].to_list() == ["new 1", "new 0"]
    assert set(store.similar("new 0", n=5)["item"]) <= aisle
    assert (store.audience("new 0")["user"].str.extract(r"(\d+)").cast(int) % 4 == 0).all()
    assert len(set(store.recommend_for([], cart=["new 0"])["item"]) & aisle) >= 4
    assert store.explain("user 4", "new 0")["reason"].str.starts_with("Like item").any()
    assert store.recommend_for(["new 0", "chips"], repeats="only")["item"].to_list() == ["chips"]
    assert "new 0" in store.updated([("user 4", "new 0")]).items_


def test_new_items_lists_the_unsold_and_changes_no_other_figure(orders, products):
    plain, lists = (
        thali.EventModel().fit(orders.head(500), item_features=products, new_items=new).recommend("user 4", n=1000)
        for new in (False, True)
    )
    assert set(lists["item"]) == set(products["item"]) > set(plain["item"])
    assert_frame_equal(lists.filter(pl.col("item").is_in(plain["item"].implode())).drop("rank"), plain.drop("rank"))
