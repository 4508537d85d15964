"""Files that could pass for something else. Each is read rightly, or refused or noted with the cause."""

import io
import re
import subprocess
import sys
import uuid
import zipfile
from datetime import datetime

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import xlsxwriter

import thali
from thali import DataWarning, InputError
from thali.data.pairs import read_pairs, read_subjects_and_items

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(read as undirected|no source is a target|so every row is a link):thali.DataWarning"
)

FOODS = ["tea", "jam", "oats", "figs", "rice", "kale", "corn"]
LINES = [(order, FOODS[(order + step * step) % 7]) for order in range(101, 191) for step in range(3)]
ORDERS = [sorted(item for _, item in LINES[at : at + 3]) for at in range(0, len(LINES), 3)]
GRAPH = nx.relabel_nodes(nx.gnm_random_graph(12, 24, seed=1), lambda node: str(node + 1))
READERS = {
    thali.read_baskets: "order,item,quantity",
    thali.read_ratings: "user,item,rating",
    thali.read_links: "source,target,note",
    thali.read_events: "user,item,count",
}
every_reader = pytest.mark.parametrize("read", READERS)


def text(rows, sep=","):
    return "".join(sep.join(map(str, row)) + "\n" for row in rows)


def table(read, changes=()):
    rows = [f"{order},{item},1" for order, item in LINES]
    for at, row in changes:
        rows[at] = row
    return "\n".join([READERS[read], *rows, ""])


def size(data):
    return len(data.sets.indices) if isinstance(data, thali.Baskets) else len(data)


def sets(data, **options):
    return thali.read_baskets(data, **options).to_lists()


def pairs(links):
    return {frozenset(map(str, row[:2])) for row in links.to_frame().rows()}


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
            if title == "hidden":
                sheet.hide()
    return path


@every_reader
@pytest.mark.filterwarnings("ignore:.*(several rows):thali.DataWarning")
def test_stray_quotes_lose_no_rows(write, read):
    assert size(read(write(table(read, [(210, '171,pan 12",1'), (250, '184,tin 8",1')])))) == len(LINES)
    with pytest.raises(InputError, match="line 212"):
        read(write(table(read, [(210, '171,"pan 12"",1'), (250, '184,"tin 8"",1')])))
    with pytest.raises(InputError, match=r"line 212.*next 40 rows"):
        read(write(table(read, [(210, '171,",1'), (250, '184,",1')])))
    assert size(read(write(table(read, [(210, '171,"a\nlong, long\nname",1')])))) == len(LINES)


@every_reader
@pytest.mark.filterwarnings("ignore:.*(read the sheet):thali.DataWarning")
def test_workbooks_with_hidden_broken_or_vast_sheets(tmp_path, read):
    rows = [line.split(",") for line in table(read).split()]
    path = workbook(tmp_path / "a.xlsx", cover=rows[:2], hidden=rows, lookups=[["x"]] * 500)
    assert size(read(path)) == len(LINES)
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as broken:
        for part in book.namelist():
            cell = b'<c r="A1" t="e"><v>#SPILL!</v></c>' if part.endswith("sheet1.xml") else rb"\g<0>"
            broken.writestr(part, re.sub(rb'<c r="A1".*?</c>', cell, book.read(part)))
    with pytest.warns(DataWarning, match="left out 2 others"):
        assert size(read(tmp_path / "b.xlsx")) == len(LINES)
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet().write_column(0, 0, ["item", "tea"])
        book.worksheets()[0].write(900_000, 16_000, "x")
    with pytest.raises(InputError, match="row 900,001"):
        read(path)


@every_reader
def test_parquet_keeps_its_partitions_and_uuids(tmp_path, read):
    first, second, third = READERS[read].split(",")
    ids = [uuid.UUID(int=number) for number in (1, 2)]
    for day, one in zip(("2026-01-30", "2026-01-31"), ids, strict=True):
        (folder := tmp_path / f"{first}=a%20b" / f"date={day}").mkdir(parents=True)
        pl.DataFrame({second: [one.bytes], third: [1]}).write_parquet(folder / "0.parquet")
    data = read(tmp_path)
    assert data.reading.facts["last date"] == "2026-01-31"
    assert (data.targets if read is thali.read_links else data.items).ids == tuple(map(str, ids))


