"""Later data is read as the first was, by every option and every guess."""

import pickle
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import thali
from thali import DataWarning, InputError
from thali.data.ids import Vocabulary
from thali.data.impressions import read_impressions
from thali.data.later import read_later
from thali.data.quick import read_clean_events
from thali.errors import collect_notes
from thali.numerics.hashing import hashed

pytestmark = pytest.mark.filterwarnings("ignore::thali.DataWarning")

TASKS = ["events", "ratings", "links", "baskets"]
FOODS = ["tea", "jam", "oats", "figs", "rice", "kale", "corn"]
ROWS = [(f"u{at % 9}", FOODS[at % 7], 1 + at % 5) for at in range(60)]


def lines(rows, sep=","):
    return "".join(sep.join(map(str, row)) + "\n" for row in rows)


def later(first, data, **options):
    return read_later(type(first).__name__.lower(), data, first._like(), None, options)


def pairs(data):
    if isinstance(data, thali.Baskets):
        return [(id, item) for id, items in zip(data.ids, data.to_lists(), strict=True) for item in items]
    return data.to_frame()[:, :2].rows()


def read(task, data, subject=None, item=None, **options):
    names = {"links": ("source", "target"), "baskets": ("basket", "item")}.get(task, ("user", "item"))
    return getattr(thali, f"read_{task}")(data, **dict(zip(names, (subject, item), strict=True)), **options)


def header(task):
    return {"links": "source,target,n\n", "baskets": "order,item,n\n"}.get(task, "user,item,rating\n")


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("top", ["", "Ware,Kunde,Menge\n"])
def test_positions_hold(write, task, top):
    first = read(task, write(top + lines((item, user, n) for user, item, n in ROWS)), 1, 0, header=bool(top))
    for start in {"", top}:
        assert pairs(later(first, write(start + "pie,new,2\n"))) == [("new", "pie")]


@pytest.mark.parametrize("task", TASKS)
def test_an_unknown_header_is_no_row_of_a_short_file(write, task):
    first = read(
        task, write("Kunde,Ware,Menge\n" + lines(ROWS)), **{"layout": "order-lines"} if task == "baskets" else {}
    )
    assert pairs(later(first, write("Kunde,Ware,Menge\nnew,pie,2\n"))) == [("new", "pie")]
    assert len(later(first, write("Kunde,Ware,Menge\n"))) == 0
    assert "Kunde" not in str(first.reading)


@pytest.mark.parametrize("task", TASKS)
def test_cases_encodings_and_separators_hold(write, task):
    content = (header(task) + lines([*ROWS, ("u1", "чай", 1)])).replace(",", "~").encode("cp1251")
    first = read(task, write(content), merge_case=True, encoding="cp1251", sep="~")
    for encoding in "cp1251", "utf-8":
        today = write((header(task) + "U1,ЧАЙ,2\n").replace(",", "~").encode(encoding))
        assert pairs(later(first, today))[0][1] == "чай"


@pytest.mark.parametrize("task", TASKS)
def test_an_empty_day_is_no_error(write, task):
    first = read(task, write(header(task) + lines(ROWS)))
    empties = [[], pl.DataFrame(), write("", "a.csv"), write(header(task), "b.csv"), write("[]", "c.json")]
    with collect_notes() as notes:
        assert [len(later(first, data)) for data in empties] == [0] * 5
    assert notes == []


@pytest.mark.parametrize("task", TASKS)
def test_ids_keep_their_type(write, task):
    frame = pl.read_csv((header(task) + "1,11,3\n2,12,4\n2,11,5\n").encode())
    first = read(task, frame)
    assert pairs(later(first, write(header(task) + "2.0,13,3\n")))[0][1] == 13
    assert pairs(later(read(task, write(frame.write_csv())), frame))[0][1] == "11"
    with pytest.raises(InputError, match="whole numbers as ids, but the data has 'pie'"):
        later(first, write(header(task) + "2,pie,3\n"))


def test_visitors_may_follow_numbered_users():
    first = thali.read_events([(1, 5), (2, 6)])
    users = first.users.appended(later(first, [("2", 5), ("visitor", 5)]).users)
    assert users.ids == (1, 2, "visitor")
    assert users.decode(np.array([1, 0])).to_list() == [2, 1]
    assert users.decode(np.array([1, 2])).to_list() == ["2", "visitor"]


def test_a_longer_vocabulary_leaves_the_shorter_as_it_was():
    old = Vocabulary(("a", "b"), ("Ay", None))
    one, other = old.appended(Vocabulary(("c", "a"), ("Sea", "x"))), old.appended(Vocabulary(("d",)))
    assert [ids.encode(list("abcd")).tolist() for ids in (old, one, other)] == [
        [0, 1, -1, -1],
        [0, 1, 2, -1],
        [0, 1, -1, 2],
    ]
    assert (one.names, old.matching("c"), old.appended(old)) == (("Ay", None, "Sea"), [], old)
    assert "c" not in str(pickle.loads(pickle.dumps(old)).__dict__)


