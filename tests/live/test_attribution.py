"""Logged lists, what is credited to them, and the dashboard's figures."""

import json
import time

import polars as pl
import pytest

import thali
from tests.live.conftest import bought, on_both
from thali.live.demo import Visitors, made_up_shop


def credited(live, label="recommend"):
    (row,) = (row for row in live.dashboard()["lists"] if row["list"] == label)
    return row["clicks"], row["orders"], row["value"]


@pytest.fixture
def later(monkeypatch):
    """Move the clock on by some seconds."""
    real, offset = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(offset))
    return offset.append


@on_both
def test_an_event_is_credited_to_the_list_that_it_quotes_or_follows(live):
    home = live.ask("recommend", "ann", n=4, placement="home")
    first, second, *_ = items = home.results["item"].to_list()
    live.ask("recommend", "ann", n=4)
    live.record(bought("ann", second, second, event="click", list=home.list) + bought("ann", first, event="click"))
    live.record(bought("ann", second, event="purchase", value=7.5))  # to the list on which she clicked it
    live.record(bought("bob", first, event="click") + bought("ann", "not listed", event="purchase", value=1))
    assert (credited(live, "home"), credited(live)) == ((1, 1, 7.5), (1, 0, 0))
    figures = json.loads(json.dumps(live.dashboard("1h"), allow_nan=False))
    assert [(row["shown"], row["clicks"], row["orders"]) for row in figures["slots"]] == [
        (2, 1, 0),
        (2, 1, 1),
        (2, 0, 0),
        (2, 0, 0),
    ]
    assert [(row["kind"], row["total"], sum(row["counts"])) for row in figures["events"]] == [
        ("click", 4, 4),
        ("purchase", 2, 2),
    ]
    assert (figures["totals"]["click_rate"], figures["coverage"]["shown"]) == (2 / 8, len(items))
    assert (figures["coverage"]["new_items"], figures["coverage"]["new_share"]) == (1, 0)


def test_only_what_comes_soon_after_a_list_is_credited_to_it(live, later):
    first, second, third = live.model.recommend("ann", n=3)["item"]
    live.record(bought("ann", first, event="click"))
    listed = live.ask("recommend", "ann", n=40)
    live.record(bought("ann", first, event="purchase", time="2020-01-01T10:00:00Z"))  # an old order, imported
    later(3600)
    live.record(bought("ann", first, event="click") + bought("ann", second, event="purchase"))
    assert credited(live) == (1, 1, 0)
    later(2 * 86_400)
    live.record(bought("ann", third, event="purchase") + bought("ann", first, event="purchase", list=listed.list))
    assert live.dashboard("7d")["totals"]["orders"] == 2


def test_a_click_that_reaches_the_store_before_its_list_is_still_credited_once(live, opened):
    other = opened()
    first, second = (listed := live.ask("recommend", "ann", n=2)).results["item"]
    other.record(bought("ann", first, event="click") + bought("visitor", second, event="purchase", list=listed.list))
    assert other.dashboard()["totals"]["clicks"] == 0
    live.ask("recommend", "bob")
    assert credited(live) == credited(other) == (2, 1, 0)


def test_an_order_after_a_login_is_credited_to_the_visitors_list(live):
    item = live.ask("trending", viewer="visitor", n=1).results["item"][0]
    live.merge_users("visitor", "ann")
    live.record(bought("ann", item, value=2))
    assert credited(live, "trending") == (1, 1, 2)


def test_batches_trials_and_what_is_no_list_are_not_logged(live):
    assert live.ask("recommend", ["ann", "bob"]).list is None
    assert live.ask("explain", "ann", "tea").list is None
    assert live.ask("recommend", "ann", log=False).list
    figures = live.dashboard()
    assert (figures["totals"]["lists"], figures["totals"]["click_rate"], figures["events"]) == (0, None, [])


