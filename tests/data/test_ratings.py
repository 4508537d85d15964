import gzip
import json
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import thali
from thali import DataWarning, InputError

ROWS = [("ann", "jam", 3.0), ("ann", "tea", 4.5), ("bob", "tea", 0.0)]
CLEAN = "user,item,rating\nann,tea,4.5\nann,jam,3\nbob,tea,0\n"
BODY = CLEAN.partition("\n")[2]
FRAME = pl.DataFrame(ROWS, ["user", "item", "rating"], orient="row")


def rows(data, **options):
    return thali.read_ratings(data, **options).to_frame()[:, :3].rows()


SAVED_AS = {
    "clean": CLEAN,
    "no header": BODY,
    "tabs and times": "ann\ttea\t4.5\t881250949\nann\tjam\t3\t881250950\nbob\ttea\t0\t881250951\n",
    "double colons": BODY.replace(",", "::"),
    "pipes": CLEAN.replace(",", "|"),
    "runs of spaces": CLEAN.replace(",", "   "),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n",
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("4.5", '"4,5"'),
    "title": "Ratings, March,\n,,\nExported,2026-03-01,\n" + CLEAN,
    "title and no header": "Ratings\n\n" + BODY,
    "comments": '# an "export\n# of ratings\n' + CLEAN,
    "header as a comment": "# rating,item,user\n4.5,tea,ann\n3,jam,ann\n0,tea,bob\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "other names and order": "Stars ,PRODUCT ID,Note,Customer\n4.5,tea,x,ann\n3,jam,y,ann\n0,tea,z,bob\n",
    "unknown header": "Wer,Was,Note\n" + BODY,
    "row numbers": ",a,b,c\n0,ann,tea,4.5\n1,ann,jam,3\n2,bob,tea,0\n",
    "spaces and quotes": 'user, item, rating\n"ann", "tea", 4.5\n ann ,jam , 3 \nbob,tea,0\n',
    "blank rows": CLEAN.replace("3\n", "3\n\n,,\n   \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("3\n", "3\nuser,item,rating\n"),
    "joined files with marks": "\ufeff" + CLEAN.replace("3\n", "3\n\ufeffuser,item,rating\n"),
    "totals": CLEAN + "Total,3,7.5\n,,\n",
    "records beside": "\n".join(json.dumps(row | {"date": {"$date": 1}, "name": ["x"]}) for row in FRAME.to_dicts()),
    "unnamed row numbers": "Unnamed: 0,a,b,c\n0,ann,tea,4.5\n1,ann,jam,3\n2,bob,tea,0\n",
    "JSON Lines": "\n".join(map(json.dumps, FRAME.to_dicts())),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.filterwarnings("ignore:.*(skipped|by position):thali.DataWarning")
def test_files_as_people_save_them(write, form):
    assert rows(write(SAVED_AS[form])) == ROWS


def test_other_containers(tmp_path):
    FRAME.write_parquet(tmp_path / "a.parquet")
    FRAME.write_excel(tmp_path / "a.xlsx", position="B3")
    FRAME.write_parquet(tmp_path / "parts", partition_by="user")
    files = [tmp_path / name for name in ("a.parquet", "a.xlsx", "parts")]
    nested = {"ann": {"jam": 3, "tea": 4.5}, "bob": {"tea": 0}}
    frames = [FRAME, FRAME.lazy(), FRAME.to_pandas(), FRAME.to_pandas().set_index("user"), FRAME.to_arrow()]
    for data in [
        *files,
        *frames,
        ROWS,
        iter(ROWS),
        FRAME.to_pandas().itertuples(),
        nested,
        FRAME.to_dicts(),
        FRAME.to_dict(as_series=False),
    ]:
        assert rows(data) == ROWS


@pytest.mark.filterwarnings("ignore:.*(no user|none):thali.DataWarning")
def test_ids_from_text_stay_text_and_integers_stay_integers(write):
    path = write("user,item,rating\n007,NA,5\n7,null,3\n9007199254740993,1e3,4\n9007199254740992,1000,2\n")
    assert {row[:2] for row in rows(path)} == {
        ("007", "NA"),
        ("7", "null"),
        ("9007199254740993", "1e3"),
        ("9007199254740992", "1000"),
    }
    assert rows([(2**63 + 1, np.int16(7), 1)]) == [(2**63 + 1, 7, 1)]
    assert rows(pd.DataFrame({"user": [1, None], "item": [2, 3], "rating": [4, 5]})) == [(1, 2, 4)]
    assert rows(sparse.csr_array([[0, 2.5], [1, 0]])) == [(0, 1, 2.5), (1, 0, 1)]
    assert rows(np.array([[1, 2, 3.5]])) == [(1, 2, 3.5)]


def test_text_and_integer_ids_are_numbered_alike(write):
    assert thali.read_ratings(write("user,item,rating\n10,a,1\n9,a,2\n")).users.ids == ("9", "10")


def test_western_text_gets_a_note_and_so_do_other_code_pages(write):
    with pytest.warns(DataWarning, match="cp1252"):
        assert rows(write("user;item;rating\nzoë;café;4,5\n".encode("cp1252"))) == [("zoë", "café", 4.5)]
    path = write("user,item,rating\nИван,чай,5\nПетр,кофе,4\n".encode("cp1251"))
    with pytest.warns(DataWarning, match="encoding="):
        rows(path)
    assert rows(path, encoding="cp1251")[0] == ("Иван", "чай", 5)


@pytest.mark.filterwarnings("ignore:.*(merged):thali.DataWarning")
def test_the_latest_rating_stands(write):
    with pytest.warns(DataWarning, match="merged 1 rating"):
        assert rows([("a", "x", 1), ("b", "x", 2), ("a", "x", 5)]) == [("a", "x", 5), ("b", "x", 2)]
    path = write("user,item,rating,date\na,x,1,2 Feb 2026\na,x,5,30 Jan 2026\na,x,2,\n")
    assert rows(path) == [("a", "x", 1)]


@pytest.mark.parametrize(
    "spelled",
    [
        "2026-01-31 14:05",
        "2026-01-31T14:05:00Z",
        "2026-01-31T15:05:00.000+01:00",
        "2026/01/31 14:05:00",
        "31/01/2026 14:05",
        "1/31/26 2:05 PM",
        "31.01.2026 14:05",
        "31-Jan-2026 14:05",
        "January 31, 2026, 14:05",
    ],
)
def test_date_spellings(write, spelled):
    ratings = thali.read_ratings(write(f'user,item,rating,date\na,x,1,"{spelled}"\n'))
    assert ratings.to_frame()["time"].to_list() == [datetime(2026, 1, 31, 14, 5)]


@pytest.mark.filterwarnings("ignore:.*(merged):thali.DataWarning")
def test_ambiguous_dates_are_refused_only_where_they_matter(write):
    with pytest.warns(DataWarning, match="day_first="):
        assert thali.read_ratings(write("user,item,rating,date\na,x,1,01/02/2026\n")).time is None
    path = write("user,item,rating,date\na,x,1,01/02/2026\na,x,5,02/01/2026\n")
    with pytest.raises(InputError, match=r"line 2.*day_first="):
        rows(path)
    assert (rows(path, day_first=True)[0][2], rows(path, day_first=False)[0][2]) == (1, 5)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (CLEAN + "ann,pie,\nbob,jam,NaN\n", "2 rows with no rating.*line 5"),
        (BODY, r"by position.*'ann', 'tea', '4.5'"),
        (CLEAN + "ANN,pie,2\n", "kept apart 2 ids"),
        ("Title\n" + CLEAN, "skipped 1 row above"),
    ],
)
def test_nothing_is_silent(write, content, warning):
    with pytest.warns(DataWarning, match=warning) as caught:
        ratings = thali.read_ratings(write(content))
    assert len(caught) == len(ratings.reading.notes) == 1
    assert "ann" not in ratings.reading.notes[0].lower()
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('# x\nuser,item,rating\n\nann,"two\nlines",5\nann,jam,good\n', "line 6: the rating 'good'"),
        ("ann,tea,good\nann,jam,3\nbob,tea,4\n", "line 1: the rating 'good'"),
        (CLEAN + "bob,jam,inf\n", "line 5: the rating 'inf'"),
        (CLEAN + 'bob,jam,"1,250"\n', "line 5: the rating '1,250'"),
        (CLEAN + "bob,jam,4,5\n", "line 5: '5' stands past"),
        (CLEAN + "bob,pie,1\n" * 300 + "bob,jam,4,5\n", "line 305: '5' stands past"),
        (CLEAN + 'bob,"jam,4\ncy,tea,1\n', "line 5: cannot split"),
        ("user,item,rating\n", "only a header"),
        ("", "empty"),
        ("user,item,timestamp\na,b,1\n", "no rating column"),
        ("user,item,rating,rating\na,b,1,2\n", "two columns called 'rating'"),
        (gzip.compress(CLEAN.encode())[:-9], "gzip"),
        (b"PK\x03\x04 not a workbook", "workbook"),
        (b"PAR1\x00 not Parquet", "Parquet"),
        (bytes(500), "not a text"),
    ],
    ids=lambda value: str(value)[-25:],
)
@pytest.mark.filterwarnings("ignore:.*(several rows|by position):thali.DataWarning")
def test_bad_files_name_the_cause(write, content, message):
    with pytest.raises(InputError, match=rf"data\.csv.*{message}"):
        rows(write(content))


