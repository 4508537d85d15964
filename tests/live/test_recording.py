import datetime
import subprocess
import sys
import threading
import time

import polars as pl
import pytest

import thali
from tests.live.conftest import bought, items_of, on_both
from thali.live import BadRowError, RateError, limits


@on_both
def test_another_worker_and_a_restart_know_what_was_recorded(live, opened):
    other = opened()
    assert "zed" not in other.model.users_
    assert live.record(bought("zed", "tea", "a new thing")) == (2, 0, 0)
    for each in (live, other, opened()):
        assert items_of(each.model, "zed") == ["a new thing", "tea"]


@on_both
@pytest.mark.parametrize(
    ("fields", "counts_again"),
    [
        ({"id": "e1"}, False),
        ({"basket": 77}, False),
        ({"time": "2026-05-01T10:00:00Z"}, False),
        ({"time": "2026-05-01"}, True),
        ({}, True),
    ],
)
def test_a_retry_counts_once_if_anything_shows_it_to_be_one(live, opened, fields, counts_again):
    events = bought("zed", "tea", **fields)
    live.record(events)
    assert opened().record(events) == ((1, 0, 0) if counts_again else (0, 1, 0))
    assert len(items_of(live.model, "zed")) == 1 + counts_again


def test_events_that_the_model_was_fitted_to_count_once(live, log):
    old = log.sample(200, shuffle=True, seed=0).rename({"order": "basket"})
    new = old.head(3).with_columns(basket=pl.col("basket") + 9000, time=pl.col("time") - pl.duration(seconds=1))
    assert live.record(pl.concat([old.head(100), new, old.tail(100)])) == (3, 200, 0)
    assert live.record(old.drop("basket")) == (0, 200, 0)
    assert live.record(old.head(1).with_columns(user=pl.lit("zed"))).accepted == 1
    assert len(live.model._events()) == len(log) + 4


@pytest.mark.parametrize("clock", ["numbered days", "none"])
def test_a_model_with_no_dates_takes_events_lists_and_refits(log, path, opened, clock):
    days = log.with_columns(time=pl.col("time").rank("dense")).rename({"order": "basket"})
    days = days.drop("time") if clock == "none" else days
    thali.EventModel(n_jobs=1).fit(days).save(path)
    live = opened()
    assert live.record(days.head(5)) == (0, 5, 0)
    for item in ("tea", "jam"):
        live.record(bought("zed", item))
        live.ask("recommend", "zed")
    assert live.refit()["refit"]["status"] == "accepted"
    assert items_of(live.model, "zed") == ["jam", "tea"]


def test_a_senders_fast_clock_does_not_make_stamped_events_old(live):
    live.record(bought("zed", "tea"))
    event = bought("yan", "tea", time=live.model._now + 9 * 3600)
    assert [live.record(event).accepted for _ in range(2)] == [1, 0]
    assert live.model._now <= time.time()


def test_repeats_within_a_batch_count_unless_they_share_an_id(live):
    order = bought("zed", "tea", "tea", "jam", basket=5) + bought("yan", "tea", "tea", "jam", id="one order")
    assert live.record(order) == (5, 1, 0)
    assert live.record(order) == (0, 6, 0)


def test_batches_that_share_a_commit_get_their_own_receipts(live):
    first, second = bought("zed", "tea", id=1), [*bought("zed", "tea", id=1), {"user": "zed"}, *bought("yan", "jam")]
    assert live.record_all([live.checked(first), live.checked(second)]) == [(1, 0, 0), (1, 1, 1)]