@every_reader
@pytest.mark.filterwarnings("ignore:.*(has one):thali.DataWarning")
def test_western_text_with_euro_prices(write, read):
    content = text([(*READERS[read].split(","), "price"), *((order, 7, 1, "1,50 €") for order in range(100, 199))], ";")
    with pytest.warns(DataWarning, match="cp1252"):
        assert size(read(write(content.encode("cp1252")))) == 99


@every_reader
@pytest.mark.parametrize(
    ("start", "kind"),
    [(b"SQLite format 3\0", "SQLite"), (b"BZh91AY&SY\0\1\2\3", "Unpack it"), (b"% Weka\n@relation shop\n", "ARFF")],
)
def test_other_formats_are_named(write, read, start, kind):
    with pytest.raises(InputError, match=kind):
        read(write(start + b"a,b,1\n"))


@every_reader
@pytest.mark.filterwarnings("ignore:.*(merged):thali.DataWarning")
def test_cases_can_be_merged(write, read):
    path = write(table(read, [(0, "101,TEA,1")]))
    with pytest.warns(DataWarning, match="merge_case=True"):
        read(path)
    data = read(path, merge_case=True)
    assert (data.targets if read is thali.read_links else data.items).ids == tuple(sorted(FOODS))


@every_reader
def test_what_is_kept_of_a_reading_quotes_no_data(write, read):
    rows = [("Export by", "ann@x", ""), ("ann@x", "bob@x", "none"), *((f"u{n}@x", f"i{n % 5}@x", 1) for n in range(30))]
    rows += [("u1@x", "i1@x", 1), ("U2@x", "NULL", 1), ("u3@x", "", 1), ("u4@x", "u4@x", 1)]
    options = {"layout": "order-lines"} if read is thali.read_baskets else {}
    with pytest.warns(DataWarning) as caught:
        data = read(write("ann@x's export\n" + text(rows[1:])), header=True, names={"i1@x": "One"}, **options)
    assert len(data.reading.notes) == len(caught) >= 6
    assert sum("@x" in str(note.message) for note in caught) >= 5
    assert "@x" not in str(data.reading)


@pytest.mark.parametrize("read", [thali.read_baskets, thali.read_events])
@pytest.mark.filterwarnings("ignore:.*it has one user")
def test_names_stand_in_for_missing_skus_and_line_numbers(write, read):
    some = [(order, "ann", "T-1" * (item == "tea"), item) for order, item in LINES]
    numbered = [(order, "ann", "", at % 3 + 1, item) for at, (order, item) in enumerate(LINES)]
    for header, rows in [
        ("Name,Customer,Lineitem sku,Lineitem name", some),
        ("Order Number,Customer,SKU,Item #,Item Name", numbered),
    ]:
        with pytest.warns(DataWarning, match="took the items from"):
            data = read(write(f"{header}\n{text(rows)}"))
        assert (size(data), data.items.ids) == (len(LINES), tuple(sorted(FOODS)))


@pytest.mark.parametrize("read", [thali.read_ratings, thali.read_links, thali.read_events])
@pytest.mark.filterwarnings("ignore:.*(by position):thali.DataWarning")
def test_columns_are_guessed_only_in_a_table_of_the_right_shape(write, read):
    rng = np.random.default_rng(0)
    for width, decimals in (3, 0), (3, 2), (12, 2):
        grid = np.column_stack([np.arange(40), rng.uniform(1, 90, (40, width)).round(decimals)])
        with pytest.raises(InputError, match="looks like a matrix"):
            read(write(text(grid)))
    wide = [(f"shop {at % 2}", f"till {at % 3}", at % 5, order, item) for at, (order, item) in enumerate(LINES)]
    with pytest.raises(InputError, match=r"cannot tell which column.*(item|target)="):
        read(write("Filiale,Kasse,Menge,Kunde,Ware\n" + text(wide)))
    with pytest.raises(InputError, match="cannot tell which column"):
        read(write(text((order, order / 4, 3) for order, _ in LINES)))
    dated = read(write(text(("2026-01-31", order, item, 3) for order, item in LINES)))
    assert (dated.to_frame().row(0)[:2], dated.time[0]) == (("101", ORDERS[0][0]), datetime(2026, 1, 31))


