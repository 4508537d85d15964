"""Opening a store, its versions, and what happens when it fails.

`python -m tests.live.test_store` saves the fixture of a new version. Those of earlier versions are never remade.
"""

import socket
import sqlite3
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest
import sqlalchemy as sa

import thali
from tests.conftest import PASSWORD
from tests.live.conftest import bought, eventually, items_of, on_both
from thali.data import samples
from thali.live import StoreError, schema
from thali.live.database import Database

FIXTURES = Path(__file__).parent / "fixtures"


def fill(live):
    """Write a row of every kind. The times lie after any made-up model's last date."""
    live.start_experiment("stored", {"a": {}, "b": {"diversity": 0.5}})
    live.record(bought("visitor", "tea", id="first", time="2100-01-01T10:00:00Z") + bought("gone", "jam"))
    listed = live.ask("recommend", "visitor", n=2)
    live.merge_users("visitor", "zed")
    live.record(bought("zed", "rice", list=listed.list, value=5, time="2100-01-01T11:00:00Z"))
    live.put_items([{"item": "tea", "price": 99}])
    live.put_users([{"user": "zed", "town": "Ely"}])
    live.forget("gone")
    live.dashboard()


def layout(url):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    found = sa.inspect(engine)
    return {
        table: (
            {(each["name"], str(each["type"])) for each in found.get_columns(table)},
            {each["name"] for each in found.get_indexes(table)},
        )
        for table in found.get_table_names()
    }


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_a_store_of_every_version_opens_whole(version, opened, store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript((FIXTURES / f"store-{version}.sql").read_text())
    live = opened()
    assert items_of(live.model, "zed") == ["rice", "tea"]
    assert live.record(bought("visitor", "tea", id="first") + bought("gone", "jam", time="2020-01-01T10:00:00Z")) == (
        0,
        1,
        1,
    )
    assert [(row["users"], row["value_per_user"]) for row in live.experiment("stored")["results"] if row["users"]] == [
        (1, 5)
    ]
    Database(fresh := f"sqlite:///{tmp_path}/fresh.db").close()
    assert layout(store) == layout(fresh), "The tables have changed: raise schema.VERSION and add a migration."


@on_both
def test_a_migration_happens_whole_or_not_at_all_and_a_newer_store_is_refused(live, opened, monkeypatch):
    def step(connection):
        connection.exec_driver_sql("ALTER TABLE thali_events ADD COLUMN later TEXT")
        if not failures:
            failures.append(step)
            raise KeyboardInterrupt

    failures = []
    live.record(bought("zed", "tea"))
    with monkeypatch.context() as patch:
        patch.setitem(schema.MIGRATIONS, schema.VERSION, step)
        patch.setattr(schema, "VERSION", schema.VERSION + 1)
        with pytest.raises(KeyboardInterrupt):
            opened()
        assert items_of(opened().model, "zed") == ["tea"]
        opened()
    with pytest.raises(thali.InputError, match="newer thali"):
        opened()


@on_both
def test_workers_that_start_together_make_one_store(opened):
    lives = []
    threads = [threading.Thread(target=lambda: lives.append(opened())) for _ in range(4)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert [each.state()["generation"] for each in lives] == [1] * 4


@pytest.mark.parametrize(
    "url",
    [
        "shop.db",
        "sqlite://",
        "sqlite://shop.db",
        "sqlite:///:memory:",
        "sqlite:///no/folder.db",
        "mysql://a:kumquat@localhost/b",
        None,
    ],
)
def test_a_url_that_is_no_store_is_refused(path, url):
    with pytest.raises(thali.InputError) as caught:
        thali.Live(path, store=url)
    assert caught.value.argument == "store"
    assert "kumquat" not in str(caught.value)


def test_another_kind_of_model_is_refused_before_a_store_is_made(friends, tmp_path, store):
    friends.save(tmp_path / "links.thali")
    with pytest.raises(thali.InputError, match="model of events"):
        thali.Live(tmp_path / "links.thali", store=store)
    assert not (tmp_path / "shop.db").exists()


def test_a_full_disk_refuses_writes_and_still_serves_lists(live):
    @sa.event.listens_for(live._database._engine, "checkout")
    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {pages}")

    pages, events = 1, [{"user": f"user {n}", "item": "tea", "id": n} for n in range(2000)]
    with pytest.raises(StoreError, match="full"):
        live.record(events)
    assert len(live.ask("recommend", "ann").results) == 10
    assert "user 0" not in live.model.users_
    pages = 100_000
    assert live.record(events) == (2000, 0, 0)
    assert live.dashboard()["totals"]["lists"] == 1


def test_nothing_is_acknowledged_into_a_file_that_has_been_deleted(live, tmp_path):
    live.record(bought("zed", "tea"))
    (tmp_path / "shop.db").unlink()
    with pytest.raises(StoreError):
        live.record(bought("zed", "jam"))
    assert items_of(live.model, "zed") == ["tea"]


class Relay:
    """Stands between a client and the test's own PostgreSQL, and can cut the line or leave it hanging."""

    def __init__(self, port):
        self.listener, self.state, self.ends = socket.create_server(("127.0.0.1", 0)), "open", []
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.accept, args=(port,), daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while client := self.listener.accept()[0]:
                if self.state == "cut":
                    client.close()
                    continue
                self.ends += (pair := [client, socket.create_connection(("127.0.0.1", port))])
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, target):
        with suppress(OSError):
            while (data := source.recv(65536)) and self.flowing.wait():
                target.sendall(data)

    def set(self, state):
        self.state = state
        self.flowing.clear() if state == "hanging" else self.flowing.set()
        while state == "cut" and self.ends:
            with suppress(OSError), self.ends.pop() as end:
                end.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("failure", ["cut", "hanging"])
def test_lists_are_served_while_postgresql_is_down_and_all_is_caught_up_after(path, postgres_url, failure):
    url, said = sa.make_url(postgres_url), []
    relay = Relay(url.port)
    relayed = url.set(port=relay.listener.getsockname()[1]).render_as_string(hide_password=False)
    with (
        relay.listener,
        thali.Live(path, store=relayed, say=said.append) as live,
        thali.Live(path, store=postgres_url) as other,
    ):
        relay.set(failure)
        other.record(bought("zed", "tea"))
        assert len(live.ask("recommend", "ann").results) == 10
        assert live.state()["store"] == "down"
        with pytest.raises(StoreError) as caught:
            live.record(bought("yan", "tea"))
        assert PASSWORD not in f"{caught.value} {said}"
        relay.set("open")
        eventually(lambda: "zed" in live.model.users_ and other.dashboard()["totals"]["lists"] == 1)
        assert live.record(bought("yan", "tea")).accepted == 1
        assert items_of(other.model, "yan") == ["tea"]


def test_a_worker_that_lost_postgresql_knows_at_once_what_another_has_acknowledged(path, postgres_url):
    relay = Relay((url := sa.make_url(postgres_url)).port)
    relayed = url.set(port=relay.listener.getsockname()[1]).render_as_string(hide_password=False)
    idle, asking, other = (thali.Live(path, store=each, background=False) for each in (relayed, relayed, postgres_url))
    with relay.listener, idle, asking, other:
        assert idle.model.users_ == asking.model.users_
        relay.set("cut")
        assert "ann" in asking.model.users_
        relay.set("open")
        other.record(bought("zed", "tea"))
        assert ["zed" in each.model.users_ for each in (idle, asking)] == [True, True]


def test_a_later_number_cannot_commit_before_an_earlier_one(path, postgres_url):
    first, second = (thali.Live(path, store=postgres_url, background=False) for _ in range(2))
    overtaker = threading.Thread(target=second.record, args=(bought("zed", "tea"),))
    with first, second:
        with first._database.writing() as writer:
            writer.announce("items", [{"item": "tea", "price": 99}])
            overtaker.start()
            overtaker.join(0.3)
            assert "zed" not in second.model.users_
        overtaker.join()
        assert "zed" in second.model.users_
        assert second.model.trending(where={"price": 99})["item"].to_list() == ["tea"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        thali.EventModel().fit(samples.made_up_events(60), item_features=samples.made_up_products()).save(f"{folder}/m")
        with thali.Live(f"{folder}/m", store=f"sqlite:///{folder}/s.db", background=False) as made:
            fill(made)
        with (
            closing(sqlite3.connect(f"{folder}/s.db")) as dumped,
            (FIXTURES / f"store-{schema.VERSION}.sql").open("x") as file,
        ):
            file.writelines(" ".join(statement.split()) + "\n" for statement in dumped.iterdump())
