import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import thali
from thali import DataWarning, InputError

LISTS = [["milk", "bread", "eggs"], ["milk"], ["tea", "jam"]]
PADDED = pd.DataFrame([row + [None] * (3 - len(row)) for row in LISTS])
LINES = "1,milk\n2,milk\n1,bread\n3,tea\n1,eggs\n3,jam\n"
FLAGS = "milk,bread,eggs,tea,jam\n1,1,1,0,0\n1,0,0,0,0\n0,0,0,1,1\n"


def sets(data, **options):
    return sorted(map(sorted, thali.read_baskets(data, **options).to_lists()))


EXPECTED = sorted(map(sorted, LISTS))
SAVED_AS = {
    "lists": "milk,bread,eggs\nmilk\ntea,jam\n",
    "padded": "milk,bread,eggs\nmilk,,\n,,\ntea,jam,\n",
    "spaces": "milk bread eggs \nmilk \ntea  jam\n",
    "repeats": "milk; bread; milk; eggs\nmilk\ntea; jam",
    "titled": "March sales\n\nmilk,bread,eggs\nmilk\ntea,jam\n",
    "numbered columns": "Item 1,Item 2,Item 3\nmilk,bread,eggs\nmilk,,\ntea,jam,\n",
    "ids and numbered columns": "order,item1,item2,item3\n1,milk,bread,eggs\n2,milk,,\n3,tea,jam,\n",
    "written by pandas": PADDED.to_csv(),
    "written by pandas, no index": PADDED.to_csv(index=False),
    "counts beside numbered columns": "Item(s),Item 1,Item 2,Item 3\n3,milk,bread,eggs\n1,milk,,\n2,tea,jam,\n",
    "Shopify": "Name,Lineitem name,Lineitem sku,Receipt Number\n" + LINES.replace("\n", ",,\n"),
    "prefixed names": "SalesOrderID,ProductID,CustomerID\n" + LINES.replace("\n", ",7\n"),
    "a JSON object": json.dumps(dict(zip("abc", LISTS, strict=True))),
    "JSON Lines": "\n".join(map(json.dumps, LISTS)),
    "JSON objects": "\n".join(json.dumps({"order": at, "items": items}) for at, items in enumerate(LISTS)),
    "order lines": "order_id,product\n" + LINES,
    "hash orders": "Order,Product\n" + "".join(f"#100{line}\n" for line in LINES.split()),
    "returns": "order_id,product,quantity\n" + LINES.replace("\n", ',"1,200"\n') + "4,tea,-1\n2,jam,0\n",
    "one known name": "order,ware\n" + LINES,
    "lists in a cell": "order,items\n1,\"milk, bread, eggs\"\n2,milk\n3,\"['tea', 'jam']\"\n",
    "lists under a singular": "order,product\n1,\"['milk', 'bread', 'eggs']\"\n2,['milk']\n3,\"['tea', 'jam']\"\n",
    "rows in quotes": '"milk,bread,eggs"\nmilk\n"tea,jam"\n',
    "joined files with marks": "\ufefforder, item\n" + LINES.replace("3,tea", "\ufefforder, item\n3,tea"),
    "one-hot": FLAGS,
    "letters": FLAGS.replace("1", "Y").replace("0", "N"),
    "customers beside flags": "order,customer,milk,bread,eggs,tea,jam\n1,7,1,1,1,0,0\n2,7,1,0,0,0,0\n3,9,0,0,0,1,1\n",
    "truths": FLAGS.replace("1", "TRUE").replace("0", "FALSE"),
    "ticks": FLAGS.replace("1", "x").replace("0", ""),
    "counts with ids": "receipt,milk,bread,eggs,tea,jam\nA,2,1,12,0,0\nB,1,0,0,0,0\nC,0,0,0,3,1\n",
    "row numbers": ",milk,bread,eggs,tea,jam\n0,1,1,1,0,0\n1,1,0,0,0,0\n2,0,0,0,1,1\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.filterwarnings("ignore:.*(were split|left out|merged|skipped|by position):thali.DataWarning")
def test_files_as_people_save_them(write, form):
    assert sets(write(SAVED_AS[form])) == EXPECTED


def test_other_containers(write, tmp_path):
    flags = pd.read_csv(write(FLAGS))
    flags.to_excel(tmp_path / "flags.xlsx", index=False)
    pl.DataFrame({"things": LISTS}).write_parquet(tmp_path / "lists.parquet")
    frames = [flags, flags.astype(bool), pd.Series(LISTS), pd.read_csv(write("order,item\n" + LINES))]
    for data in [*frames, tmp_path / "flags.xlsx", tmp_path / "lists.parquet", map(set, LISTS), dict(enumerate(LISTS))]:
        assert sets(data) == EXPECTED
    for matrix in sparse.csr_array(flags.to_numpy()), flags.to_numpy():
        assert sets(matrix) == [[0], [0, 1, 2], [3, 4]]
    assert sets([[1, 2], [np.int64(3), 4]]) == sets(np.array([[1, 2], [3, 4]]), layout="lists") == [[1, 2], [3, 4]]


def test_quotes(write):
    path = write('"salt, coarse",whole milk,"12"" pan"\nwhole milk,8" tin\n')
    assert sets(path) == [['12" pan', "salt, coarse", "whole milk"], ['8" tin', "whole milk"]]


@pytest.mark.filterwarnings("ignore:.*(left out column|by position):thali.DataWarning")
def test_two_plausible_readings_are_refused(write):
    path = write("Kassabon,Tavara\n" + LINES)
    with pytest.raises(InputError, match="layout="):
        sets(path)
    assert sets(path, layout="order-lines") == sets(path, basket="Kassabon", item="Tavara") == EXPECTED
    assert len(sets(path, layout="lists", header=False)) == 7
    path = write("".join(f"T{at},{','.join(LISTS[at % 3])}\n" for at in range(12)))
    with pytest.raises(InputError, match="basket=0"):
        sets(path)
    assert sets(path, layout="lists", basket=0) == sorted(EXPECTED * 4)
    path = write(FLAGS.replace("\n", ",note\n"))
    with pytest.raises(InputError, match="one-hot"):
        sets(path)
    assert sets(path, layout="one-hot") == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        FLAGS.replace("1", "WAHR").replace("0", "FALSCH"),
        "order,shop,milk,bread,eggs,tea,jam\n1,N1,1,1,1,0,0\n2,N2,1,0,0,0,0\n3,N1,0,0,0,1,1\n",
    ],
)
def test_flags_do_not_pass_as_items(write, content):
    with pytest.raises(InputError, match="one-hot"):
        sets(write(content))


