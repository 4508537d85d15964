"""A real server with a store: workers, kills, and the commands beside it."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import thali
from tests.conftest import PASSWORD
from tests.serve.servers import Server, eventually
from thali.data import samples

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="It sends POSIX signals")]


def purchase(user):
    return {"events": [{"id": user, "user": user, "item": "tea"}]}


def buy_until_the_end(server, name, acknowledged):
    """Return the one purchase whose fate is unknown."""
    numbers = itertools.count()
    while True:
        user = f"{name}-{next(numbers)}"
        try:
            receipt = server.client.post("/events", json=purchase(user)).json()
            assert receipt["accepted"] == 1
            acknowledged.append(user)
            answer = server.client.post("/recommend", json={"users": user, "repeats": "only"}).json()
        except httpx.TransportError:
            return user
        assert [row["item"] for row in answer["results"]] == ["tea"]


def survives_a_kill(path, store):
    acknowledged = []
    with Server(path, "--store", store, "--workers", "2") as server, ThreadPoolExecutor(4) as pool:
        server.client.headers["Connection"] = "close"  # so that a write and the next read meet either worker
        buyers = [pool.submit(buy_until_the_end, server, name, acknowledged) for name in "abcd"]
        eventually(lambda: len(acknowledged) >= 60 or any(buyer.done() for buyer in buyers))
        server.kill()
        users = {*(buyer.result() for buyer in buyers), *acknowledged}
    with thali.Live(path, store=store, background=False) as live:
        assert set(acknowledged) <= set(live.model.users_)
        receipt = live.record([event for user in users for event in purchase(user)["events"]])
        assert receipt.duplicates >= len(acknowledged)
        assert live.dashboard()["totals"]["events"] == len(users)


def test_acknowledged_events_are_known_to_every_worker_and_survive_a_kill(shop_path):
    survives_a_kill(shop_path, f"sqlite:///{shop_path.with_suffix('.db')}")


def test_the_same_on_postgresql(shop_path, postgres):
    psycopg = pytest.importorskip("psycopg")
    with psycopg.connect(postgres.format(""), password=PASSWORD, autocommit=True) as connection:
        connection.execute("CREATE DATABASE served")
    password = PASSWORD.replace("@", "%40").replace("/", "%2F")
    survives_a_kill(shop_path, postgres.format(f":{password}").removesuffix("postgres") + "served")


def test_commands_change_the_model_of_a_running_server(shop_path):
    store = f"sqlite:///{shop_path.with_suffix('.db')}"

    def command(name, *more):
        line = [sys.executable, "-m", "thali", name, shop_path, "--store", store, *more]
        return subprocess.run(line, capture_output=True, text=True)

    with Server(shop_path, "--store", store, token="main") as server:

        def health():
            return server.client.get("/health").json()

        first = health()
        server.client.post("/events", json=purchase("zed"))
        assert (outcome := command("refit")).returncode == 0, outcome.stderr
        eventually(lambda: health()["fitted_at"] != first["fitted_at"])
        server.client.post("/events", json=purchase("yan"))
        assert command("rollback").returncode == 0
        eventually(lambda: health()["fitted_at"] == first["fitted_at"])
        thali.EventModel().fit(samples.made_up_events(60).head(60)).save(shop_path)  # a truncated export
        eventually(lambda: health()["problem"])
        for user in "ann", "yan", "zed":
            assert server.client.post("/recommend", json={"users": user}).status_code == 200