def test_each_row_of_a_page_has_its_own_figures(live):
    rows = [{"title": "For you", "query": "recommend", "n": 3}, {"query": "trending", "n": 2}]
    page = live.ask("page", "ann", rows=rows)
    live.record(bought("ann", page.results["item"][4], event="click"))
    assert [(row["list"], row["shown"], row["clicks"]) for row in live.dashboard()["lists"]] == [
        ("page: For you", 3, 0),
        ("page: trending", 2, 1),
    ]
    assert [row["clicks"] for row in live.dashboard()["slots"]] == [0, 1, 0]


def test_rows_about_different_items_share_a_line(live):
    for user, item in ("ann", "tea"), ("bob", "jam"):
        live.ask("page", user, rows=[{"title": f"Goes with {item}, jammed", "query": "similar", "item": item}])
        live.ask("page", user)
    lines = {row["list"]: row["lists"] for row in live.dashboard()["lists"]}
    assert lines["page: Goes with …, jammed"] == lines["page: Because you had …"] == 2


def test_a_few_logged_lists_do_not_displace_the_impressions_of_the_fit(log, path, opened):
    shown = log.select("user", pl.col("item").reverse(), "time")
    thali.EventModel(n_jobs=1).fit(log, impressions=shown).save(path)
    live = opened()
    live.ask("recommend", "ann", n=2)
    live.refit()
    assert live.model._account.facts["impressions"].startswith(f"{len(shown) + 2:,}, ")


def test_a_logged_list_is_an_impression_unless_the_site_reports_its_own(live, monkeypatch):
    given, refitted = [], thali.EventModel._refitted

    def watched(model, *, impressions, **options):
        given.append(sorted(zip(impressions.users.decode(impressions.user), impressions.slot, strict=True)))
        return refitted(model, impressions=impressions, **options)

    monkeypatch.setattr(thali.EventModel, "_refitted", watched)
    live.ask("recommend", "ann", n=2)
    live.ask("trending", n=2)
    reported = live.ask("recommend", "bob", n=2)
    assert live.refit()["problem"] is None
    live.record(bought("bob", reported.results["item"][0], event="impression", list=reported.list, slot=1))
    live.ask("recommend", "cy", n=2)
    live.dashboard()
    assert live.refit()["problem"] is None
    assert given == [[("ann", 1), ("ann", 2), ("bob", 1), ("bob", 2)], [("ann", 1), ("ann", 2), ("bob", 1)]]


def test_an_unknown_item_that_was_ranked_does_not_join_the_catalogue(live):
    live.ask("rank", "ann", ["tea", "someone else's"])
    assert live.dashboard()["totals"]["shown"] == 2
    live._follower.follow()
    assert "someone else's" not in live.model.recommend("ann", n=99, explore=0.5)["item"]


def test_events_fall_into_the_buckets_of_their_own_times_and_rare_kinds_share_a_series(live):
    now = time.time()
    live.record([{"user": "zed", "item": "tea", "event": f"kind {n}", "time": now - 86_400 * n} for n in range(12)])
    week, month = live.dashboard("7d"), live.dashboard("30d")
    assert (week["totals"]["events"], month["totals"]["events"], month["step"]) == (8, 12, 86_400)
    assert month["events"][0]["counts"][-2:] == [0, 1]
    assert (len(month["events"]), month["events"][-1]["kind"], month["events"][-1]["total"]) == (8, "other", 5)


@pytest.mark.slow
def test_the_demos_visitors_fill_the_dashboard(tmp_path, store):
    with (
        thali.Live(made_up_shop(tmp_path), store=store, background=False) as live,
        thali.errors.collect_notes(quiet=True),
    ):
        visitors = Visitors(live)
        for _ in range(160):
            visitors.visit()
        figures = live.dashboard("1h")
    assert {row["kind"] for row in figures["events"]} == {"view", "click", "purchase"}
    rates = {row["list"]: row["click_rate"] for row in figures["lists"]}
    assert rates["home: For you"] > rates["home: Trending"] > 0
    assert figures["coverage"]["new_items"] == 1