def test_guesses_hold_where_one_day_would_mislead(write):
    top = "Customer ID,Email,SKU,Item,Date,Time,Order\n"
    rows = [
        (at % 9 * (at % 3 > 0), f"{at % 27}@x", "x" * (at % 2), FOODS[at % 7], "13/01/26", "9:00", at)
        for at in range(60)
    ]
    first = thali.read_events(write(top + lines(rows)))
    today = later(first, write(top + "0,a@x,x,tea,02/04/26,10:30,99\n"))
    assert today.to_frame().rows() == [(None, "tea", datetime(2026, 4, 2, 10, 30), "99")]
    with pytest.raises(InputError, match="like the earlier ones"):
        later(first, write(top + "1,a@x,x,tea,04/25/26,10:30,99\n"))


def test_several_columns_counted_baskets_and_plain_times_hold():
    frame = pl.DataFrame({"user": [1, 1], "item": [2, 3], "till": [7, 7], "receipt": [1, 1], "time": [5, 6]})
    first = thali.read_events(frame, basket=["till", "receipt"])
    today = later(first, frame.with_columns(till=pl.Series([7, 8]), time=1_700_000_000))
    assert (today.baskets.to_list(), today.time[0]) == (["7 / 1", "8 / 1"], 1_700_000_000)
    counted = pl.DataFrame(
        [(user, at, at) for user in range(5) for at in range(3)], ["user", "order", "item"], orient="row"
    )
    assert later(thali.read_events(counted), [{"user": 1, "order": 3, "item": 2}]).position.tolist() == [3]


def test_layouts_of_baskets_hold(write):
    lists = thali.read_baskets(write("1 tea jam\n2 tea figs oats\n"), layout="lists", basket=0)
    assert later(lists, write("3 jam figs\n")).to_lists() == [["figs", "jam"]]
    cells = thali.read_baskets(write('order,item\n1,"tea, jam"\n2,"tea, figs"\n'))
    assert later(cells, write('order,item\n3,"jam, figs"\n')).to_lists() == [["figs", "jam"]]
    whole = thali.read_baskets(write('order,item\n1,"salt, fine"\n1,tea\n'))
    assert len(later(whole, write('order,item\n2,"salt, fine"\n3,"figs, dry"\n')).items) == 2
    assert later(whole, [["tea", "jam"]]).to_lists() == [["jam", "tea"]]


def test_a_day_of_only_guests_or_returns_is_taken():
    first = thali.read_events({"user": ["ann"], "item": ["tea"], "order": [1], "quantity": [2]})
    for guest in {"user": None}, {}:
        assert later(first, [guest | {"item": "jam", "order": 2, "note": "x"}]).user.tolist() == [-1]
    today = later(first, [{"user": "ann", "item": "tea", "order": 3, "quantity": -2}])
    assert (len(today), today.returns.to_frame().rows()) == (0, [("ann", "tea", 3, 2)])
    with pytest.warns(DataWarning, match="every row lacks its user"):
        assert len(later(first, [{"user": None, "item": "jam"}])) == 0


def test_no_later_row_is_lost_for_want_of_a_kind_or_a_time():
    first = thali.read_events([("ann", "tea")])
    rows = [{"user": "a", "item": "x", "event": "view", "time": "2026-01-01"}, {"user": "b", "item": "x"}]
    assert later(first, rows).to_frame()["event"].to_list() == ["view", ""]


def test_context_is_kept_and_later_data_may_lack_it():
    frame = pl.DataFrame({"user": [2, 1], "item": [1, 1], "device": ["pc", None], "floor": [3, 4]})
    first = thali.read_events(frame, context=["device", "floor"])
    assert first.to_frame().rows() == [(1, 1, None, "4"), (2, 1, "pc", "3")]
    assert first._subset(np.array([0])).context["floor"][0].ids == ("4",)
    for extra in {}, {"note": "x"}:
        row = {"user": 1, "item": 1, "context": {"device": "tv"}} | extra
        assert later(first, [row]).to_frame().rows() == [(1, 1, "tv", None)]
    with pytest.raises(InputError, match=r"no column 'country' .for context="):
        thali.read_events(frame, context=["country"])