@pytest.mark.parametrize("spell", [str, FOODS.index])
def test_a_grid_of_quantities_with_blanks_is_one_hot(write, spell):
    lines = pd.DataFrame([(order, spell(item), 1 + order % 5) for order, item in LINES], columns=["order", "sku", "n"])
    expected = [sorted(str(spell(item)) for item in order) for order in ORDERS]
    grid = lines.set_index(["order", "sku"]).unstack()
    assert sets(grid) == sets(grid["n"]) == sets(write(grid["n"].to_csv())) == expected


@pytest.mark.filterwarnings("ignore:.*(totals):thali.DataWarning")
def test_a_one_hot_table_loses_an_unlabelled_row_of_totals(write):
    flags = np.array([[food in order for food in FOODS] for order in ORDERS], int)
    for times in 1, 3:
        assert sets(write(text([FOODS, *flags.tolist() * times, times * flags.sum(0)]))) == ORDERS * times


def test_rows_that_start_with_an_id_do_not_pass_as_lists(write):
    path = write(text(((user, *range(user % 7, 30, 4 + user % 5)) for user in range(15)), " "))
    with pytest.raises(InputError, match="basket=0"):
        sets(path)
    assert sets(path, layout="lists", basket=0)[1] == ["1", "6", "11", "16", "21", "26"]
    with pytest.raises(InputError, match="order-lines"):
        sets(LINES)
    assert sets(LINES, layout="order-lines") == ORDERS
    assert len(sets([("tea", "jam"), ("tea", "figs")] * 50)) == 100


@pytest.mark.filterwarnings("ignore:.*(none|by position):thali.DataWarning")
def test_files_from_r(write):
    rows = [[f'"{item}"' for item in order[: 1 + at % 3]] + ["NA"] * (2 - at % 3) for at, order in enumerate(ORDERS)]
    expected = [order[: 1 + at % 3] for at, order in enumerate(ORDERS)]
    assert sets(write('"V1","V2","V3"\n' + text(rows))) == expected
    assert sets(write('"","V1","V2","V3"\n' + text((f'"{at}"', *row) for at, row in enumerate(rows, 1)))) == expected
    assert sets(write('"NA","tea"\n"tea",NA\n')) == [["NA", "tea"], ["tea"]]
    assert sets(write('NA,"a,b"\ntea,NA\n')) == [["NA", "a,b"], ["NA", "tea"]]
    path = write('"","V1","V2"\n' + text((f'"{at}"', f'"p{a}"', f'"p{b}"') for at, (a, b) in enumerate(GRAPH.edges, 1)))
    assert pairs(thali.read_links(path)) == {frozenset((f"p{a}", f"p{b}")) for a, b in GRAPH.edges}


@pytest.mark.filterwarnings("ignore:.*(two rows|by position):thali.DataWarning")
def test_triples_and_arrays_of_two_rows(write):
    triples = [(f"p{a}", ("knows", "pays")[at % 2], f"p{b}") for at, (a, b) in enumerate(GRAPH.edges)]
    links = thali.read_links(write(text(triples, "\t")))
    assert links.directed
    assert set(links.to_frame().select("source", "relation", "target").rows()) == set(triples)
    two_kinds = write(text((a, relation, b.replace("p", "film")) for a, relation, b in triples))
    for read in thali.read_links, thali.read_events:
        with pytest.raises(InputError, match="cannot tell which column"):
            read(two_kinds)
    assert pairs(thali.read_links(np.array(GRAPH.edges, int).T)) == set(map(frozenset, GRAPH.edges))


