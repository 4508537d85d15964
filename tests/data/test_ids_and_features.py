import datetime

import numpy as np
import polars as pl
import pytest

import thali
from thali import InputError, UnknownIdError
from thali.data.features import Features
from thali.data.ids import Vocabulary
from thali.data.side import read_pair_features, read_side_tables


def read_features(table, known, categorical=()):
    return Features.of(read_side_tables({"features": (table, known)}, categorical)[0])


def test_integers_and_their_text_find_each_other():
    assert Vocabulary(("007", "7")).encode([7, "7", "007", 7.0, np.int8(7), 8, None]).tolist() == [
        1,
        1,
        0,
        1,
        1,
        -1,
        -1,
    ]
    assert Vocabulary((7, 8)).encode(["7", "007", 8]).tolist() == [0, -1, 1]
    assert Vocabulary((7, 8)).encode(pl.Series([8, 9, 7])).tolist() == [1, -1, 0]


def test_ids_come_before_names_and_a_shared_name_is_an_error():
    items = Vocabulary(("1", "2", "3", "4"), ("2", "Green Tea", "jam", "jam"))
    assert items.encode(["2", "green  tea"]).tolist() == [1, 1]
    with pytest.raises(InputError, match="'3', '4'"):
        items.encode("jam")
    with pytest.raises(UnknownIdError, match="Green Tea"):
        items.require("gren tea", "item")


def dense(features):
    table = np.zeros((len(features.rows), len(features.columns)))
    table[features.rows.owners(), features.rows.indices] = features.rows.values
    return dict(zip(features.columns, table.T.round(2).tolist(), strict=True))


def test_numbers_categories_and_tags(write):
    path = write("id,title,year,tags,shelf\na,Ay,1990,x|y,7\nb,Bee,,y,7\nc,Sea,2010,x,9\nnew,En,,,9\n")
    features = read_features(path, Vocabulary(("c", "a")), ["shelf"])
    assert dense(features) == {
        "year": [-1, 0, 1, 0],
        "tags=x": [1, 0, 1, 0],
        "tags=y": [1, 1, 0, 0],
        "shelf=7": [1, 1, 0, 0],
        "shelf=9": [0, 0, 1, 1],
    }
    assert features.aligned(Vocabulary(("c", "?"))).sizes.tolist() == [3, 0]
    with pytest.raises(InputError, match="categorical= names 'aisle'"):
        read_features(path, Vocabulary(("a",)), ["aisle"])
    with pytest.raises(InputError, match="none of its ids"):
        read_features(path, Vocabulary(("z",)))


def test_a_table_without_a_header_keeps_its_first_row(write):
    features = read_features(write("1::Toy, The (1995)::A|B\n2::Heat::A\n"), Vocabulary(("2",)))
    assert dense(features) == {"column_3=A": [1, 1]}


@pytest.mark.filterwarnings("ignore:.*(undirected|none|no source):thali.DataWarning")
def test_pair_features_follow_the_graph():
    links = thali.read_links([("a", "b"), ("b", "c")])
    pairs = read_pair_features(
        pl.DataFrame({"source": ["c", "a", "?"], "target": ["a", "b", "a"], "km": [3, 1, 2]}), links
    )
    assert (pairs.source.tolist(), pairs.target.tolist()) == ([0, 0], [1, 2])
    assert pairs.rows.values[0] < 0 < pairs.rows.values[1]


@pytest.mark.filterwarnings("ignore:.*(nested|totals):thali.DataWarning")
def test_totals_and_nested_records_are_not_features(write):
    known = Vocabulary(("a", "b"))
    assert dense(read_features(write("id,price\na,1\nb,3\nTotal,4\n"), known)) == {"price": [-1, 1]}
    rows = [{"id": "a", "price": 1, "rank": {"toys": 5}}, {"id": "b", "price": 3, "rank": {"toys": 5}}]
    assert read_features(rows, known).columns == ("price",)


@pytest.mark.parametrize("cells", [("$1.50", "$3.50"), ("1,50 \u20ac", "3,50 \u20ac"), ("15%", "35%")])
def test_prices_and_shares_are_numbers(write, cells):
    path = write("id;price\na;{}\nb;{}\n".format(*cells))
    assert dense(read_features(path, Vocabulary(("a", "b")))) == {"price": [-1, 1]}


@pytest.mark.parametrize(
    "cells",
    [("$12.50", "$1,299.99", "$2,000"), ("12,50 \u20ac", "1.299,99 \u20ac", "2.000 \u20ac")],
    ids=["point", "comma"],
)
def test_thousands_are_read_as_the_column_shows_them(write, cells):
    path = write("id;price\na;{}\nb;{}\nc;{}\n".format(*cells))
    (table,) = read_side_tables({"features": (path, Vocabulary(("a", "b", "c")))}, ())
    assert table.columns[0].numbers.tolist() == [12.5, 1299.99, 2000]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%y", "%d %B %Y", "%d-%b-%y", "%B %d, %Y", "%m/%d/%Y %H:%M"])
def test_dates_are_dates_and_sizes_are_text(spelling):
    days = [datetime.datetime(2026, 1, day, tzinfo=datetime.UTC) for day in (13, 20)]
    frame = pl.DataFrame(
        {"id": ["a", "b"], "added": [day.strftime(spelling) for day in days], "size": ["22 LB", "4 OZ"]}
    )
    added, size = read_side_tables({"features": (frame, Vocabulary(("a", "b")))}, ())[0].columns
    assert (added.kind, added.numbers.tolist()) == ("date", [day.timestamp() for day in days])
    assert size.texts == ("22 LB", "4 OZ")
