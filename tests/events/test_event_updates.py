"""`updated`: what counts at once, what counts once, how the clock moves, and that the old model stays as it was."""

import datetime
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import thali
from tests.events.conftest import START, chance, features_of, made_up_shop
from thali.data import samples

HOUR, DAY = datetime.timedelta(hours=1), datetime.timedelta(1)


@pytest.fixture(scope="module")
def later(orders):
    """The weeks after the log, with a new user, a new item and a guest."""
    rows = made_up_shop(160, 9, seed=1).with_columns(
        pl.col("time") + (orders["time"].max() - START), basket="x" + pl.col("basket")
    )
    rows = rows.with_columns(
        pl.col("user").replace({"user 6": "newcomer", "user 7": None}), pl.col("item").replace("chips", "craze")
    )
    return rows.sort("time", "basket", "item")


def times_had(model, user, item):
    return features_of(model, user)["history: count"][model._record.inventory.items.ids.index(item)]


def assert_same_state(one, other, users):
    assert (sorted(one.users_), sorted(one.items_)) == (sorted(other.users_), sorted(other.items_))
    ours, theirs = (np.argsort(model._record.inventory.items.ids) for model in (one, other))
    for user in users:
        for visit in ({}, {"cart": ["craze", "item 3"]}):
            expected = features_of(other, user, **visit)
            for name, values in features_of(one, user, **visit).items():
                assert values[ours] == pytest.approx(expected[name][theirs], rel=1e-3, abs=1e-4), name


@pytest.mark.parametrize("size", [1, 7])
def test_many_small_updates_leave_the_state_of_one_large(store, later, size):
    stepwise = store
    for part in later.iter_slices(size):
        stepwise = stepwise.updated(part)
    stepwise._check()
    assert_same_state(stepwise, store.updated(later), ["user 5", "newcomer", "user 100", None])
    assert_frame_equal(stepwise.together("craze"), store.updated(later).together("craze"))


def test_an_update_gives_the_histories_and_counts_of_a_fit_on_all(orders, store, later):
    updated, refit = store.updated(later), thali.EventModel().fit(pl.concat([orders, later]))
    frames = [model._events().to_frame().drop("basket") for model in (updated, refit)]
    assert_frame_equal(*frames, check_row_order=False)
    for name in ("history: count", "history: steps 1", "popularity: users", "popularity: goals 7"):
        found = [
            dict(zip(model._record.inventory.items, features_of(model, "user 5")[name], strict=True))
            for model in (updated, refit)
        ]
        assert [found[0][item] for item in refit.items_] == pytest.approx(
            [found[1][item] for item in refit.items_], rel=1e-4
        )


def test_old_models_stay_as_they_were_while_threads_update_and_branch(store, later):
    parts = list(later.iter_slices(20))
    first = store.updated(parts[0])
    before = first.recommend(["user 5", "user 9"])

    def work(start):
        model = first
        for part in parts[start:]:
            model = model.updated(part)
            assert_frame_equal(first.recommend(["user 5", "user 9"]), before)
        return model

    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(work, [1, 1, 2]))
    assert_same_state(models[0], models[1], ["user 5"])
    assert_same_state(models[2], first.updated(pl.concat(parts[2:])), ["user 5"])


def test_an_updated_model_is_saved_whole_and_goes_on(store, later, tmp_path):
    half = store.updated(later[:150])
    half.save(tmp_path / "m")
    for copy in (thali.load(tmp_path / "m"), pickle.loads(pickle.dumps(half))):
        assert_frame_equal(copy.recommend(half.users_[:9]), half.recommend(half.users_[:9]))
        assert_same_state(copy.updated(later), store.updated(later), ["user 5"])


