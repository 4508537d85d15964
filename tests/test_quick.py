"""A user's way through the command and each default model. It is kept short, as CI repeats it in other environments."""

import io
import re
import subprocess
import sys

import httpx
import polars as pl
import pytest

import thali
from thali.data import samples

pytestmark = pytest.mark.slow
COMMAND = [sys.executable, "-m", "thali"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("quick")


@pytest.fixture(scope="module")
def run(folder):
    """Run the command in a process of its own, and return the table that it prints."""

    def run(line):
        outcome = subprocess.run([*COMMAND, *line.split()], cwd=folder, capture_output=True, encoding="utf-8")
        assert outcome.returncode == 0, outcome.stderr
        assert not re.search(r"\w+Warning:", outcome.stderr), outcome.stderr  # a library's, such as a deprecation
        return pl.read_csv(io.StringIO(outcome.stdout)) if outcome.stdout else None

    return run


@pytest.fixture(scope="module")
def shop_file(folder, run):
    samples.made_up_orders(1500).write_csv(folder / "orders.csv")
    run("fit baskets orders.csv -o shop.thali")
    return folder / "shop.thali"


def test_baskets(run, shop_file):
    assert "sauce" in run("complete shop.thali pasta -n 3")["item"]
    assert "diet cola" in thali.load(shop_file).substitutes("cola")["item"]


def test_ratings(run, folder):
    samples.made_up_ratings().write_excel(folder / "ratings.xlsx")
    run("fit ratings ratings.xlsx -o films.thali")
    model = thali.load(folder / "films.thali")
    assert run("recommend films.thali ann -n 3")["item"].equals(model.recommend("ann", n=3)["item"])
    liked = dict.fromkeys(samples.FILMS["space"][:3], 5)
    assert model.recommend_for(liked, n=1)["item"].item() in samples.FILMS["space"]


def test_links(run, folder):
    edges = samples.made_up_friendships().sample(fraction=1, shuffle=True, seed=0)
    edges[100:].write_parquet(folder / "edges.parquet")
    run("fit links edges.parquet -o friends.thali --no-directed")
    suggested = set(run("suggest friends.thali --all -n 30").select("source", "target").rows())
    assert len(suggested & set(edges[:100].rows())) > 50  # it finds 87, and chance would find 18


def test_events(run, folder):
    log = samples.made_up_events()
    is_last = pl.col("time") == pl.col("time").max().over("user")
    log.filter(~is_last).write_csv(folder / "log.csv")
    run("fit events log.csv -o next.thali")
    lists = run("recommend next.thali --all -n 5")
    hits = lists.join(log.filter(is_last), on=["user", "item"], how="semi")
    assert len(hits) / len(lists) > 0.2  # it is 0.27 with a standard error of 0.01; the best sellers get 0.14


def test_evaluation_and_the_report(run, folder, shop_file):
    mrr = dict(run("evaluate baskets orders.csv").filter(metric="mrr").select("model", "value").rows())
    assert mrr["BasketModel"] > 1.5 * mrr["popularity"]
    run("report shop.thali -o shop.html")
    assert "diet cola" in (folder / "shop.html").read_text(encoding="utf-8")


def test_the_server(shop_file):
    with subprocess.Popen([*COMMAND, "serve", shop_file, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://127[\d.]+:\d+", line)))
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                results = client.post("/complete", json={"basket": ["pasta"], "n": 3}).json()["results"]
                assert "sauce" in [row["item"] for row in results]
                assert client.post("/complete", json={"basket": ["pasta"], "n": "many"}).status_code == 422
                assert "/complete" in client.get("/openapi.json").json()["paths"]
        finally:
            server.terminate()


def test_the_command_explains_itself(folder):
    for line, status, words in [("fit baskets --help", 0, "--checkpoint"), ("fit baskets", 2, "Missing")]:
        outcome = subprocess.run([*COMMAND, *line.split()], cwd=folder, capture_output=True, encoding="utf-8")
        assert outcome.returncode == status
        assert words in outcome.stdout + outcome.stderr
