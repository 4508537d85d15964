import ast
import dataclasses
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import typer

import thali
from thali.cli import asking, flags, passwords
from thali.data import samples
from thali.evaluation import verdicts
from thali.tasks import TASKS, model_class


@pytest.mark.slow
def test_demo_finds_what_was_planted(run):
    outcome = run("demo")
    assert outcome.status == 0
    assert "diet cola" in outcome.out.partition("What replaces cola?")[2].partition("What goes")[0]


def test_fit_says_how_it_read_the_file_and_stores_names(run, write):
    write("Bon;Ware\n" + "".join(f"{at};p{at % 2}\n{at};q{at % 2}\n" for at in range(60)), "orders.csv")
    write("p0,Pasta\nq0,Sauce\np1,Tea\nq1,Milk\n", "names.csv")
    refused = run("fit baskets orders.csv -o m.thali")
    assert refused.status == 1
    assert "--layout order-lines" in refused.err
    fitted = run("fit baskets orders.csv -o m.thali --basket bon --item 2 --names names.csv --model flid --epochs 3")
    assert (fitted.status, fitted.out) == (0, "")
    assert all(fact in fitted.err for fact in ("order-lines", "basket = Bon", "60 baskets of 4 items"))
    assert ("epochs", "3") in run("info m.thali").frame.rows()
    assert run("complete m.thali pasta --candidates Sauce").frame["name"].to_list() == ["Sauce"]


def test_ratings_and_links_with_side_tables(run):
    samples.made_up_ratings(60).filter(pl.col("item") != "Red Dust").write_csv("ratings.csv")
    samples.made_up_films().write_csv("films.csv")
    assert run("fit ratings ratings.csv -o m.thali --effort quick --item-features films.csv").status == 0
    assert "Red Dust" in run("recommend m.thali ann -n 30").frame["item"]
    Path("new.csv").write_text("user,item,rating\nzed,Red Dust,5\n")
    assert run("update m.thali new.csv -o m.thali").status == 0
    assert len(run("recommend m.thali zed").frame) == 10
    samples.made_up_friendships(60).write_csv("edges.csv")
    assert "graph: directed" in run("fit links edges.csv -o m.thali --directed").err
    assert {"LinkModel", "Adamic-Adar"} < set(run("evaluate links edges.csv").frame["model"])


def test_commands_give_exactly_what_python_does(run, shop, club, friends):
    Path("skip.txt").write_text("sauce\npesto\n")
    expected = {
        "complete shop.thali pasta tea -n 4 --diversity 0.5": shop.complete(["pasta", "tea"], n=4, diversity=0.5),
        "complete shop.thali pasta --exclude skip.txt": shop.complete(["pasta"], exclude=["sauce", "pesto"]),
        "complete shop.thali pasta --candidates tea,jam": shop.complete(["pasta"], candidates=["tea", "jam"]),
        "substitutes shop.thali cola": shop.substitutes("cola"),
        "complements shop.thali cola": shop.complements("cola"),
        "similar shop.thali cola": shop.similar("cola"),
        "explain shop.thali pasta tea sauce": shop.explain(["pasta", "tea"], "sauce"),
        "marginals shop.thali --given tea": shop.marginals(given=["tea"]),
        "best-set shop.thali --size 3": pl.DataFrame({"item": shop.best_set(size=3)}),
        "recommend club.thali ann bob": club.recommend(["ann", "bob"]),
        "suggest friends.thali --all -n 2": friends.suggest(friends.nodes_, n=2),
        "explain friends.thali ann gus": friends.explain("ann", "gus"),
        "features friends.thali": friends.features(),
    }
    for line, frame in expected.items():
        assert run(line).out == frame.write_csv(), line
    tastes = {"Red Dust": 5, "Plus One": 1}
    assert run("recommend club.thali --rated", "Red Dust=5", "Plus One=1").out == club.recommend_for(tastes).write_csv()
    drawn = run("sample shop.thali -n 3 --size 2 --seed 1").frame
    assert drawn["item"].to_list() == [item for items in shop.sample(3, size=2, random_state=1) for item in items]


@pytest.mark.filterwarnings("ignore:1 unknown user")
def test_files_of_pairs_and_baskets(run, shop, club, monkeypatch):
    Path("pairs.csv").write_text("item,user\nRed Dust,bob\nRed Dust,nobody\n")
    outcome = run("predict club.thali pairs.csv")
    assert outcome.frame["rating"].to_list() == club.predict(["bob", "nobody"], "Red Dust").tolist()
    assert "1 unknown user" in outcome.err
    assert run("predict-proba club.thali pairs.csv").frame[:, 2:].sum_horizontal().to_list() == pytest.approx([1, 1])
    Path("carts.csv").write_text("pasta,tea\ntea\ncola\n")
    monkeypatch.setattr(asking, "_ROWS_IN_BATCH", 4)
    carts = [["pasta", "tea"], ["tea"], ["cola"]]
    assert run("complete shop.thali --baskets carts.csv -n 2").out == shop.complete_many(carts, n=2).write_csv()
    assert run("log-prob shop.thali carts.csv").frame["log_prob"].to_list() == shop.log_prob(carts).tolist()


