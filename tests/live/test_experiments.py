import datetime
import json

import pytest

import thali
from tests.live.conftest import bought, on_both
from thali.live import ConflictError, UnknownExperimentError
from thali.live.variants import layered

SHORT_AND_LONG = {"short": {"n": 1}, "long": {"n": 2}}


def variant(live, user, **options):
    return live.ask("trending", viewer=user, **options).variant


def user_in(live, name, prefix):
    return next(user for user in (f"{prefix}{n}" for n in range(99)) if variant(live, user, log=False) == name)


def rows(live, name="test"):
    return {row.pop("variant"): row for row in live.experiment(name)["results"]}


@on_both
def test_a_user_keeps_their_variant_across_workers_restarts_and_a_login(live, opened):
    other = opened()
    assert variant(other, "ann") is None
    live.start_experiment("test", SHORT_AND_LONG)
    visitor, account, regular = user_in(live, "long", "v"), user_in(live, "short", "a"), user_in(live, "short", "r")
    answer = other.ask("trending", viewer=visitor)
    assert (answer.variant, len(answer.results)) == ("long", 2)
    assert variant(live, regular) == "short"
    live.merge_users(visitor, account)  # before the other worker has logged its list
    phone = user_in(live, "long", "p")
    assert variant(live, phone) == "long"
    live.merge_users(phone, regular)  # who saw their own variant first
    for each in (other, opened()):
        assert [variant(each, user) for user in (visitor, account, phone, regular)] == [
            "long",
            "long",
            "short",
            "short",
        ]
        each.close()
    assert {name: (row["users"], row["lists"]) for name, row in rows(live).items()} == {"short": (1, 6), "long": (1, 5)}


@on_both
def test_results_count_what_each_user_did_after_their_first_list(live):
    live.start_experiment("test", SHORT_AND_LONG)
    buyer, browser, visitor = user_in(live, "long", "b"), user_in(live, "long", "c"), user_in(live, "short", "v")
    live.record(bought(buyer, "tea", value=100) + bought("never shown a list", "tea", value=100))
    for user in (buyer, buyer, browser, visitor):
        item = live.ask("trending", viewer=user).results["item"][0]
    live.record(bought(buyer, "soap", "rice", value=4) + bought(browser, item, event="click"))
    live.record(bought(buyer, "jam", value=100, time="2020-01-01T10:00:00Z") + bought("account", "soap", value=3))
    live.experiment("test")
    live.merge_users(visitor, "account")  # word of the login comes after the order
    nothing = dict.fromkeys(("lift", "low", "high"))
    wanted = {
        "short": {"users": 1, "lists": 1, "clicks": 0, "conversions": 1, "value_per_user": 3} | nothing,
        "long": {"users": 2, "lists": 3, "clicks": 1, "conversions": 1, "value_per_user": 4} | nothing,
    }
    assert rows(live) == wanted
    stopped = json.loads(json.dumps(live.stop_experiment("test"), allow_nan=False))
    assert (stopped["status"], stopped["metric"]) == ("stopped", "value_per_user")
    live.record(bought(browser, "tea", value=9))
    assert (variant(live, buyer), rows(live)) == (None, wanted)


def test_a_winner_is_named_in_a_sentence_and_pasts_narrow_the_interval(live):
    spends = {f"user {n}": 1 + n % 40 for n in range(240)}
    live.record([{"user": user, "item": "tea", "value": value} for user, value in spends.items()])
    live.start_experiment("test", SHORT_AND_LONG)
    gains = {user: 1.2 if variant(live, user) == "long" else 1 for user in spends}
    live.record([{"user": user, "item": "tea", "value": value * gains[user]} for user, value in spends.items()])
    found = live.experiment("test")
    assert found["summary"].startswith("long wins: its value per user is ")
    assert 0.1 < found["results"][1]["low"] < 0.2 < found["results"][1]["high"] < 0.3  # with no pasts, it is +-25%


def test_best_sellers_are_plain_and_obey_the_requests_rules(live, log):
    live.start_experiment("test", {"popular": {"model": "popular"}, "thali": {}})
    user = next(user for user in live.model.users_ if variant(live, user, log=False) == "popular")
    recent = log.filter(log["time"] >= log["time"].max() - datetime.timedelta(30))
    counts = dict(recent["item"].value_counts().iter_rows())
    answer = live.ask("recommend", user, n=5, exclude=["lemonade"]).results
    assert answer.schema == live.model.recommend(user).schema
    assert [counts[item] for item in answer["item"]] == sorted(
        (n for item, n in counts.items() if item != "lemonade"), reverse=True
    )[:5]
    layout = [
        {"title": "Tea", "query": "trending", "n": 3, "where": {"aisle": "tea time"}},
        {"query": "similar", "item": "rice", "n": 99},
    ]
    page = live.ask("page", user, rows=layout, where={"in_stock": True}).results
    assert page.schema == live.model.page(user).schema
    assert page["item"].is_unique().all()
    assert set(page["item"]) <= set(live.model.trending(where={"in_stock": True}, n=99)["item"]) - {"rice"}
    assert live.ask("rank", user, ["new", "lemonade"]).results["item"].to_list() == ["lemonade", "new"]
    with pytest.raises(thali.UnknownIdError):
        live.ask("recommend", user_in(live, "popular", "stranger"))


