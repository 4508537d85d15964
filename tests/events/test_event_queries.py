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


def test_rules_act_before_the_shortlist():
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"user": rng.integers(100, size=3000), "item": (rng.random(3000) ** 2 * 1500).astype(int)})
    model = thali.EventModel().fit(log.unique())
    rare = list(model.items_[-15:])
    some, whole = model.recommend(0, candidates=rare, n=12), model.recommend(0, n=5000)
    assert len(whole) == len(model.items_)
    assert_frame_equal(some.drop("rank"), whole.filter(pl.col("item").is_in(rare)).head(12).drop("rank"))
    assert model.recommend(0, boost={rare[0]: 1e9})["item"][0] == rare[0]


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
    assert store.explain(stranger, "fad 7")["reason"][0].startswith("It is rising")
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


def test_updating_gives_the_history_of_the_whole_log(orders, store):
    baskets = orders["basket"].unique().sort().sample(60, seed=0).implode()
    is_late = pl.col("basket").is_in(baskets)
    updated = thali.EventModel().fit(orders.filter(~is_late)).updated(orders.filter(is_late))
    ours, theirs = updated._record.evidence, store._record.evidence
    assert (updated.users_, updated.items_) == (store.users_, store.items_)
    assert all(np.array_equal(one, other) for one, other in zip(ours.history, theirs.history, strict=True))


def test_new_users_and_items_count_at_once(store):
    before = store.recommend("user 5")
    rows = [(f"user {user}", "craze") for user in range(4, 120)] + [("newcomer", "item 3"), ("newcomer", "item 4")]
    updated = store.updated(rows)
    updated._check()
    assert "craze" in updated.trending(n=3)["item"]
    assert set(updated.recommend("newcomer", repeats="only")["item"]) == {"item 3", "item 4"}
    assert len(updated.similar("craze")) == 10
    assert_frame_equal(store.recommend("user 5"), before)


def test_an_update_does_not_bring_back_an_ignored_item():
    model = thali.EventModel().fit(thali.read_events({"user": [1, 1, 2], "item": list("xPy")}, ignore=["P"]))
    assert model.updated([(1, "P"), (3, "z")]).items_ == ("x", "y", "z")


def test_one_late_event_does_not_take_over_what_is_trending(orders, store):
    late = store.updated([{"user": "user 5", "item": "rare 1", "time": orders["time"].max() + datetime.timedelta(90)}])
    assert late.trending()["probability"][0] < 0.3


@pytest.mark.parametrize(("more", "count"), [({"basket": ["a", "b"]}, 4), ({"position": [1, 2]}, 4), ({}, 2)])
def test_new_baskets_on_a_users_last_day_stay_apart(more, count):
    model = thali.EventModel().fit({"user": [1, 1, 2, 2], "item": list("xxxy"), "time": [1, 2, 1, 2]})
    later = model.updated({"user": [1, 1], "item": ["x", "x"], "time": [2, 2]} | more)
    assert later._record.evidence.history.take(np.array([0])).opens.sum() == count


def test_updating_a_log_of_positions_adds_at_the_end(walker):
    assert walker.updated([(0, 40)]).recommend(0)["item"][0] == 41


def test_forgotten_users_are_nowhere_in_the_file(orders, store, tmp_path):
    store.save(tmp_path / "before")
    store.without(["user 137"]).save(tmp_path / "after")
    assert b"user 137" in (tmp_path / "before").read_bytes()
    assert b"user 137" not in (tmp_path / "after").read_bytes()
    left = thali.load(tmp_path / "after")
    assert len(left._record.evidence.history.item) == (orders["user"] != "user 137").sum()
    own = [model.recommend("user 138", repeats="only", n=99)["item"].sort() for model in (left, store)]
    assert own[0].equals(own[1])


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
    assert store.explain("user 4", "new 0")["reason"].str.starts_with("It is new, and like item").any()
    assert store.recommend_for(["new 0", "chips"], repeats="only")["item"].to_list() == ["chips"]
    assert "new 0" in store.updated([("user 4", "new 0")]).items_


def test_new_items_lists_the_unsold_and_changes_no_other_figure(orders, products):
    part = orders.head(500)
    plain = thali.EventModel().fit(part).recommend("user 4", n=1000)
    lists = thali.EventModel().fit(part, item_features=products, new_items=True).recommend("user 4", n=1000)
    assert set(lists["item"]) == set(products["item"])
    assert_frame_equal(lists.filter(pl.col("item").is_in(plain["item"].implode())).drop("rank"), plain.drop("rank"))


def test_a_model_that_has_forgotten_everyone_can_be_updated(orders, store):
    assert len(store.without(store.users_).updated(orders.head(20)).recommend("user 0")) == 10