@pytest.mark.parametrize(
    ("suffix", "read"), [("csv", pl.read_csv), ("jsonl", pl.read_ndjson), ("parquet", pl.read_parquet)]
)
def test_all_users_are_streamed_to_a_file(run, club, monkeypatch, suffix, read):
    monkeypatch.setattr(asking, "_ROWS_IN_BATCH", 1500)
    assert run(f"recommend club.thali --all -o out.{suffix}").out == ""
    assert read(f"out.{suffix}").equals(club.recommend(club.users_))


def test_ids_stay_text(run, monkeypatch):
    odd = ["=1+1", "[red]x", "-5", "@a", "a\x1b[2Jb"]
    thali.baskets.Modular().fit([["tea", item] for item in odd]).save("odd.thali")
    assert set(run("complete odd.thali tea").frame["item"]) == set(odd)
    assert "escaped 2 text cells" in run("complete odd.thali tea -o out.csv").err
    assert set(pl.read_csv("out.csv")["item"]) == {"'=1+1", "[red]x", "-5", "'@a", "a\x1b[2Jb"}
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    table = run("complete odd.thali tea").out
    assert "[red]x" in table
    assert r"a\x1b[2Jb" in table


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("complete shop.thali psata", "Close matches: 'pasta'"),
        ("complete absent.thali tea", "Cannot read absent.thali"),
        ("complete empty.csv tea", "not a thali model"),
        ("recommend shop.thali ann", "thali complete"),
        ("recommend club.thali", "exactly one"),
        ("recommend club.thali --rated Alien", "ITEM=RATING"),
        ("complete shop.thali tea --diversity 3", "diversity must be"),
        ("complete shop.thali tea -o out.docx", ".parquet"),
        ("fit baskets empty.csv -o shop.thali", "empty.csv holds no data"),
        ("fit baskets empty.csv -o empty.csv", "also an input"),
        ("predict club.thali empty.csv -o empty.csv", "also an input"),
        ("fit baskets empty.csv -o no/such/m.thali", "does not exist"),
        ("fit baskets empty.csv -o m.thali --model nope", "BasketModel, FLID"),
        ("fit baskets empty.csv -o m.thali --epochs 3", "--epochs is not a setting"),
    ],
)
def test_bad_input_gets_one_message(run, line, message):
    Path("empty.csv").touch()
    outcome = run(line)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://shop:kumquat@127.0.0.1/shop",
        "postgresql+psycopg://shop:a@b/c kumquat'#" + "x" * 80 + "@127.0.0.1/shop",
        "postgresql://127.0.0.1/shop?user=shop&password=kumquat",
        "https://shop:kumquat@shop.example/orders.csv",
    ],
    ids=["plain", "unescaped", "parameter", "web"],
)
def test_a_password_is_never_printed_wherever_its_url_is_put(run, url):
    for line in [
        *("", "fit", "info", "info shop.thali", "fit baskets a.csv -o", "fit baskets a.csv -o m.thali --model"),
        *("complete shop.thali tea -o", "complete shop.thali tea -n", "similar shop.thali", "serve shop.thali --port"),
        *("complete shop.thali tea --where", "update shop.thali -o m.thali --item-features"),
    ]:
        outcome = run(line, url)
        assert outcome.status != 0 and "kumquat" not in outcome.err + outcome.out, line
    assert "kumquat" not in run("complete shop.thali", f"--diversity={url}").err
    assert passwords.unmasked(passwords.masked(url)) == url


def test_an_id_that_is_a_web_address_is_left_as_typed():
    for text in (
        "https://shop.example:8080/@tea",
        "ann@example.com",
        "C:/data/a:b@c.csv",
        "sqlite:///a@b.db",
        "password=yes",
    ):
        assert passwords.masked(text) == text


@pytest.mark.parametrize("task", TASKS)
def test_every_setting_has_a_flag(task):
    settings = {field.name for name in TASKS[task].models for field in dataclasses.fields(model_class(name))}
    assert settings == {*flags.SETTINGS, *TASKS[task].settings}