@pytest.mark.parametrize("form", ["gml", "graphml", "gexf", "pajek", "adjlist", "edgelist", "mtx"])
def test_graph_formats(write, monkeypatch, form):
    graph, file = GRAPH.copy(), io.BytesIO()
    graph.add_node("13")
    nx.set_edge_attributes(graph, "3", "value")
    nx.set_edge_attributes(graph, "a b", "kind")
    if form == "mtx":
        scipy.io.mmwrite(file, nx.to_scipy_sparse_array(graph), symmetry="symmetric")
    else:
        getattr(nx, f"write_{form}")(graph, file)
    path = write(file.getvalue(), "graph.adjlist" if form == "adjlist" else "graph.txt")
    links = thali.read_links(path)
    assert (pairs(links), links.directed) == (set(map(frozenset, GRAPH.edges)), False)
    assert links.n_nodes == (12 if form == "edgelist" else 13)
    if form == "mtx":
        assert len(thali.read_ratings(path)) == len(thali.read_events(path)) == size(thali.read_baskets(path)) == 48
        with pytest.raises(InputError, match="as Matrix Market"):
            thali.read_links(write(file.getvalue()[:-40]))
        return
    with pytest.raises(InputError, match="holds a graph"):
        sets(path)
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(ImportError, match="'graphs' extra"):
        thali.read_links(path)


def test_dates_with_two_digit_years(write):
    def last(*dates, **options):
        path = write("user,item,date\n" + text(("ann", "tea", date) for date in dates))
        return thali.read_events(path, **options).reading.facts["last date"]

    assert last("25-12-30", "26-01-23", "26-01-05") == last("30-12-25", "23-01-26", "05-01-26") == "2026-01-23"
    with pytest.raises(InputError, match="day_first="):
        last("13-01-24", "13-02-26")
    assert last("13-01-24", "13-02-26", day_first=True) == "2026-02-13"


def test_numbers_that_are_dates():
    def time(label, *numbers):
        return thali.read_events({"user": [1, 1], "item": [1, 2], label: list(numbers)}).time.to_list()

    with pytest.warns(DataWarning, match="as dates"):
        assert time("time", 20260131, 20260201) == [datetime(2026, 1, 31), datetime(2026, 2, 1)]
    with pytest.warns(DataWarning, match="as dates"):
        assert time("order date", 46053, 46054.5) == [datetime(2026, 1, 31), datetime(2026, 2, 1, 12)]
    assert time("time", 46053, 20260199) == [46053, 20260199]
    assert time("time", 46053, 46054) == [46053, 46054]


def test_a_column_of_datetimes_is_the_time_whatever_its_name():
    frame = pl.DataFrame({"order": [1], "item": ["tea"], "rung up": [datetime(2026, 1, 31)]})
    assert thali.read_baskets(frame).time.to_list() == [datetime(2026, 1, 31)]


def rated(values):
    return "user,item,rating\n" + text(
        (order, item, values[at % len(values)]) for at, (order, item) in enumerate(LINES)
    )


@pytest.mark.parametrize(
    ("read", "content", "note"),
    [
        (thali.read_ratings, rated([*range(1, 40), 900]), "look like counts.*events"),
        (thali.read_ratings, rated([0, 0, 6, 8, 10]), "40% of the ratings are 0"),
        (thali.read_ratings, rated([0] * 10 + [1, 2, 3, 4, 4, 5, 5]), "ratings are 0"),
        (thali.read_ratings, rated([-1, 1, 2, 3, 4, 5]), "ratings are -1"),
        (thali.read_ratings, rated([-9.5, 0, 8, 99]), "ratings are 99"),
        (thali.read_ratings, rated(["", "", 3]), "most of them, so rating="),
        (thali.read_baskets, rated([0, 1]).replace("rating", "label:float"), "quantity='label:float'"),
        (thali.read_events, rated([0, 1]).replace("rating", "gekauft"), "weight='gekauft'"),
        (thali.read_baskets, "order,item\n" + text(enumerate(FOODS * 3)), "every basket has one item"),
        (thali.read_events, "user,item\n" + text(enumerate(FOODS * 3)), "every user has one event"),
        (thali.read_baskets, "order,item\n1,NONE\n1,NA\n", "2 ids that may mean that there is none"),
        (thali.read_baskets, "order,item\n1,1e+05\n1,7\n", "1 id that may have been rounded"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)[-20:]),
)
@pytest.mark.filterwarnings("ignore:.*(no column of orders):thali.DataWarning")
def test_what_is_surely_not_meant_is_noted(write, read, content, note):
    with pytest.warns(DataWarning, match=note):
        read(write(content))


@pytest.mark.parametrize("scale", [range(6), range(1, 101), range(-2, 3), [0, 1], [-1, 0, 1], [1, 1, 1, 2, 3, 5]])
def test_ordinary_scales_get_no_note(write, scale):
    assert thali.read_ratings(write(rated(list(scale)))).reading.notes == ()