def test_new_users_and_items_count_at_once(store):
    rows = [(f"user {user}", "craze") for user in range(4, 120)] + [("newcomer", "item 3"), ("newcomer", "item 4")]
    updated = store.updated(rows)
    assert updated.trending()["item"][0] == "craze"
    assert set(updated.recommend("newcomer", repeats="only")["item"]) == {"item 3", "item 4"}
    assert len(updated.similar("craze")) == 10
    assert dict(updated.info().rows())["read"] == "4,976 events by 161 users on 132 items"


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_new_pair_is_learned(orders, store, is_timed):
    model = store if is_timed else thali.EventModel().fit(orders.drop("time"))
    rows = [(f"user {at}", item, f"new {at}") for at in range(150) for item in ("gadget", "rare 9")]
    updated = model.updated(pl.DataFrame(rows, ["user", "item", "basket"], orient="row"))
    assert updated.recommend("user 155", cart=["gadget"], repeats="never")["item"][0] == "rare 9"
    assert updated.recommend_for([], cart=["gadget"])["item"][0] == updated.together("gadget")["partner"][0] == "rare 9"
    assert updated.similar("gadget")["item"][0] == "rare 9"


def test_what_newly_follows_an_item_is_learned(walker):
    rows = [(1000 + user, item, at) for user in range(60) for at, item in enumerate((10, 77))]
    updated = walker.updated(pl.DataFrame(rows, ["user", "item", "position"], orient="row"))
    assert 77 not in walker.recommend_for([10], n=1)["item"]
    assert 77 in updated.recommend_for([10], n=2)["item"]
    assert walker.updated([(0, 40)]).recommend(0)["item"][0] == 41


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ({"basket": "z1"}, 1),
        ({"time": "2026-07-07 10:31:02"}, 1),
        ({"event_id": "e-1"}, 1),
        ({"time": "2026-07-07"}, 2),
        ({}, 2),
    ],
)
def test_a_repeated_event_counts_once_where_something_shows_it_to_be_the_same(store, columns, times):
    row = [{"user": "user 5", "item": "rare 0"} | columns]
    assert (
        times_had(store.updated(row).updated(row), "user 5", "rare 0") == times_had(store, "user 5", "rare 0") + times
    )


def test_events_with_different_ids_both_count_and_the_fits_own_do_not_count_again(orders, store):
    rows = [
        [{"user": "user 5", "item": "rare 0", "basket": f"b{one}", "time": "2026-07-07 10:31", "event_id": f"e{one}"}]
        for one in (1, 2)
    ]
    assert (
        times_had(store.updated(rows[0]).updated(rows[1]), "user 5", "rare 0")
        == times_had(store, "user 5", "rare 0") + 2
    )
    for again in (orders, orders.drop("basket"), orders.drop("time")):
        assert len(store.updated(again)._events()) == len(orders)


@pytest.mark.parametrize(("more", "count"), [({"basket": ["a", "b"]}, 4), ({"position": [1, 2]}, 3), ({}, 2)])
def test_rows_at_a_users_last_time_join_that_step_unless_they_have_their_own(more, count):
    model = thali.EventModel().fit({"user": [1, 1, 2, 2], "item": list("xxzy"), "time": [1, 2, 1, 2]})
    later = model.updated({"user": [1, 1], "item": ["y", "z"], "time": [2, 2]} | more)
    assert features_of(later, 1)["history: user's steps"][0] == count


def test_a_return_undoes_its_purchase_and_a_partial_one_does_not(orders):
    model = thali.EventModel().fit(orders.head(900).with_columns(quantity=pl.Series(np.arange(900) % 2 + 2)))
    bought = model.updated([{"user": "user 5", "item": "chest", "quantity": 4, "basket": "a", "time": "2026-07-07"}])
    for amount, is_kept in ((-4, False), (-1, True)):
        with pytest.warns(thali.DataWarning):
            after = bought.updated(
                [{"user": "user 5", "item": "chest", "quantity": amount, "basket": "b", "time": "2026-07-08"}]
            )
        assert ("chest" in after.recommend("user 5", repeats="only", n=99)["item"]) == is_kept
        assert ("chest" in after._refitted().items_) == is_kept


