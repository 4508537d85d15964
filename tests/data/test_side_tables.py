import json
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from thali import InputError
from thali.data.ids import Vocabulary
from thali.data.side import put_rows, read_side_tables

pytestmark = pytest.mark.filterwarnings("ignore::thali.DataWarning")

SKUS = Vocabulary(("a", "b", "c"))
PRODUCTS = pl.DataFrame(
    {
        "item": ["a", "b", "c"],
        "title": ["Mug, blue | 2", "Pot", "Tea"],
        "tags": ["gift", "gift, sale", None],
        "price": ["4.00 USD", "#DIV/0!", "US$9"],
        "added": ["2026-01-01", "2026-01-02", None],
        "vector": [[1.0, 0.0], None, [0.5, 0.5]],
    }
)


def read(table, known=SKUS):
    return read_side_tables({"item_features": (table, known)}, ())[0]


def test_a_product_export_keeps_its_meanings():
    table = read(PRODUCTS)
    assert [column.kind for column in table.columns] == ["text", "text", "number", "date", "vector"]
    assert table.to_frame().row(1) == ("b", "Pot", ["gift", "sale"], None, datetime(2026, 1, 2), None)
    assert table.columns[2].numbers.tolist() == [4, 9]
    assert table.columns[4].matrix().tolist() == [[1, 0], [0, 0], [0.5, 0.5]]
    assert table.names() == {"a": "Mug, blue | 2", "b": "Pot", "c": "Tea"}
    assert read(table.to_frame()).to_frame().equals(table.to_frame())
    table.check()


def test_vectors_may_be_text(write):
    as_json = write("\n".join(map(json.dumps, PRODUCTS.to_dicts())), "a.jsonl")
    for path in as_json, write('item,v\na,"[1.0, 0.0]"\nb,\nc,"[0.5, 0.5]"\n'):
        assert read(path).columns[-1].matrix().tolist() == [[1, 0], [0, 0], [0.5, 0.5]]


def test_commas_part_tags_and_not_places():
    frame = pl.DataFrame(
        {"id": list("abc"), "mood": ["x, y", "y, x", "y"], "from": ["Nice, France", "Lyon, France", "Rome, Italy"]}
    )
    assert [len(column.texts) for column in read(frame).columns] == [2, 3]


@pytest.mark.parametrize(
    ("columns", "known"),
    [
        ({"Handle": ["x", "y", "z"], "Variant SKU": ["c", "b", "a"]}, SKUS),
        ({"ID": [5, 6, 7], "Code": ["c", "b", "a"]}, SKUS),
        ({"ID": [5, 6, 7], "Parent": ["a", "a", None], "SKU": ["c", "b", "a"]}, SKUS),
        ({"code": ["c", "b", "a"], "sku": ["a", "b", "c"]}, SKUS),
        ({"stock": [1, 1, 2], "product_id": [3, 2, 1]}, Vocabulary((1, 2, 3))),
        ({"": [0, 1, 2], "item": [2, 1, 0]}, Vocabulary((0, 1, 2))),
    ],
    ids=str,
)
def test_the_id_is_the_first_column_that_holds_the_log_s_ids(write, columns, known):
    table = read(write(pl.DataFrame(columns | {"price": [9.5, 8.5, 7.5]}).write_csv()), known)
    assert table.aligned(known).to_frame()["price"].to_list() == [7.5, 8.5, 9.5]


def test_variants_share_their_product_s_fields(write):
    path = write("Handle,Title,Tags,Variant SKU,Variant Sale\nmug,Mug,gift,a,2\nmug,,,b,\nmug,,,,\npot,Pot,,c,\n")
    assert read(path).to_frame().rows() == [
        ("a", "mug", "Mug", "gift", 2),
        ("b", "mug", "Mug", "gift", None),
        ("c", "pot", "Pot", None, None),
    ]


def test_only_the_fields_that_are_given_change():
    table = read(PRODUCTS)
    rows = [
        {"item": "a", "price": 1},
        {"item": "new", "Tags": "sale, new", "in_stock": False},
        {"item": "c", "title": None},
    ]
    changed = put_rows(table, [*rows, {"item": "a", "price": 5, "vector": [0.0, 2.0]}], SKUS)
    changed.check()
    assert changed.to_frame().drop("added").rows() == [
        ("a", "Mug, blue | 2", ["gift"], 5, [0, 2], None),
        ("b", "Pot", ["gift", "sale"], None, None, None),
        ("c", None, [], 9, [0.5, 0.5], None),
        ("new", None, ["sale", "new"], None, None, 0),
    ]
    assert (changed.columns[0].texts, changed.columns[3].cells.sizes.tolist()) == (
        ("Mug, blue | 2", "Pot"),
        [1, 1, 0, 0],
    )
    assert table.to_frame().equals(read(PRODUCTS).to_frame())


def test_a_new_product_is_not_taken_for_the_old_one_that_it_names():
    changed = put_rows(read(PRODUCTS), [{"replaces": "a", "item": "a2", "price": 1}], SKUS)
    assert changed.to_frame()["price"].to_list() == [4, None, 9, 1]


def test_whole_rows_are_replaced_and_a_table_may_begin_with_one_row():
    changed = put_rows(read(PRODUCTS), pl.DataFrame({"item": ["a"], "price": [1]}), SKUS, whole=True)
    assert changed.to_frame().drop("added", "tags")[:2].rows() == [("a", None, 1, None), ("b", "Pot", None, None)]
    first = put_rows(None, [{"price": 2, "item": "9"}], Vocabulary((1, 2, 3)))
    assert first.to_frame().rows() == [(9, 2)]
    assert put_rows(first, [], SKUS) is first


@pytest.mark.parametrize(
    "row", [{"price": "cheap"}, {"added": 5}, {"vector": [1.0, 2.0, 3.0]}, {"item": None, "price": 1}]
)
def test_a_change_that_would_spoil_a_column_is_refused(row):
    with pytest.raises(InputError, match=r"holds|no id"):
        put_rows(read(PRODUCTS), [{"item": "a"} | row], SKUS)


def test_puts_agree_with_a_dict():
    rng, table, truth = np.random.default_rng(0), None, {}
    for _ in range(15):
        fields = {"size": [None, "s", "m", "l"], "price": [None, 1.5, 2, 3]}
        rows = [
            {"item": str(rng.choice(list("abcde")))}
            | {label: values[rng.integers(4)] for label, values in fields.items() if rng.random() < 0.7}
            for _ in range(3)
        ]
        table = put_rows(table, rows, SKUS)
        for row in rows:
            truth.setdefault(row["item"], {}).update(row)
    found = {row["item"]: row for row in table.to_frame("item").to_dicts()}
    assert found == {item: dict.fromkeys(fields) | row for item, row in truth.items()}


def test_any_currency_s_code_and_ids_that_a_spreadsheet_was_told_are_text():
    frame = pl.DataFrame(
        {"sku": ["'001", "'002"], "price": ["4.00 TRY", "1,200.50 TRY"], "paper": ["80 GSM", "90 GSM"]}
    )
    (table,) = read_side_tables({"item_features": (frame, Vocabulary(("001", "002")))}, ())
    assert table.to_frame().rows() == [("001", 4, "80 GSM"), ("002", 1200.5, "90 GSM")]
