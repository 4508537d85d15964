import sqlite3
import sys
import traceback
from contextlib import closing
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import pytest

import thali
from tests.conftest import PASSWORD
from thali import InputError

ANN = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"


@pytest.fixture
def sqlite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect("a shop.db")) as connection, connection:
        connection.execute("create table ratings (customer integer, product text, stars numeric, note text)")
        rows = [(number, "tea", 4, None) for number in range(2000)] + [(0, "jam", 4.5, "late")]
        connection.executemany("insert into ratings values (?, ?, ?, ?)", rows)
    return "sqlite:///a shop.db"


def test_every_reader_takes_a_query(sqlite, tmp_path):
    query = "select * from ratings"
    assert thali.read_ratings(sqlite, query=query).to_frame().row(0) == (0, "jam", 4.5)
    assert len(thali.read_events(f"sqlite:///{tmp_path}/a shop.db", query=query)) == 2001
    assert thali.read_baskets(sqlite, query=query, basket="customer").to_lists()[0] == ["jam", "tea"]
    assert len(thali.read_links(sqlite, query="select customer, product from ratings", bipartite=True)) == 2001


@pytest.mark.parametrize(
    ("data", "query", "message"),
    [
        ("sqlite:///a shop.db", None, "query="),
        ("sqlite:///a shop.db", "select * from absent", "no such table"),
        ("sqlite:///a shop.db", "select * from ratings where 0", "no data"),
        ("sqlite:///a shop.db", "drop table ratings", "readonly"),
        ("sqlite:///absent.db", "select 1", "names no file"),
        ("a shop.db", None, "SQLite database.*sqlite:///a shop.db"),
        ("a shop.db", "select 1", "needs a database's URL"),
    ],
)
def test_mistakes_are_named_and_change_nothing(sqlite, tmp_path, data, query, message):
    before = Path("a shop.db").read_bytes()
    with pytest.raises(InputError, match=message):
        thali.read_ratings(data, query=query)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_postgresql_s_types_are_read_and_the_password_is_not_kept(postgres, tmp_path):
    query = f"""select '{ANN}'::uuid as user_id, n::numeric as item_id, (n / 2.0)::numeric(2, 1) as rating,
        timestamptz '2026-01-31 15:05+01' as rated_at, '{{}}'::jsonb as extra from generate_series(1, 3) as n"""
    ratings = thali.read_ratings(postgres.format(":" + quote(PASSWORD, safe="")), query=query)
    assert ratings.to_frame()[:, :3].rows() == [(ANN, "1", 0.5), (ANN, "2", 1), (ANN, "3", 1.5)]
    assert ratings.time[0].replace(tzinfo=None) == datetime(2026, 1, 31, 14, 5)
    url = postgres.format("") + "?password=" + quote(PASSWORD, safe="")
    baskets = thali.read_baskets(url, query="select n / 3 as basket, n % 5 as item from generate_series(0, 29) as n")
    thali.baskets.Modular().fit(baskets).save(tmp_path / "m.thali")
    assert "kumquat" not in str([ratings.reading, thali.load(tmp_path / "m.thali").info().rows()])
    assert b"kumquat" not in (tmp_path / "m.thali").read_bytes()


@pytest.mark.parametrize("ending", ["", ";\n", " -- the last week", "; /* all */ -- of it\n"])
def test_postgresql_s_odd_types_and_endings(postgres, ending):
    url = postgres.format(":" + quote(PASSWORD, safe=""))
    query = f"""select n::numeric(5, 2) as "user", '10.0.0.1'::inet as item, interval '2 minutes' as duration,
        'infinity'::timestamp as "valid ""until" , 'infinity'::date as d from generate_series(1, 2) as n{ending}"""
    assert thali.read_events(url, query=query).to_frame().rows() == [(user, "10.0.0.1/32", 120) for user in "12"]
    query = f"select 1 as basket, array_agg('{ANN}'::uuid) as items{ending}"
    assert thali.read_baskets(url, query=query).to_lists() == [[ANN]]


@pytest.mark.parametrize(
    ("login", "settings", "query", "message"),
    [
        (":kumquat-zebra", "", "select 1", "password authentication failed"),
        (":kumquat%zebra", "", "select 1", "Percent-encode"),
        (":kumquat zebra%zz", "", "select 1", "Percent-encode"),
        ("", "?password=kumquat&zebra", "select 1", "Percent-encode"),
        ("", "?password=kumquat%zebra", "select 1", "Percent-encode"),
        (":" + quote(PASSWORD, safe=""), "", "select * from absent", "does not exist"),
        (":" + quote(PASSWORD, safe=""), "", None, "query="),
        (":" + quote(PASSWORD, safe=""), "", "select 1 as a", "no item column"),
    ],
)
def test_no_error_shows_the_password(postgres, login, settings, query, message):
    url = postgres.format(login) + settings
    with pytest.raises(InputError, match=message) as caught:
        thali.read_events(url, query=query)
    assert caught.value.__context__ is None
    shown = "".join(traceback.format_exception(caught.value))
    assert "kumquat" not in shown
    assert "zebra" not in shown


def test_a_password_that_would_be_split_is_refused_before_connecting(monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    with pytest.raises(InputError, match=r"^Percent-encode"):
        thali.read_events(f"postgresql://shop:{PASSWORD}@127.0.0.1/shop", query="select 1")
    with pytest.raises(ImportError, match="'sql' extra"):
        thali.read_events("postgresql://shop@127.0.0.1/shop", query="select 1")


@pytest.mark.parametrize(
    "url", ["mysql://a:kumquat@127.0.0.1/b", Path("postgresql://a:kumquat@127.0.0.1/b"), "user=a password=kumquat"]
)
def test_other_urls_are_refused_unquoted(url):
    for options in {}, {"query": "select 1"}:
        with pytest.raises(InputError, match="database's") as caught:
            thali.read_ratings(url, **options)
        assert "kumquat" not in str(caught.value)


@pytest.mark.parametrize("url", ["postgresql://ann:hunter2@db/shop", "mysql:/ann:hunter2@db/shop"])
def test_a_url_in_place_of_a_file_is_not_quoted(url):
    with pytest.raises(thali.InputError, match=r"^Expected a file's path here, but got a URL\.$"):
        thali.load(url)