def test_a_challenger_answers_for_its_variant_and_follows_the_store(opened, model_file, tmp_path):
    thali.load(model_file).updated([("ann", "only the challenger's")]).save(tmp_path / "other.thali")
    live = opened(challengers={"other": tmp_path / "other.thali"}, background=True)
    opened().start_experiment("test", {"a": {}, "b": {"model": "other"}})
    for name in ("a", "b"):
        live.record(bought(user := user_in(live, name, "u"), "tea"))
        assert live.ask("recommend", user, repeats="only").results["item"].to_list() == ["tea"]
        assert ("only the challenger's" in live.ask("recommend", user, n=99).results["item"]) == (name == "b")


def test_an_option_that_only_a_pages_rows_take_reaches_them(live):
    live.start_experiment("test", {"a": {}, "b": {"cooldown": "400d"}})
    layout = [{"query": "recommend", "repeats": "only"}, {"query": "trending", "n": 1}]
    sizes = {
        (answer.variant, len(answer.results) > 1)
        for answer in (live.ask("page", user, rows=layout) for user in live.model.users_[:30])
    }
    assert sizes == {("a", True), ("b", False)}
    usual = (live.ask("page", user) for user in live.model.users_[:10])
    assert {(answer.variant, "Buy again" in answer.results["row"]) for answer in usual} <= sizes


def test_a_variant_cannot_undo_a_requests_rules():
    request = {
        "n": 5,
        "where": {"in_stock": True},
        "exclude": ["a"],
        "boost": "margin",
        "candidates": [1, 2],
        "at_most": {"aisle": 1},
    }
    options = {
        "n": 3,
        "where": {"in_stock": False, "x": 1},
        "exclude": "b",
        "boost": {"c": 2},
        "candidates": ["2", "3"],
        "at_most": {"aisle": 2},
    }
    assert layered(request, options) == {
        "n": 3,
        "where": {"in_stock": True, "x": 1},
        "exclude": ["a", "b"],
        "boost": ["margin", {"c": 2}],
        "candidates": [2],
        "at_most": {"aisle": 1},
    }


@pytest.mark.parametrize(
    ("name", "second", "shares", "message"),
    [
        ("a/b", {}, None, "A name is"),
        ("test", {"boost": "no such column"}, None, "no such column"),
        ("test", {"exclude_pairs": "some.csv"}, None, "may set"),
        ("test", {"model": "other.thali"}, None, "only 'popular'"),
        ("test", {"model": ["popular"]}, None, "only 'popular'"),
        ("test", {"n": float("nan")}, None, "JSON"),
        ("test", [], None, "may set"),
        ("test", {}, [1, 0], "share above 0"),
        ("test", {}, {"a": 1, "c": 1}, "share above 0"),
    ],
)
def test_a_bad_experiment_is_refused_at_its_start(live, name, second, shares, message):
    with pytest.raises(thali.InputError, match=message):
        live.start_experiment(name, {"a": {}, "b": second}, shares=shares)
    assert live.experiments() == []


def test_one_runs_at_a_time_by_its_shares_and_each_splits_afresh(live):
    def split():
        experiment = live._follower.current().directory.experiment
        return {n for n in range(4000) if experiment.drawn(str(n)).name == "long"}

    assert "too early" in live.start_experiment("first", SHORT_AND_LONG, shares={"short": 3, "long": 1})["summary"]
    first = split()
    with pytest.raises(ConflictError, match="Stop it first"):
        live.start_experiment("second", SHORT_AND_LONG)
    live.stop_experiment("first")
    with pytest.raises(ConflictError, match="Give another"):
        live.start_experiment("first", SHORT_AND_LONG)
    live.start_experiment("second", SHORT_AND_LONG)
    assert (len(first), len(first & split())) == pytest.approx((1000, 500), abs=140)  # five deviations
    assert [each["name"] for each in live.experiments()] == ["second", "first"]
    with pytest.raises(UnknownExperimentError, match="'first'"):
        live.experiment("third")


def test_best_sellers_leave_out_what_is_barred_for_their_user(live):
    live.start_experiment("test", {"a": {"model": "popular"}, "b": {"model": "popular"}})
    live.merge_users("visitor", "zed")
    live.record(bought("zed", "tea"))
    everything = set(live.ask("recommend", "zed", n=99).results["item"])
    for rule in ({"cooldown": "1d"}, {"repeats": "never"}, {"exclude_pairs": [("visitor", "tea"), ("ann", "jam")]}):
        assert everything - set(live.ask("recommend", "visitor", n=99, **rule).results["item"]) == {"tea"}
    page = live.ask("page", "zed", rows=[{"query": "recommend", "repeats": "never", "n": 99}])
    assert everything - set(page.results["item"]) == {"tea"}
    unseen = live.ask("recommend_for", ["jam"], viewer="zed", repeats="never", n=99)
    assert everything - set(unseen.results["item"]) == {"jam"}


def test_a_variants_repeats_reach_the_rows_that_set_none(live):
    live.start_experiment("test", {"a": {"repeats": "never"}, "b": {"repeats": "never"}})
    live.record(bought("zed", "tea"))
    assert "tea" not in live.ask("page", "zed", rows=[{"query": "recommend", "n": 99}]).results["item"]
    assert "tea" in live.ask("page", "zed", rows=[{"query": "recommend", "repeats": "only"}]).results["item"]


def test_a_variant_can_narrow_a_range_that_the_request_has_too():
    request, options = {"price": {"<": 20, ">": 1, "or_blank": True}}, {"price": {"<": 5, ">": 0}}
    joined = layered({"where": request}, {"where": options})
    assert joined == {"where": {"price": {"<": 5, ">": 1, "or_blank": False}}}