def test_an_event_s_id_tells_a_repeat_and_loses_no_event(write):
    first = thali.read_events([("ann", "tea")])

    def ids(*rows):
        return later(first, write("id,user,item,time\n" + lines(rows))).id.tolist()

    assert ids(("e1", "ann", "tea", "2026-01-01")) == ids(("e1", "ann", "tea", "2026-01-02"))
    assert len(set(ids(("e1", "ann", "tea", 5), ("e1", "ann", "jam", 5), ("e1", "ann", "tea", 5)))) == 2
    assert ids((1, "ann", "tea", "2026-01-01")) != ids((1, "ann", "tea", "2026-01-02"))
    assert later(first, write("id,user,item\n1,ann,tea\n")).id is None
    assert ids(("", "ann", "tea", 5), ("", "ann", "tea", 5), ("e", "bob", "tea", 5))[:2] == [0, 0]
    concerts = {"user": ["ann", "ann", "bob"], "item": ["seat"] * 3, "event_id": [7] * 3}
    assert len(thali.read_events(concerts)) == 3


def test_hashes_never_change():
    assert hashed(["é1"]).tolist() == hashed(pl.Series(["é1"])).tolist() == [17881529980798709149]
    log = thali.read_events({"user": ["ann"], "item": ["tea"], "messageId": ["e1"]})
    assert log.id.tolist() == thali.read_events(log.to_frame()).id.tolist() == [8141104323628332831]


def test_older_pickles_of_events_open():
    log = thali.read_events([("ann", "tea")])
    for field in "context", "id", "returns", "cancelled":
        del vars(log)[field]
    assert pickle.loads(pickle.dumps(log)).to_frame().rows() == [("ann", "tea")]


FIRSTS = [
    thali.read_events({"user": ["0", "ann"], "item": ["tea", "7"], "time": ["2026-01-01"] * 2}, ignore=["7"]),
    thali.read_events({"user": [1, 2], "item": ["tea", "x"], "device": ["pc", "tv"]}, context=["device"]),
]
CELLS = {
    "user": ["ann", "bob", "0", "2", "10", 1, 2, None, "NULL", " ann", "2.0"],
    "item": ["tea", "jam", "7", "Tea", "(not set)"],
    "time": ["2026-02-01T10:00:00+01:00", "2026-02-02", 1770551873, 1770551873123, 1770551873.5, None, 7],
    "event": ["view", "purchase", None],
    "basket": ["o1", "o2", None, 0],
    "weight": [1, 2.5, None, -1],
    "id": ["e1", "e2", "3", 4, None],
    "context": [{"device": "pc"}, {"device": "new"}, {}],
    "value": [3.5],
}


@st.composite
def batches(draw):
    labels = ["user", "item", *draw(st.sets(st.sampled_from(list(CELLS)[2:])).map(sorted))]
    clean = draw(st.booleans())
    cells = {label: st.sampled_from(CELLS[label][: 2 if clean else None]) for label in labels}
    return draw(st.lists(st.fixed_dictionaries(cells), min_size=1, max_size=4))


@given(st.sampled_from(FIRSTS), batches())
def test_the_short_cut_reads_as_the_reader_does(first, rows):
    if (quick := read_clean_events(rows, first._like())) is not None:
        full = thali.read_events(rows, like=first)
        assert quick.to_frame().rows(named=True) == full.to_frame().rows(named=True)
        assert (quick.users.ids, quick.items.ids) == (full.users.ids, full.items.ids)


def test_ordinary_live_events_take_the_short_cut():
    row = {label: cells[0] for label, cells in CELLS.items()} | {"time": datetime(2026, 3, 1, tzinfo=UTC), "list": "a"}
    frame = pl.DataFrame([row]).drop("context")
    assert all(read_clean_events(data, first._like()) for first in FIRSTS for data in ([row], frame))


def test_impressions():
    log = thali.read_events({"kunde": [1], "item": ["tea"], "device": ["pc"]}, user="kunde", context=["device"])
    frame = pl.DataFrame(
        {
            "kunde": ["1", None, "1"],
            "item": ["tea", "jam", None],
            "time": [1770551873] * 3,
            "impression": ["a", "b", "b"],
        }
    ).with_columns(slot=pl.Series([2, 1, 2]), clicked=pl.Series([True, False, None]), price=2.5, device=pl.lit("tv"))
    shown = read_impressions(frame.with_columns(campaign_id=4, page=pl.lit("home")), like=log)
    assert (shown.users.ids, shown.user.tolist(), shown.items.decode(shown.item).to_list()) == (
        (1,),
        [0, -1],
        ["tea", "jam"],
    )
    assert (shown.impression.tolist(), shown.slot.tolist(), shown.clicked.tolist()) == ([0, 1], [2, 1], [True, False])
    assert (list(shown.numbers), shown.context["device"][0].ids, shown.time[0].year) == (["price"], ("tv",), 2026)
    assert len(read_impressions([], like=log)) == 0
    bare = read_impressions([(1, "tea", "2026-01-02 10:00")], like=log)
    assert (bare.users.ids, bare.items.ids, bare.time[0].hour) == ((1,), ("tea",), 10)