@pytest.mark.filterwarnings("ignore:The data. left out")
@pytest.mark.parametrize(("amount", "count"), [(-4, 1), (-1, 2)])
def test_a_return_counts_once_as_a_window_of_days_slides_past_its_purchase(orders, amount, count):
    model = thali.EventModel().fit(orders.head(900).with_columns(quantity=pl.Series(np.arange(900) % 2 + 2)))
    rows = [
        {"user": "user 5", "item": "chest", "quantity": quantity, "basket": f"b{day}", "time": f"2026-07-0{day}"}
        for day, quantity in enumerate((1, 4, amount), 6)
    ]
    for window in (rows[:2], rows[1:], rows[2:]):
        model = pickle.loads(pickle.dumps(model.updated(window)))
    assert len(model._refitted()._events().to_frame().filter(item="chest")) == count


@pytest.mark.filterwarnings("ignore:The data. left out")
def test_each_of_two_purchases_with_no_basket_can_be_cancelled(store):
    model = store
    for time in ("2026-07-07 10:00", "2026-07-08 10:00"):
        bought = {"user": "user 5", "item": "chest", "time": time}
        model = model.updated([bought]).updated([bought | {"status": "cancelled"}])
    assert "chest" not in model.recommend("user 5", repeats="only", n=99)["item"]


def test_an_empty_day_and_a_day_of_guests_are_taken(orders, store):
    for empty in ([], orders.clear(), None):
        assert_frame_equal(store.updated(empty).recommend("user 5"), store.recommend("user 5"))
    guests = store.updated([{"user": None, "basket": f"g{at}", "item": "craze"} for at in range(150)])
    assert guests.users_ == store.users_
    assert guests.trending()["item"][0] == "craze"


def test_ids_keep_their_type(walker):
    updated = walker.updated([("visitor-9", 4), ("7", "5")])
    assert updated.users_ == (*walker.users_, "visitor-9")
    assert updated.recommend(7)["user", "item"].dtypes == [pl.Int64, pl.Int64]
    assert updated.recommend("visitor-9")["item"][0] == 5


@pytest.mark.parametrize("table", ["impressions", "item_features"])
def test_no_table_turns_numbered_items_to_text(walker, table):
    with pytest.raises(thali.InputError, match="whole numbers as ids, but the data has 'gift card'"):
        walker.updated(**{table: [{"item": "gift card", "user": 7}]})
    assert walker.updated(**{table: [{"item": "500", "user": 7}]}).recommend(7)["item"].dtype == pl.Int64


def test_an_update_does_not_bring_back_an_ignored_item():
    model = thali.EventModel().fit(thali.read_events({"user": [1, 1, 2], "item": list("xPy")}, ignore=["P"]))
    assert model.updated([(1, "P"), (3, "z")]).items_ == ("x", "y", "z")


@pytest.mark.parametrize("days", [10, 90, 30_000])
def test_a_row_from_the_future_moves_neither_the_clock_nor_the_trends(orders, store, days):
    end = orders["time"].max()
    with pytest.warns(thali.DataWarning, match="1 event dated far beyond"):
        late = store.updated([{"user": "user 5", "item": "rare 1", "time": end + days * DAY}])
    assert late._now == store._now
    before, after = (model.trending(n=999).sort("item")["probability"] for model in (store, late))
    assert (after - before).abs().max() < 0.04
    assert late.updated([{"user": "user 8", "item": "chips", "time": end + HOUR}])._now == pytest.approx(
        store._now + 3600
    )


@pytest.mark.filterwarnings("ignore:Counted 1 event dated")
def test_several_users_move_the_clock_over_a_quiet_gap_which_wipes_no_trend(orders, store):
    model, moved = store, []
    for user in (5, 5, 6, 7):
        model = model.updated(
            [
                {
                    "user": f"user {user}",
                    "item": f"rare {user}",
                    "time": orders["time"].max() + 200 * DAY + len(moved) * HOUR,
                }
            ]
        )
        moved.append(model._now > store._now)
    assert moved == [False, False, False, True]
    assert model.trending()["item"][0] == "fad 7"
    stamped = store._updated(
        [{"user": "user 5", "item": "chips", "time": orders["time"].max() + 200 * DAY}], stamped=True
    )
    assert stamped._now == pytest.approx(store._now + 200 * 86_400)


