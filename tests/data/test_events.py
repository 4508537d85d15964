from datetime import datetime

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import thali
from thali import DataWarning, InputError
from thali.data.containers import as_part_of

SHOP = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID
12,T,Tea,"1,200",2026-02-01 10:00,2.5,ann
12,J,Jam,1,2026-02-01 10:05,2.5,ann
13,J,Jam,1,2026-02-01 10:02,2.5,ann
30,J,Jam,2,2026-01-01 09:00,2.5,ann
14,T,Tea,1,2026-02-02 09:00,2.5,
14,POST,Postage,1,2026-02-02 09:00,9,
C15,T,Tea,-1,2026-03-01 09:00,2.5,bob
"""


def write(tmp_path, text):
    (path := tmp_path / "log.csv").write_text(text)
    return path


def test_a_shops_export_needs_no_options(tmp_path):
    with pytest.warns(DataWarning, match="1 row whose weight is 0 or less.*line 8"):
        log = thali.read_events(write(tmp_path, SHOP))
    assert log.to_frame().columns == ["user", "item", "time", "basket", "weight"]
    assert log.to_frame().drop("time").rows() == [
        (None, "POST", "14", 1),
        (None, "T", "14", 1),
        ("ann", "J", "30", 2),
        ("ann", "T", "12", 1200),
        ("ann", "J", "12", 1),  # with its basket, though basket 13 came before it
        ("ann", "J", "13", 1),
    ]
    assert (log.user[0], log.users.ids, log.items.names) == (-1, ("ann",), ("Jam", "Postage", "Tea"))
    assert log._steps().tolist() == [0, 2, 3, 5, 6]
    assert log.reading.facts["last date"] == "2026-02-02"
    part = as_part_of(log, log._subset(np.array([2]))).reading
    assert (part.facts["file"], part.facts["last date"], part.notes) == ("log.csv", "2026-01-01", log.reading.notes)


@pytest.mark.parametrize("optional", [[], ["time"], ["position"], ["basket"], ["time", "position", "basket", "event"]])
def test_the_order_of_rows_never_matters_and_steps_are_what_happened_together(optional):
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(2, 6, size=300) for name in ["user", "item", *optional]}
    frame = pl.DataFrame(columns | {"weight": rng.choice([0.5, 1e12], 300)})
    if "basket" in optional:
        frame = frame.with_columns(pl.col("basket").replace(2, None))
    log = thali.read_events(frame)
    result = log.to_frame()
    assert result.equals(thali.read_events(frame.sample(fraction=1, shuffle=True, seed=1)).to_frame())
    assert result.equals(thali.read_events(result).to_frame())
    assert result.sort(frame.columns).select(frame.columns).equals(frame.sort(frame.columns))
    moments = [name for name in optional if name in ("time", "position")]
    keys = [(row["user"], row.get("basket") or tuple(map(row.get, moments))) for row in result.rows(named=True)]
    starts = log._steps()
    assert [keys[at] for at in np.repeat(starts[:-1], np.diff(starts))] == keys
    assert len(starts) - 1 == len(set(keys))
    firsts = result[starts[:-1]].select("user", *moments).rows()
    assert firsts == sorted(firsts)


def test_baskets_counted_within_each_user_are_positions_and_a_shops_numbers_are_not():
    rows = [(user, basket, f"item {basket}") for user in range(5) for basket in range(12)]
    counted = pl.DataFrame(rows, ["user", "basket", "item"], orient="row")
    with pytest.warns(DataWarning, match="counts up within each user"):
        log = thali.read_events(counted.with_columns(pl.col("basket").cast(pl.String)).reverse())
    assert log.position.tolist() == list(range(12)) * 5
    assert thali.read_events(counted, position=False).position is None
    assert thali.read_events(counted.with_columns(basket=pl.int_range(60))).position is None


def test_a_session_stands_in_for_a_user_and_groups_only_what_nothing_else_does():
    clicks = pl.DataFrame({"session_id": ["s", "s", "t", "t"], "item": list("abcd"), "time": [1, 2, 3, 4]})
    assert thali.read_events(clicks).users.ids == ("s", "t")
    assert thali.read_events(clicks.with_columns(user=7)).basket is None
    assert thali.read_events(clicks.with_columns(user=7).drop("time"))._steps().tolist() == [0, 2, 4]
    partly = thali.read_events(clicks.with_columns(user=pl.Series([7, 7, None, None])))
    assert partly.to_frame().select("user", "basket").rows() == [(None, "t"), (None, "t"), (7, None), (7, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,time\na,x,2026-01-01\nb,y,soon\n", "line 3: the time 'soon'"),
        ("user,item,plays\na,x,1\nb,y,lots\n", "line 3: the weight 'lots'"),
        ("user,item,position\na,x,1\nb,y,2nd\n", "line 3: the position '2nd'"),
        ("order,item,price\n1,x,3\n1,y,4\n", "no column of users"),
    ],
)
def test_bad_logs_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        thali.read_events(write(tmp_path, text))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("1,200", 1200),
        ("1,200.5", 1200.5),
        ("1.200,5", 1200.5),
        ("1.200.000", 1.2e6),
        ("1 200", 1200),
        ("0,125", 0.125),
    ],
)
def test_weights_may_group_their_thousands(typed, meant):
    log = thali.read_events({"user": [1, 2], "item": [1, 1], "weight": [typed, "1.250"]})
    assert log.weight.tolist() == [meant, 1.25]


def test_a_matrix_holds_weights():
    assert thali.read_events(sparse.csr_array([[0, 3], [2, 0]])).to_frame().rows() == [(0, 1, 3), (1, 0, 2)]


@pytest.mark.filterwarnings("ignore:.*0 or less")
@pytest.mark.parametrize("read", [thali.read_events, thali.read_baskets])
def test_items_are_ignored_by_id_or_name(tmp_path, read):
    path = write(tmp_path, SHOP)
    assert read(path, ignore=["POSTAGE"]).items.ids == read(read(path), ignore="POST").items.ids == ("J", "T")
    with pytest.warns(DataWarning, match="1 item that the data lacks"):
        assert read(path, ignore=["J", "fee"]).items.ids == ("POST", "T")
    with pytest.raises(InputError, match="every item"):
        read(path, ignore=["J", "T", "POST"])


def test_a_basket_may_be_several_columns(tmp_path):
    path = write(tmp_path, "who,day,what\n1,2026-01-01,a\n1,2026-01-01,b\n1,2026-01-02,a\n2,2026-01-01,c\n")
    baskets = thali.read_baskets(path, basket=["who", "day"], item="what", time="day")
    assert baskets.to_lists() == [["a", "b"], ["a"], ["c"]]
    assert baskets.ids[0] == "1 / 2026-01-01"
    assert thali.read_events(path, user="who", basket=["who", 1], item="what")._steps().tolist() == [0, 2, 3, 4]
    with pytest.raises(InputError, match="no column 'when'"):
        thali.read_baskets(path, basket=["who", "when"], item="what")


def test_baskets_that_grow_keep_when_each_item_joined():
    frame = pl.DataFrame({"order": [1, 1, 1, 2, 2], "item": list("bacab"), "time": [5, 9, 7, 6, 6]})
    baskets = thali.read_baskets(frame)
    assert (baskets.time.to_list(), baskets.entry_time.to_list()) == ([5, 6], [9, 5, 7, 6, 6])
    assert baskets._subset(np.array([1, 0])).entry_time.to_list() == [6, 6, 9, 5, 7]
    early = baskets._with_entries((baskets.entry_time < 6).to_numpy())
    assert (early.to_lists(), early.entry_time.to_list()) == ([["b"]], [5])
    assert thali.read_baskets(frame[3:]).entry_time is None


def test_links_keep_every_dated_contact():
    days = [datetime(2026, 1, day) if day else None for day in (9, 3, 5, 0, 4)]
    frame = pl.DataFrame({"source": list("abbaa"), "target": list("bacbc"), "sent": days})
    with pytest.warns(DataWarning, match="merged 2 rows"):
        links = thali.read_links(frame, directed=False)
    assert (links.time.dt.day().to_list(), links.reading.facts["last date"]) == ([3, 4, 5], "2026-01-09")
    contacts = links.contacts
    assert (contacts.link.tolist(), contacts.time.dt.day().to_list()) == ([0, 0, 1, 2], [3, 9, 4, 5])
    assert contacts.is_reversed.tolist() == [True, False, False, False]
    assert links._before(datetime(2026, 1, 5)).contacts.link.tolist() == [0, 1]
    kept = links._subset(np.array([0, 2])).contacts
    assert (kept.link.tolist(), kept.time.dt.day().to_list()) == ([0, 0, 1], [3, 9, 5])


def log_of(tmp_path, header, row):
    rows = (row.format(user=at % 7, item=at % 11, day=at // 2 + 1, hour=at % 2, at=at) for at in range(40))
    return thali.read_events(write(tmp_path, "\n".join([header, *rows])))


@pytest.mark.parametrize("name", ["last_watch_dt", "viewed_at", "start_date"])
def test_a_time_with_an_unusual_name_is_used_unless_it_dates_the_user(tmp_path, name):
    with pytest.warns(DataWarning, match="times from column 4"):
        log = log_of(tmp_path, f"user,item,signup_date,{name}", "{user},{item},2020-01-1{user},2026-01-{day:02}")
    assert log.time.max() == datetime(2026, 1, 20)
    with pytest.warns(DataWarning, match="2 columns may hold them"):
        assert log_of(tmp_path, f"user,item,sent_at,{name}", "{user},{item}" + ",2026-01-{day:02}" * 2).time is None


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("date,time", "0{hour}:30"),
        ("event_date,time", "0{hour}:30:00"),
        ("date,event_time", "2026-01-{day:02} 0{hour}:30"),
    ],
)
def test_the_time_of_day_beside_a_date_is_kept(tmp_path, header, cell):
    log = log_of(tmp_path, f"user,item,{header}", "{user},{item},2026-01-{day:02}," + cell)
    assert log.time.max() == datetime(2026, 1, 20, 1, 30)


@pytest.mark.filterwarnings("ignore:.*by position:thali.DataWarning")
def test_without_a_header_a_unix_time_is_never_an_id(tmp_path):
    with pytest.raises(InputError, match="cannot tell which column"):
        log_of(tmp_path, "", "u{user},16000000{at:02},{item}")
    assert log_of(tmp_path, "", "u{user},i{item},16000000{at:02}000000").time.max() == datetime(2020, 9, 13, 12, 27, 19)


def test_kinds_are_known_by_their_words_and_none_is_lost_to_a_weight_of_0():
    frame = pl.DataFrame({"user": [1, 1, 2], "item": list("aba"), "type": ["views", "Add to cart", "views"]})
    with pytest.warns(DataWarning, match="kinds of event from column 3"):
        assert len(thali.read_events(frame).kinds) == 2
    assert thali.read_events(frame.with_columns(type=pl.Series(["film", "play", "film"]))).kinds is None
    with pytest.warns(DataWarning, match="always had 0 .'views'"):
        log = thali.read_events(frame.with_columns(quantity=pl.Series([0, 2, 0])), event="type")
    assert log.weight.tolist() == [1, 2, 1]


@pytest.mark.parametrize("none", [0, -1, "NULL"])
def test_a_placeholder_for_no_order_makes_no_basket(none):
    rows = [(user, step, step, none if step < 3 else type(none)(100 + user)) for user in range(5) for step in range(5)]
    frame = pl.DataFrame(rows, ["user", "item", "time", "order_id"], orient="row")
    with pytest.warns(DataWarning, match="to mean that there is none|for no basket"):
        assert np.diff(thali.read_events(frame)._steps()).tolist() == [1, 1, 1, 2] * 5
    assert thali.read_events(frame.with_columns(order_id=pl.col("time") // 3)).basket.min() == 0


def test_guests_views_are_kept_beside_a_column_of_orders():
    columns = {"user": [7, None, None], "session_id": [1, 2, 2], "order_id": [None, None, 2], "item": list("abc")}
    log = thali.read_events(pl.DataFrame(columns | {"time": [1, 2, 3]}))
    assert log.to_frame()["basket"].to_list() == ["session 2", "2", None]