@pytest.mark.filterwarnings("ignore:.*(left out column|totals):thali.DataWarning")
def test_a_pivot_table_loses_its_totals(write):
    body = "1,1,1,1,,,3\n2,1,,,,,1\n3,,,,1,1,2\nGrand Total,2,1,1,1,1,6\n"
    assert sets(write("Row Labels,milk,bread,eggs,tea,jam,Grand Total\n" + body), layout="one-hot") == EXPECTED


def test_items_that_hold_a_comma_can_stay_whole(write):
    assert sets(write('"salt, coarse"\n')) == [["salt, coarse"]]
    assert sets(write('"salt, coarse"\n"salt, fine"\n'), layout="lists") == [["salt, coarse"], ["salt, fine"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<html><body><table>\n<tr><td>green tea</td></tr>\n", "HTML"),
    ],
)
def test_markup_and_records_do_not_pass_as_items(write, content, cause):
    with pytest.raises(InputError, match=cause):
        sets(write(content))


@pytest.mark.parametrize("data", [[], [[], []], ["milk", "tea"], None, [[["nested"]]], pl.DataFrame()])
def test_what_is_not_baskets_is_refused(data):
    with pytest.raises(InputError):
        sets(data)


@pytest.mark.filterwarnings("ignore:.*(commonest):thali.DataWarning")
def test_names(write):
    path = write("order,sku,description\n1,7,Tea\n2,7,damaged\n3,7,Tea\n3,8,\n")
    assert thali.read_baskets(path).items.names == ("Tea", None)
    sides = ["7,Green tea\n8,Jam\n", "id;price;name\n8;2;Jam\n7;1;Green tea\n", "7 Green tea\n8 Jam\n"]
    for names in [{7: "Green tea", 8: "Jam"}, *(write(text, f"{at}.txt") for at, text in enumerate(sides))]:
        assert thali.read_baskets(path, names=names).items.names == ("Green tea", "Jam")
    with pytest.warns(DataWarning, match="no name for 1 id"):
        thali.read_baskets(path, names={"7": "Tea"})
    with pytest.raises(InputError, match="None of the ids"):
        thali.read_baskets(path, names={"Tea": "7"})


