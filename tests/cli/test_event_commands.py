"""The commands on an event model, each beside the same call in Python."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import thali
from thali.data import samples

pytestmark = pytest.mark.filterwarnings("ignore::thali.DataWarning")


@pytest.fixture(scope="module")
def log():
    events, rng = samples.made_up_events(60), np.random.default_rng(0)
    return events.with_columns(
        action=rng.choice(["buy", "meh", "seen"], len(events), p=[0.8, 0.1, 0.1]),
        device=rng.choice(["phone", "desk"], len(events)),
        key=np.arange(len(events)),
    )


@pytest.fixture(scope="module")
def model(log):
    products = samples.made_up_products().with_columns(price=pl.when(pl.col("item") != "tea").then("price"))
    events = thali.read_events(log, event="action", context=["device"], id="key")
    return thali.EventModel(negative=["meh"], shown=["seen"]).fit(events, item_features=products)


def test_a_fit_takes_roles_context_users_and_impressions(run, log):
    log.write_csv("log.csv")
    log.select("user").unique().with_columns(tier=pl.col("user").str.len_chars() % 2 == 0).write_csv("users.csv")
    log.select("user", pl.col("item").reverse(), "time").write_csv("shown.csv")
    flags = "--event action --context device --id key --negative meh --shown none"
    outcome = run(f"fit events log.csv -o m.thali {flags} --user-features users.csv --impressions shown.csv")
    assert outcome.status == 0, outcome.err
    fitted = thali.load("m.thali")
    assert (list(fitted.negative), list(fitted.shown)) == (["meh"], [])
    assert f"kinds: {dict(fitted.info().rows())['kinds']}" in outcome.err
    assert run("trending m.thali --context device=phone --context tier=true").status == 0
    assert "weather" in run("trending m.thali --context weather=wet").err


def test_queries_give_exactly_what_python_does(run, write, model):
    model.save("m.thali")
    visit = write("item,action\npasta,buy\nsauce,meh\n", "visit.csv")
    rows = [{"title": "Again", "query": "recommend", "repeats": "only", "n": 2}, {"query": "similar", "item": "tea"}]
    write(json.dumps(rows), "rows.json")
    write("item\njam\nnovelty\ntea\n", "found.csv")
    phone, cheap = {"device": "phone"}, {"price": {"<": 3, "or_blank": True}}
    expected = {
        "recommend ann --context device=phone --cooldown 30d": model.recommend("ann", context=phone, cooldown="30d"),
        "recommend ann --history visit.csv": model.recommend("ann", history=visit),
        "recommend ann --history pasta,sauce": model.recommend("ann", history=["pasta", "sauce"]),
        "recommend ann --where price<3 --or-blank price -n 50": model.recommend("ann", where=cheap, n=50),
        "recommend-for tea --context device=phone": model.recommend_for(["tea"], context=phone),
        "recommend --context device=phone": model.recommend_for([], context=phone),
        "trending --context device=phone --at 2026-07-15": model.trending(context=phone, at="2026-07-15"),
        "rank ann jam novelty tea --history visit.csv": model.rank("ann", ["jam", "novelty", "tea"], history=visit),
        "rank - --items found.csv": model.rank(None, ["jam", "novelty", "tea"]),
        "page ann --at-most aisle=2": model.page("ann", at_most={"aisle": 2}),
        "page --history pasta": model.page(None, history=["pasta"]),
        "page ann --rows rows.json": model.page("ann", rows=rows),
        "together pasta": model.together("pasta"),
        "substitutes cola": model.substitutes("cola"),
        "explain ann tea --where aisle=breakfast": model.explain("ann", "tea", where={"aisle": "breakfast"}),
        "explain ann tea --history visit.csv": model.explain("ann", "tea", history=visit),
        "audience tea --exclude ann,bob": model.audience("tea", exclude=["ann", "bob"]),
    }
    for line, frame in expected.items():
        command, _, rest = line.partition(" ")
        outcome = run(f"{command} m.thali {rest}")
        assert outcome.out == frame.write_csv(), (line, outcome.err)
    assert run("page m.thali ann --rows", json.dumps(rows)).out == expected["page ann --rows rows.json"].write_csv()
    assert "explored" in run("trending m.thali --explore 0.3").frame
    assert "Cannot read vist.csv" in run("recommend m.thali ann --history vist.csv").err
    assert "--rows takes JSON" in run("page m.thali ann --rows [{").err


def test_update_takes_rows_and_impressions_with_no_events_and_an_empty_day(run, write, model):
    model.save("m.thali")
    rows = {
        "item_features": write("item,aisle,price\nnovelty,breakfast,99\n", "items.csv"),
        "user_features": write("user,tier\nann,gold\n", "users.csv"),
        "impressions": write("user,item,time\nann,tea,2026-06-29\n", "shown.csv"),
    }
    outcome = run("update m.thali --put-items items.csv --put-users users.csv --impressions shown.csv -o m.thali")
    assert outcome.status == 0, outcome.err
    model.updated(**rows).save("expected.thali")
    assert Path("m.thali").read_bytes() == Path("expected.thali").read_bytes()
    write("user,item,time\n", "today.csv")
    assert run("update m.thali today.csv -o m.thali").status == 0
    write("item,price\ntea,2\n", "items.csv")
    assert run("update m.thali --item-features items.csv -o m.thali").status == 0
    assert thali.load("m.thali")._table().to_frame().to_series().to_list() == ["tea"]


def test_an_experiment_is_started_shown_and_stopped(run, model):
    model.save("m.thali")
    line, variants = "experiment m.thali --store sqlite:///shop.db", '{"control": {}, "boosted": {"boost": "margin"}}'
    started = run(line, "margin", "--variants", variants, "--share", "control=0.75", "--share", "boosted=0.25")
    assert "control 75%, boosted 25%" in started.err
    assert run(line, "margin").frame["variant"].to_list() == ["control", "boosted"]
    assert run(line, "margin", "--stop").status == 0
    assert run(line).frame.select("name", "status").rows() == [("margin", "stopped")]
    assert run(line, "nope").status == 1


@pytest.mark.parametrize(("status", "code"), [("accepted", 0), ("declined", 3), ("failed", 1)])
def test_a_refits_outcome_is_its_status(run, model, monkeypatch, status, code):
    model.save("m.thali")
    state = {"generation": 2, "refit": {"status": status, "reason": "The reason."}}
    monkeypatch.setattr(thali.Live, "refit", lambda *_, **__: state)
    outcome = run("refit m.thali --store sqlite:///shop.db")
    assert (outcome.status, "The reason." in outcome.err) == (code, code > 0)


def test_a_live_model_forgets_only_through_its_store(run, model):
    model.save("m.thali")
    assert run("forget m.thali ann").status == 2
    assert "Forgot 2 users" in run("forget m.thali ann,bob --store sqlite:///shop.db").err
    assert not {"ann", "bob"} & set(thali.load("m.thali").users_)
    assert "Give --store" in run("forget m.thali cy -o m.thali").err
    assert run("forget m.thali cy -o copy.thali").status == 0


def test_a_command_refuses_a_store_and_a_model_that_do_not_belong_together(run, model):
    model.save("m.thali")
    model.save("other.thali")
    assert run("experiment m.thali --store sqlite:///shop.db").status == 0
    for line in ("forget m.thali ann --store sqlite:///typo.db", "refit other.thali --store sqlite:///shop.db"):
        assert "has not been served with this store" in run(line).err
    assert "ann" in thali.load("m.thali").users_
    assert run("forget m.thali ann --store sqlite:///shop.db").status == 0
