"""`page`, and the queries that an event model shares with a basket model."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import thali


def rows_of(page):
    return dict(page.group_by("row", maintain_order=True).agg("item").rows())


def test_the_usual_page_has_four_full_rows_and_no_item_twice(orders, store):
    rows, had = rows_of(store.page("user 5", n=6)), set(orders.filter(pl.col("user") == "user 5")["item"])
    titles = list(rows)
    assert [*titles[:2], titles[2][:15], titles[3]] == ["Buy again", "New for you", "Because you had", "Trending"]
    assert len({item for items in rows.values() for item in items}) == 24
    assert rows["Buy again"] == store.recommend("user 5", repeats="only", n=6)["item"].to_list()
    assert not had & {*rows["New for you"], *rows[titles[2]]}


def test_a_stranger_gets_what_is_trending_until_they_click(store):
    for user in ("nobody", None):
        assert rows_of(store.page(user)) == {"Trending": store.trending()["item"].to_list()}
    assert "Because you had chips" in rows_of(store.page(None, history=["chips"]))


def test_the_pages_options_hold_in_each_row_beside_its_own(store, products):
    rows = [
        {"query": "recommend", "n": 2},
        {"title": "Near", "query": "similar", "item": "item 3", "where": {"kind": {"!=": "aisle 0"}}},
        {"query": "together", "item": "chips", "n": 1},
        {"query": "trending", "at_most": {"kind": 5}},
    ]
    page = store.page(
        "user 5", rows=rows, n=3, at_most={"kind": 1}, where={"kind": {"!=": "rare"}}, exclude=["item 28"]
    )
    page = page.join(products, on="item", maintain_order="left")
    assert {row: len(items) for row, items in rows_of(page).items()} == {
        "recommend": 2,
        "Near": 3,
        "together": 1,
        "trending": 3,
    }
    assert page.select("row", "kind").n_unique() == page["item"].n_unique() == 9
    assert not {"rare", "item 28"} & {*page["kind"], *page["item"]}
    assert "aisle 0" not in page.filter(row="Near")["kind"]


def test_diversity_looks_at_the_rows_above(store):
    rows = [{"title": "first", "query": "similar", "item": "item 3", "diversity": 0.0}, {"query": "recommend"}]
    alike = [
        sum(
            item in {f"item {at}" for at in range(15)}
            for item in rows_of(store.page("user 4", rows=rows, n=4, diversity=dial))["recommend"]
        )
        for dial in (0.0, 0.8)
    ]
    alone = store.recommend("user 4", n=4, diversity=0.8)["item"].str.starts_with("item").sum()
    assert alike[1] < min(alike[0], alone)


@pytest.mark.parametrize(
    "rows",
    ["trending", [{"query": "fit"}], [{"query": "similar"}], [{"query": "trending", "item": "chips"}], [{}] * 31],
)
def test_bad_rows_are_refused(store, rows):
    with pytest.raises(thali.InputError) as error:
        store.page("user 5", rows=rows)
    assert error.value.argument == "rows"


def test_a_rows_bad_quota_is_refused_beside_the_pages(store):
    with pytest.raises(thali.InputError, match="at_most"):
        store.page("user 5", rows=[{"query": "trending", "at_most": {"kind": "2"}}], at_most={"kind": 1})


def test_together_and_substitutes_are_a_basket_models(orders, products, store):
    baskets = thali.BasketModel().fit(thali.read_baskets(orders, basket="basket"), item_features=products)
    assert_frame_equal(store.together(n=3), baskets.together(n=3))
    assert set(store.substitutes("item 3", n=99)["item"]) == set(baskets.substitutes("item 3", n=99)["item"]) != set()


def test_explain_and_audience_take_rules(store):
    reasons = store.explain("user 4", "new 0")
    first = reasons["item"][0]
    assert_frame_equal(
        store.explain("user 4", "new 0", exclude=[first]), reasons.filter(pl.col("item").ne_missing(first))
    )
    everyone = store.audience("item 3", n=12)["user"].to_list()
    assert store.audience("item 3", exclude=everyone[:2])["user"].to_list() == everyone[2:]
    assert store.audience("item 3", candidates=everyone[:3:-1])["user"].to_list() == everyone[4:]