@pytest.mark.filterwarnings("ignore:.*(kept apart|or less|merged):thali.DataWarning")
def test_real_files_as_they_come(real_data):
    retail = thali.read_baskets(real_data / "online-retail/online_retail.csv.gz")
    assert retail.items.names[retail.items.require(22423, "item")] == "REGENCY CAKESTAND 3 TIER"
    stem = real_data / "baby-registries/1_100_100_100_safety"
    safety = thali.read_baskets(f"{stem}_regs.csv", names=f"{stem}_item_names.txt")
    assert (len(safety), safety.items.names[1]) == (8892, "safety: Snuza Baby Monitor, Hero : Baby")
    groceries = thali.read_baskets(real_data / "groceries/baskets.csv", names=real_data / "groceries/items.csv")
    assert (len(groceries.sets.indices), groceries.items.names[24]) == (43_367, "whole milk")


def test_items_may_be_called_like_columns(write):
    lists = [["milk", "pen"], ["book", "ticket"], ["book", "game", "milk"], ["pen", "ticket"]]
    assert sets(write("\n".join(map(",".join, lists)))) == sorted(lists)
    flags = pd.DataFrame({"book": [2, 0, 1], "ticket": [1, 1, 0], "pen": [0, 1, 1]}).clip(upper=1)
    assert sets(flags) == [["book", "pen"], ["book", "ticket"], ["pen", "ticket"]]
    assert sets(pd.DataFrame({"a": [2, 0, 1], "b": [0, 1, 0], "c": [0, 0, 1], "d": [1, 0, 0]}))[0] == ["a", "c"]


def test_numbered_orders_of_numbered_items_do_not_pass_as_lists(write):
    lines = [(1, 10), (1, 2), (1, 3), (2, 10), (2, 3), (3, 1), (3, 10)]
    for data in np.array(lines), write("Bestellung,Artikel\n" + "".join(f"{a},{b}\n" for a, b in lines)):
        with pytest.raises(InputError, match="layout="):
            sets(data)


def test_a_column_of_lists_does_not_override_the_item_column():
    frame = pl.DataFrame({"order": [1, 1], "item": ["a", "b"], "tags": [["x"], ["y"]]})
    assert sets(frame) == [["a", "b"]]
    assert sets(frame.select(pl.col("tags").list.to_array(1))) == [["x"], ["y"]]


@pytest.mark.parametrize(
    ("content", "options", "warning"),
    [
        ("order,item,name\n1,1,Tea\n1,2,Milk\n2,1,Jam\n", {}, "not the commonest name"),
        ("customer,product\n1,tea\n", {}, "each 'customer' is one basket"),
        ("#1001,milk\n#1001,jam\n1002,tea\n", {"layout": "order-lines"}, "2 opening rows as comments"),
        ("order,item\nNA,tea\nNA,jam\n", {}, "1 id that may mean"),
        ("order,item\n1,4.00638E+12\n1,jam\n", {}, "1 id that may have been rounded"),
        ('"tea,jam"\n"tea,milk"\n', {}, "cells were split"),
        ("Warenkorb\n1,2\n2\n3,1,2\n", {}, "as a header"),
    ],
)
@pytest.mark.filterwarnings("ignore::thali.DataWarning")
def test_doubtful_readings_are_noted(write, content, options, warning):
    notes = thali.read_baskets(write(content), **options).reading.notes
    assert any(warning in note and note.startswith("data.csv") for note in notes)