def test_unix_times_are_dates(orders):
    model = thali.EventModel().fit(orders.head(600).with_columns(pl.col("time").dt.epoch("ms")))
    assert dict(model.info().rows())["period"].endswith(" days")
    updated = model.updated(
        {
            "user": [f"user {at}" for at in range(19)],
            "item": ["jam"] * 19,
            "time": [int(model._now) + 60 * at for at in range(1, 20)],
        }
    )
    assert updated._now == pytest.approx(model._now + 19 * 60, abs=1)
    assert "jam" in updated.trending(n=3, at="2026-07-20")["item"]


def test_this_visits_clicks_count_for_a_known_user_as_if_the_model_had_them(store, walker):
    assert walker.recommend(0, history=[30, 60])["item"][0] == 61
    rows = [{"item": "item 40", "time": "2026-07-06 23:59:58"}]
    told = features_of(store.updated([{"user": "user 5", **rows[0]}]), "user 5")
    for name, values in features_of(store, "user 5", history=rows).items():
        assert not name.startswith(("history", "embeddings")) or values == pytest.approx(told[name], abs=1e-4), name
    assert chance(store, "user 5", "item 41", history=["item 40", "item 42", "item 43"]) > chance(
        store, "user 5", "item 41"
    )


@pytest.mark.parametrize("cooldown", ["30d", "30 days", "720h", 30 * DAY])
def test_a_cooldown_hides_what_was_had_lately(orders, store, cooldown):
    own = orders.filter(pl.col("user") == "user 5")
    recent = set(own.filter(pl.col("time") > orders["time"].max() - 30 * DAY)["item"])
    assert (
        set(store.recommend("user 5", cooldown=cooldown, n=999)["item"])
        == set(store.items_) - recent
        != set(store.items_)
    )


def test_merged_users_share_one_history(orders, store):
    merged = store.updated([("visitor", "rare 0"), ("visitor", "chest")])._merged("visitor", "user 5")
    assert "visitor" not in merged.users_
    expected = {"rare 0", "chest", *orders.filter(pl.col("user") == "user 5")["item"]}
    for model in (merged, merged._refitted()):
        assert set(model.recommend("user 5", repeats="only", n=99)["item"]) == expected
    assert "chest" not in merged.without("user 5").items_


def test_visitors_who_never_return_do_not_switch_a_fit_to_no_order(orders):
    visits = [(f"visitor {at}", f"item {at % 60}", START + at * HOUR / 2, f"v{at}") for at in range(5000)]
    model = thali.EventModel().fit(pl.concat([orders, pl.DataFrame(visits, orders.schema, orient="row")]))
    assert dict(model.info().rows())["order"] == "by time"


def test_the_last_date_follows_the_clock(orders, store):
    def last_date(days):
        row = {"user": "user 5", "item": "chips", "time": orders["time"].max() + datetime.timedelta(days)}
        return dict(store.updated([row]).info().rows())["last date"]

    assert last_date(1) == str(orders["time"].max().date() + datetime.timedelta(1))
    with pytest.warns(thali.DataWarning, match="far beyond"):
        assert last_date(90) == str(orders["time"].max().date())


def test_a_craze_reaches_those_who_have_not_had_it_though_the_fit_saw_none():
    log = samples.made_up_events(200)  # lemonade is in half of the last week's orders
    is_early = pl.col("time") < datetime.datetime(2026, 5, 25)
    before = thali.EventModel().fit(log.filter(is_early))
    others = log.filter(~(pl.col("item") == "lemonade").any().over("user"))["user"].unique()
    counts = [
        model.recommend(others, n=3, repeats="never")["item"].to_list().count("lemonade")
        for model in (before, before.updated(log.filter(~is_early)))
    ]
    assert counts[0] < 0.25 * len(others) < 0.6 * len(others) < counts[1]