def test_columns_can_be_named_or_numbered(write):
    path = write("a,b,c,score\n4,tea,ann,9\n")
    assert rows(path, user="C", item="b", rating="a") == rows(path, user=2, item=1, rating=0) == [("ann", "tea", 4)]
    with pytest.raises(InputError, match="no column 'who'"):
        rows(path, user="who")
    with pytest.raises(InputError, match="Cannot read"):
        rows(path.with_name("absent.csv"))


@pytest.mark.filterwarnings("ignore:.*(cp1252|by position):thali.DataWarning")
def test_movielens_as_it_comes(real_data):
    ratings = thali.read_ratings(real_data / "movielens-100k/u.data.gz", names=real_data / "movielens-100k/u.item")
    assert (len(ratings), len(ratings.users), len(ratings.items)) == (100_000, 943, 1682)
    assert ratings.items.names[0] == "Toy Story (1995)"
    assert ratings.time is not None


def test_a_pivot_table_does_not_pass_as_triples(write):
    table = pd.DataFrame([[5, 3, None], [4, None, 1], [1, 1, 5]], ["ann", "bob", "cy"], ["tea", "jam", "pie"])
    for data in table, table.rename_axis("user"), write(table.to_csv()), np.array([[5, 3, 0, 1], [4, 0, 0, 1]]):
        with pytest.raises(InputError, match="looks like a matrix"):
            rows(data)