def test_files_that_queries_read_take_the_readers_flags(run, write, shop, club):
    write("Film#Wer\nRed Dust#ann\nPlus One#bob\n", "pairs.txt")
    found = run("predict club.thali pairs.txt --sep # --user wer --item 1").frame
    assert found["rating"].to_list() == club.predict(["ann", "bob"], ["Red Dust", "Plus One"]).tolist()
    assert "--source does not apply to a model of ratings" in run("predict club.thali pairs.txt --source 1").err
    assert "the file of --test, and none" in run("report club.thali -o page.html --sep ;").err
    write("Ware;Bon\npasta;7\ntea;8\n", "carts.csv")
    found = run("complete shop.thali --baskets carts.csv --basket bon --item ware -n 1").frame
    assert found["item"].to_list() == shop.complete_many([["pasta"], ["tea"]], n=1)["item"].to_list()
    assert run("log-prob shop.thali carts.csv --basket bon --item ware").frame["basket"].to_list() == [7, 8]


def test_the_output_cannot_destroy_a_list_of_ids(run, write):
    seen = write("tea\n", "seen.csv")
    assert "also an input" in run("complete shop.thali pasta --exclude seen.csv -o seen.csv").err
    assert seen.read_text() == "tea\n"


def test_update_takes_side_tables(run, write):
    write("user,item,rating\nnewcomer,Red Dust,5\n", "new.csv")
    samples.made_up_films().vstack(pl.DataFrame({"item": ["Sequel"], "genre": ["space"]})).write_csv("films.csv")
    assert run("update club.thali new.csv --item-features films.csv -o new.thali").status == 0
    assert "Sequel" in thali.load("new.thali").items_


@pytest.mark.parametrize("name", ["shop", "club", "friends"])
def test_update_puts_rows_or_replaces_the_whole_table(run, write, name):
    first, second, third = thali.load(f"{name}.thali")._listed_ids.ids[:3]
    whole = "--node-features" if name == "friends" else "--item-features"

    def prices(flag, rows):
        write("id,price\n" + "".join(f"{item},{price}\n" for item, price in rows.items()), "rows.csv")
        outcome = run(f"update {name}.thali {flag} rows.csv -o {name}.thali")
        assert outcome.status == 0, outcome.err
        table = thali.load(f"{name}.thali")._table().to_frame()
        return dict(zip(table.to_series(), table["price"], strict=True))

    assert prices(whole, {first: 1.5, second: 2.5}) == {first: 1.5, second: 2.5}
    assert prices("--put-items", {second: 7.5, third: 3.5}) == {first: 1.5, second: 7.5, third: 3.5}
    assert prices(whole, {first: 1.5, third: 4.5}) == {first: 1.5, third: 4.5}
    assert "--impressions does not apply" in run(f"update {name}.thali --impressions rows.csv -o m.thali").err
    assert "Give any of" in run(f"update {name}.thali -o m.thali").err


@pytest.mark.parametrize("output", ["out.xml", "nowhere/out.csv"])
def test_a_bad_output_is_refused_before_any_work(run, output):
    assert output in run(f"evaluate baskets missing.csv -o {output}").err


def test_rules_are_flags_and_update_brings_in_todays_table(run, write, shop, club):
    products = samples.made_up_products().with_columns(pl.col("aisle").replace("curry", "rice, spice"))
    products = products.with_columns(price=pl.when(pl.col("item") != "pesto").then("price"))
    products.write_csv("products.csv")
    assert "with_items" in run("complete shop.thali pasta --where price<3").err
    assert run("update shop.thali --item-features products.csv -o shop.thali").status == 0
    model = shop.with_items(products)
    for typed, rules in [
        (["--where", "aisle=breakfast,cleaning"], {"where": {"aisle": ["breakfast", "cleaning"]}}),
        (["--where", "aisle=rice, spice"], {"where": {"aisle": "rice, spice"}}),
        (["--where", "price < 5", "--where", "price>=2"], {"where": {"price": {"<": 5, ">=": 2}}}),
        (["--where", "in_stock=false", "--where", "type!=tea"], {"where": {"in_stock": False, "type": {"!=": "tea"}}}),
        (["--at-most", "aisle=2", "--boost", "margin"], {"at_most": {"aisle": 2}, "boost": "margin"}),
        (["--boost", "pesto=900", "--boost", "sauce=0"], {"boost": {"pesto": 900, "sauce": 0}}),
        (
            ["--boost", "margin", "--boost", "pesto=9", "--boost", "price", "--boost-strength", "2"],
            {"boost": ["margin", "price", {"pesto": 9}], "boost_strength": 2},
        ),
        (["--where", "price>50", "--or-blank", "Price"], {"where": {"price": {">": 50, "or_blank": True}}}),
    ]:
        expected = model.complete(["pasta"], **rules)
        assert len(expected) and not expected.equals(model.complete(["pasta"]))
        assert run("complete shop.thali pasta", *typed).out == expected.write_csv(), typed
    assert "--where names 'colour'" in run("complete shop.thali pasta --where colour=red").err
    assert "which no --where does" in run("complete shop.thali pasta --or-blank price").err
    assert "--where takes a rule" in run("complete shop.thali pasta --where cheap").err
    first, second = club.recommend("bob", n=2)["item"]
    write(f"user,item\nbob,{first}\n", "sent.csv")
    assert run("recommend club.thali bob ann -n 1 --exclude-pairs sent.csv").frame["item"][0] == second
    assert "--repeats does not apply to a model of ratings" in run("recommend club.thali bob --repeats never").err