@on_both
def test_writers_and_readers_at_once_lose_and_double_nothing(opened):
    workers, unseen = [opened() for _ in range(3)], []

    def send(number):
        for count in range(12):
            user = f"user {number}.{count}"
            workers[number].record(bought(user, "tea", id=user) + bought("shared", "jam", id=count))
            unseen.extend({user} - set(workers[number - 1].model.users_))

    threads = [threading.Thread(target=send, args=(number,)) for number in range(3)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert unseen == []
    for worker in workers:
        frame = worker.model._events().to_frame()
        assert frame["user"].str.starts_with("user ").sum() == 36
        assert (frame["user"] == "shared").sum() == 12


def test_the_live_model_answers_as_updated_does(live, log, model_file):
    start = log["time"].max()
    new = log.tail(60).with_columns(
        time=start + pl.duration(minutes=1 + pl.col("order") % 50), basket=pl.col("order") + 9000
    )
    new = new.drop("order")
    live.record(new)
    users = new["user"].unique().sort().to_list()
    found, wanted = live.model.recommend(users), thali.load(model_file).updated(new).recommend(users)
    assert found["item"].to_list() == wanted["item"].to_list()
    assert found["probability"].to_list() == pytest.approx(wanted["probability"].to_list(), rel=1e-3)


def test_a_file_is_read_as_the_fit_read_its_log(live, write):
    export = write("Customer,Order,Date,Product,Notes\nzed,1,2026-12-01 10:00,tea,\nzed,1,2026-12-01 10:00,jam,gift\n")
    assert live.record(export) == (2, 0, 0)
    assert live.record(export) == (0, 2, 0)
    assert items_of(live.model, "zed") == ["jam", "tea"]


def test_trackers_events_are_taken_as_they_are_sent(live):
    tea, jam = {"product_id": "tea", "price": 2, "quantity": 3}, {"product_id": "jam"}
    order = {"order_id": "o1", "products": [tea, jam, jam]}
    segment = [
        {"type": "page", "anonymousId": "v1", "messageId": "m0"},
        {
            "type": "track",
            "event": "Product Viewed",
            "anonymousId": "v1",
            "messageId": "m1",
            "properties": {"product_id": "rice"},
        },
        {
            "type": "track",
            "event": "Order Completed",
            "anonymousId": "v1",
            "userId": "zed",
            "messageId": "m2",
            "properties": order,
        },
    ]
    assert live.record({"batch": segment}) == (4, 0, 1)
    assert live.record({"batch": segment}) == (0, 4, 1)
    assert items_of(live.model, "zed") == ["jam", "jam", "rice", "tea"]
    ga4 = {"client_id": "12.34", "events": [{"name": "view_item", "params": {"items": [{"item_id": "tea"}]}}]}
    assert live.record(ga4) == (1, 0, 0)
    assert items_of(live.model, "12.34") == ["tea"]


@pytest.mark.parametrize(
    ("event", "field"),
    [
        ({"item": "tea"}, "user"),
        ({"user": "a", "item": ["tea"]}, "item"),
        ({"user": True, "item": "tea"}, "user"),
        ({"user": "a\0", "item": "tea"}, "user"),
        ({"user": "\ud800", "item": "tea"}, "user"),
        ({"user": "a" * 501, "item": "tea"}, "user"),
        ({"user": "a", "item": "tea", "time": "soon"}, "time"),
        ({"user": "a", "item": "tea", "weight": 0}, "weight"),
        ({"user": "a", "item": "tea", "value": float("inf")}, "value"),
        ({"user": "a", "item": "tea", "slot": 1.5}, "slot"),
        ({"user": "a", "item": "tea", "context": {"device": {}}}, "context"),
        ({"user": "a", "product": "tea"}, "product"),
    ],
)
def test_one_bad_event_refuses_its_batch_with_its_place(live, event, field):
    with pytest.raises(BadRowError) as caught:
        live.record([*bought("zed", "tea"), event])
    assert caught.value.place == (1, field)
    assert live.state()["position"] == 0


def test_odd_but_sound_events_reach_the_model(live):
    before, soon = len(live.model._events()), datetime.datetime.now(datetime.UTC) + datetime.timedelta(3000)
    odd = [
        {"basket": "a guest's", "item": "tea"},
        {"user": 7, "item": 8, "weight": 2.5, "context": {"unheard of": True}},
        {"user": "zed", "item": "tea", "event": "wishlist", "time": soon},
        {"user": "zed", "item": "jam", "time": 1_000_000_000},
    ]
    for events in ([odd[0]], odd):
        live.record(events)
        live.model.recommend("ann")
    assert len(live.model._events()) == before + 4


def test_numbers_stay_numbers_and_text_among_them_is_refused_before_it_is_stored(log, path, opened):
    thali.EventModel(n_jobs=1).fit(log.with_columns(pl.col("user", "item").rank("dense"))).save(path)
    live = opened()
    with pytest.raises(BadRowError, match="whole numbers") as caught:
        live.record(bought(1, 500, "A7"))
    assert caught.value.place == (1, "item")
    for write in (live.record, live.put_items):
        for item in ("A7", "007", "9" * 30):
            with pytest.raises(BadRowError, match="whole numbers"):
                write([{"user": 1, "item": item}])
    live.record(bought("visitor", "500", 2) + bought("3.0", 500))
    live.merge_users("visitor", 900)
    assert items_of(live.model, "900") == [2, 500]
    assert live.ask("recommend", 3, repeats="only", n=99).results.filter(item=500)["user"].to_list() == [3]
    live.forget(3)
    assert 3 not in live.model.users_


@on_both
def test_a_put_changes_only_its_fields_at_once_and_everywhere(live, opened):
    other, rule = opened(), {"where": {"in_stock": True, "aisle": "tea time"}, "n": 50}
    before = set(other.model.trending(**rule)["item"])
    rows = [{"item": "tea", "in_stock": False}, {"item": "mint tea", "aisle": "tea time", "in_stock": True}]
    assert live.put_items(rows) == {"rows": 2, "new": 1}
    for each in (other, opened()):
        assert set(each.model.trending(**rule)["item"]) == before - {"tea"} | {"mint tea"}
        assert "tea" in each.model.trending(where={"aisle": "tea time"}, n=50)["item"]


def test_a_put_may_be_a_file_and_a_bad_one_stores_nothing(live, write):
    with pytest.raises(BadRowError, match='Row 1 needs the field "item"'):
        live.put_items([{"item": "tea", "price": 1}, {"sku": "jam"}])
    with pytest.raises(thali.InputError, match="price"):
        live.put_items([{"item": "tea", "price": "dear"}])
    assert live.state()["position"] == 0
    live.put_items(write("sku,price\ntea,99\n"))
    assert live.model.trending(where={"price": {">": 90}})["item"].to_list() == ["tea"]


def test_one_sender_cannot_make_an_item_trend_or_invent_one(live):
    before = live.model.trending(n=100)["item"].to_list()
    for start in range(0, 150, 50):
        flood = [{"user": f"fake {n}", "item": (before[-1], "spam")[n % 2]} for n in range(start, start + 50)]
        assert live.record(flood, sender="a browser").accepted == 50
    assert sum(str(user).startswith("fake") for user in live.model.users_) == limits.SENDER_USERS
    assert "spam" not in live.model.items_
    assert len(live.ask("recommend", "fake 1", n=3).results) == 3  # though its only event is on no known item
    live.record(bought("zed", before[-1]), sender="another browser")
    assert items_of(live.model, "zed") == [before[-1]]


@on_both
def test_what_is_past_a_senders_bounds_still_counts_for_its_own_user(live, opened):
    other = opened()
    for number in range(limits.SENDER_USERS + 1):
        live.record(bought(last := f"colleague {number}", "tea", "spam"), sender="an office")
    assert last not in other.model.users_
    for each in (other, opened()):
        assert each.ask("recommend", last, repeats="only").results["item"].to_list() == ["tea"]
        assert len(each.ask("recommend", last, history=["jam"], n=1).results) == 1
        assert "Because you had tea" in each.ask("page", last).results["row"]
    live.merge_users(last, "zed")
    assert other.ask("recommend", "zed", repeats="only").results["item"].to_list() == ["tea"]
    live.forget("zed")
    with pytest.raises(thali.UnknownIdError):
        other.ask("recommend", "zed")


def test_a_sender_is_limited_in_rate_and_in_what_it_can_say(live):
    event = {"type": "track", "event": "Order Completed", "userId": "zed", "anonymousId": "ann", "messageId": "o1"}
    event |= {"timestamp": "2001-01-01T00:00:01Z", "properties": {"products": [{"product_id": "tea", "price": 1e6}]}}
    (row,) = (batch := live.checked(event, sender="a browser")).rows
    assert (row["time"], row["value"], batch.logins) == (None, None, [])
    live.record_all([batch])
    assert live.record(event | {"anonymousId": "v1"}).accepted == 1  # its id cannot block the shop's own event
    with pytest.raises(thali.InputError, match="up to 200"):
        live.record(bought("zed", *["tea"] * 201), sender="a browser")
    live.record(bought("zed", *["tea"] * 190), sender="a browser")
    with pytest.raises(RateError) as caught:
        live.record(bought("zed", *["tea"] * 200), sender="a browser")
    assert 0 < caught.value.retry_after <= 10


@pytest.mark.slow
def test_the_package_and_its_models_load_without_sqlalchemy():
    subprocess.run(
        [sys.executable, "-c", "import sys, thali; thali.EventModel; assert 'sqlalchemy' not in sys.modules"],
        check=True,
    )


def test_a_trackers_odd_extras_cost_no_event(live):
    banner = {"event": "Promotion Viewed", "properties": {"position": "home_banner_top"}}
    products = [{"product_id": "tea", "quantity": "0", "position": -1}, {"product_id": "jam", "quantity": "one"}]
    order = {"event": "Order Completed", "properties": {"order_id": "o1", "products": products}}
    batch = [{"type": "track", "userId": "zed", **event} for event in (banner, order)]
    assert live.record({"batch": batch}) == (2, 0, 1)
    assert items_of(live.model, "zed") == ["jam", "tea"]


@on_both
def test_an_order_counts_once_under_any_of_a_persons_ids(live):
    live.record(bought("phone", "tea", basket="first") + bought("zed", "jam", basket="second"))
    for visitor in ("phone", "laptop"):
        live.merge_users(visitor, "zed")
    assert live.record(bought("zed", "tea", basket="first") + bought("laptop", "jam", basket="second")) == (0, 2, 0)
    assert live.record(bought("zed", "tea", basket="third") + bought("ann", "tea", basket="first")) == (2, 0, 0)


def test_the_store_spells_ids_as_the_model_does(log, path, opened):
    thali.EventModel(n_jobs=1).fit(thali.read_events(log, merge_case=True)).save(path)
    live = opened()
    assert live.record(bought("ANN", "TEA", basket="b")).accepted == 1
    assert live.record(bought("ann", "tea", basket="b")).duplicates == 1
    assert live.put_items([{"item": "Tea", "price": 1}])["new"] == 0
    live.put_users([{"user": "BOB", "tier": "gold"}, {"user": "ann", "tier": "gold"}])
    live.forget("bob")
    assert opened().model._table("users").ids.ids == ("ann",)
    with pytest.raises(BadRowError, match="nobody"):
        live.put_users([{"user": "undefined", "tier": "gold"}])