@pytest.mark.filterwarnings("ignore:.*(made names):thali.DataWarning")
def test_names_come_from_columns_that_tell_items_apart(write):
    rows = [(at, "GROCERY", FOODS[at % 7], f"{at // 7} oz") for at in range(70)]
    side = write("id,department,type,size\n" + text(rows))
    assert thali.read_baskets([[0, 8]], names=side).items.names == ("tea, 0 oz", "jam, 1 oz")
    assert thali.read_ratings([(0, 8, 5)], names=side, name_column="type").items.names == ("jam",)
    assert thali.read_events([(0, 8)], names=side, name_column=["size", 2]).items.names == ("1 oz, jam",)
    with pytest.raises(InputError, match="no column 'title'"):
        thali.read_links([(0, 8)], names=side, name_column="title")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not fork")
def test_a_forked_child_reads_or_refuses_at_once(write):
    program = f"""if True:
        import os, signal, thali
        for _ in range(2):
            if not os.fork():
                signal.alarm(60)
                try:
                    print(len(thali.read_ratings({str(write(rated([1, 2])))!r})), flush=True)
                except RuntimeError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
            thali.read_ratings([(1, 2, 3)])
    """
    first, second = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.splitlines()
    assert (first, "spawn" in second) == (str(len(LINES)), True)


@pytest.mark.parametrize("other", ["content", "artist", "artist_id", "household_id"])
@pytest.mark.parametrize("item", ["title", "product_name"])
def test_a_side_column_does_not_displace_the_item_or_the_user(other, item):
    ratings = thali.read_ratings({other: ["x", "y"], "customer": [1, 2], item: ["a", "b"], "rating": [1, 2]})
    assert (ratings.users.ids, ratings.items.ids, ratings.items.names) == ((1, 2), ("a", "b"), None)


@pytest.mark.filterwarnings("ignore:.*(by position|merged):thali.DataWarning")
def test_spare_columns_do_not_hide_an_unmistakable_shape(write):
    rows = [(order, f"p{order % 29}", order % 5, food, "fine") for order, food in LINES[::3]]
    for header in "", "userID,placeID,rating,dish,service\n":
        assert thali.read_ratings(write(header + text(rows))).to_frame().row(0) == ("101", "p14", 1)
    assert len(thali.read_ratings(write("user,place,rating,comment\n" + text(row[:4] for row in rows))).items) == 29
    with pytest.raises(InputError, match="cannot tell which column"):
        thali.read_ratings(write("user,visit_id,rating,dish\n" + text((row[1], row[0], *row[2:4]) for row in rows)))
    assert len(thali.read_links(write(text((*edge, f"met{at}") for at, edge in enumerate(GRAPH.edges))))) == 24
    edges = [(*edge, 2.5, "road", "open") for edge in GRAPH.edges]
    assert pairs(thali.read_links(write("a,b,km,type,state\n" + text(edges)))) == set(map(frozenset, GRAPH.edges))


def test_meals_of_one_size_are_baskets_with_a_note():
    meals = [[f"main {at % 7}", f"side {at % 11}"] for at in range(60)]
    with pytest.warns(DataWarning, match="read each list as a basket"):
        assert sets(meals) == meals
    with pytest.raises(InputError, match="order-lines"):
        sets(list(map(list, LINES)))


@pytest.mark.parametrize("labels", [("user", "item"), ("item", "partner")])
@pytest.mark.parametrize("form", [dict, pl.DataFrame])
def test_columns_of_pairs_are_not_taken_for_subjects_or_swapped(labels, form):
    found = read_subjects_and_items(form(dict(zip(labels, (["a"], ["b"]), strict=True))), "exclude_pairs")
    assert (found.subjects.ids, found.items.ids) == (("a",), ("b",))


def test_pairs_that_are_asked_about_keep_every_id():
    frame = pl.DataFrame({"user": [0] * 30 + [1, 2, 3, -1], "item": range(34)})
    assert (
        len(read_subjects_and_items(frame, "exclude_pairs").subject) == len(read_pairs(frame, ["user", "item"])) == 34
    )