@pytest.mark.slow
def test_evaluate_and_report_judge_list_options_and_money(run, shop):
    samples.made_up_orders(400).write_csv("orders.csv")
    samples.made_up_orders(200, seed=1).write_csv("later.csv")
    samples.made_up_products().write_csv("products.csv")
    money = "--value margin --boost margin --where price<6"
    outcome = run(f"evaluate baskets orders.csv --model modular --item-features products.csv {money}")
    expected = thali.evaluate(
        thali.baskets.Modular(),
        "orders.csv",
        fit_options={"item_features": "products.csv"},
        **{"value": "margin", "boost": "margin", "where": {"price": {"<": 6}}},
    )
    found, wanted = (each.filter(~pl.col("metric").str.contains("seconds")) for each in (outcome.frame, expected))
    assert found.rows() == wanted.rows()
    assert f"Modular: {verdicts(expected)['Modular']}" in outcome.err
    shop.with_items("products.csv").save("shop.thali")
    assert run(f"report shop.thali --test later.csv -o page.html {money}").status == 0
    assert "causal" in Path("page.html").read_text(encoding="utf-8")


def test_wildcards_in_ids_stay_as_typed_on_windows(run, monkeypatch):
    thali.baskets.Modular().fit([["tea", "*.thali"], ["tea", "jam"]]).save("odd.thali")
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    assert run("complete odd.thali *.thali").frame["item"].to_list() == ["tea", "jam"]


@pytest.mark.slow
def test_events_from_a_log_to_lists_updates_and_forgetting(run, write):
    log = samples.made_up_events(60).with_columns(user=pl.col("user") + "@example.com")
    log.write_csv("log.csv")
    assert run("fit events log.csv -o log.thali --ignore sponge").status == 0
    model, ann, bob = thali.load("log.thali"), "ann@example.com", "bob@example.com"
    assert "sponge" not in model.items_
    write("item,time\ntea,2026-06-01\nmilk,2026-06-20\n", "history.csv")
    expected = {
        f"recommend log.thali {ann} --repeats never --cart tea,jam": model.recommend(
            ann, repeats="never", cart=["tea", "jam"]
        ),
        "recommend log.thali --all --at 2026-07-15 -n 2": model.recommend(model.users_, at="2026-07-15", n=2),
        "recommend-for log.thali tea milk --repeats only": model.recommend_for(["tea", "milk"], repeats="only"),
        "recommend-for log.thali --history history.csv": model.recommend_for(Path("history.csv")),
        "trending log.thali --diversity 0.5": model.trending(diversity=0.5),
        "audience log.thali tea -n 3 --repeats never": model.audience("tea", n=3, repeats="never"),
        f"explain log.thali {ann} tea": model.explain(ann, "tea"),
    }
    for line, frame in expected.items():
        assert run(line).out == frame.write_csv(), line
    assert "does not apply to a model of events" in run("recommend log.thali --rated tea=5").err
    vectors = run("item-vectors log.thali").frame["vector"].str.json_decode(pl.List(pl.Float32))
    assert vectors.to_list() == model.item_vectors()["vector"].to_list()

    write("user,item\nzed,tea\n", "new.csv")
    assert run("update log.thali new.csv -o log.thali").status == 0
    assert run("recommend log.thali zed --repeats only").frame["item"].to_list() == ["tea"]
    write(f"{ann}\n{bob}\n", "leavers.txt")
    assert run("forget log.thali nobody -o log.thali").status == 1
    assert run("forget log.thali leavers.txt zed -o log.thali").status == 0
    assert set(model.users_) - set(thali.load("log.thali").users_) == {ann, bob}
    assert not any(f'"{user}"'.encode() in Path("log.thali").read_bytes() for user in (ann, bob, "zed"))

    model.recommend(model.users_).write_csv("ours.csv")
    results = run("evaluate events log.csv --cutoff 2026-06-01 --horizon 28d --lists ours.csv").frame
    assert set(results["model"]) == {"EventModel", "ours", "best sellers", "trending", "your usual"}


def test_no_message_spells_an_argument_by_hand():
    """`errors.option` must name it, or the command would show Python's spelling in place of a flag."""
    by_hand = re.compile(rf"(?<![\w=-])({'|'.join(flags.FLAGS)})=")
    for path in Path(thali.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings]
        assert path.name == "demo.py" or not [
            text for text in texts if isinstance(text, str) and by_hand.search(text)
        ], path
