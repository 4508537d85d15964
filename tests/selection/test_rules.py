import datetime
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thali import DataWarning, InputError
from thali.data.ids import Vocabulary
from thali.data.side import read_side_tables
from thali.selection.batches import in_batches
from thali.selection.lists import pick, pick_among, pick_shortlisted
from thali.selection.options import ListOptions
from thali.selection.top import top_n
from thali.selection.variety import Variety

SHOP = """id,aisle,tags,price,in_stock,added,margin,code,organic
tea,Drinks,hot|leaf,$2.50,yes,2026-01-05 09:30,1.5,7,Y
wine,Drinks,cold,"$1,299.99",no,2026-03-01,3,7,N
soap,Home,,$4,yes,,0,8,N
rice,,leaf,,yes,2025-12-31,,9,Y
"""
ITEMS = Vocabulary(("tea", "wine", "soap", "rice", "unlisted"))


@pytest.fixture
def listed(write):
    with pytest.warns(DataWarning, match="no row for 1 id"):
        (table,) = read_side_tables({"items": (write(SHOP), ITEMS)}, ["code"])

    def listed(**arguments):
        scores = np.log([[0.3, 0.25, 0.2, 0.15, 0.1]])
        lists = pick(scores, ListOptions.of(ITEMS, table, arguments), Variety.of(np.eye(5)))
        assert lists.values == pytest.approx(scores[0, lists.indices])
        return " ".join(ITEMS.decode(lists.indices))

    return listed


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"aisle": "Drinks"}, "tea wine"),
        ({"AISLE": ["drinks", "Home"], "in_stock": True}, "tea soap"),
        ({"aisle": []}, ""),
        ({"aisle": {"!=": "Drinks"}}, "soap rice unlisted"),
        ({"aisle": {"!=": "Drinks", "or_blank": False}}, "soap"),
        ({"aisle": {"!=": ["Drinks", None]}}, "soap"),
        ({"aisle": {"!=": None}}, "tea wine soap"),
        ({"aisle": ["Home", None]}, "soap rice unlisted"),
        ({"price": [None]}, "rice unlisted"),
        ({"price": {"<": 3, "or_blank": True}}, "tea rice unlisted"),
        ({"price": {"<": 5, "!=": 4}}, "tea"),
        ({"in_stock": {"!=": "yes"}}, "wine unlisted"),
        ({"added": {">=": "2026-02-01", "or_blank": True}}, "wine soap unlisted"),
        ({"tags": "leaf"}, "tea rice"),
        ({"tags": {"!=": "leaf"}}, "wine soap unlisted"),
        ({"price": {">": 2.5, "<=": 1299.99}}, "wine soap"),
        ({"price": {"<": "4"}}, "tea"),
        ({"price": [4, 2.5]}, "tea soap"),
        ({"in_stock": "no"}, "wine"),
        ({"added": {">=": "2026-01-05"}}, "tea wine"),
        ({"added": {"<": datetime.date(2026, 1, 5)}}, "rice"),
        ({"added": "2026-01-05"}, "tea"),
        ({"added": {"<=": "2026-01-05"}}, "tea rice"),
        ({"added": {"<=": "2026-01-05 09:00"}}, "rice"),
        ({"organic": True}, "tea rice"),
        ({"code": 7}, "tea wine"),
    ],
)
def test_where(listed, where, expected):
    assert listed(where=where) == expected


def test_quotas_and_boosts(listed):
    assert listed(at_most={"aisle": 1}) == "tea soap rice unlisted"
    assert listed(at_most={"aisle": 1, "tags": 1}) == "tea soap unlisted"
    assert listed(boost="margin") == "wine tea rice unlisted soap"
    assert listed(boost={"rice": 1.9}, at_most={"tags": 1}) == "tea wine soap unlisted"
    assert listed(boost={"rice": 2.1}, at_most={"tags": 1}) == "rice wine soap unlisted"


def test_boosts_multiply_and_have_a_strength(listed):
    assert listed(boost=["margin", {"rice": 4}]) == "wine rice tea unlisted soap"
    assert listed(boost=[{"rice": 1.5}, {"rice": 1.5}]) == "rice tea wine soap unlisted"
    assert listed(boost={"rice": 1.5}, boost_strength=2) == "rice tea wine soap unlisted"
    assert listed(boost="margin", boost_strength=0.1) == "tea wine rice unlisted soap"
    assert listed(boost="margin", boost_strength=0) == listed(boost=[]) == listed()


def test_a_row_of_a_page_repeats_nothing_and_has_its_own_quotas():
    (table,) = read_side_tables({"items": (FRAME, NUMBERS)}, ["shelf"])
    options, scores = ListOptions.of(NUMBERS, table, {"at_most": {"shelf": 2}}), -np.arange(N_ITEMS)[None] / 100
    above = pick(scores, options, VARIETY).indices
    below = pick(scores, options.below(above, N_ITEMS), VARIETY).indices
    assert not set(above) & set(below)
    assert max(Counter(FRAME["shelf"][below]).values()) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"where": {"colour": "red"}}, r"'colour'.*'aisle' \(text\).*'price' \(numbers\)"),
        ({"where": {"aisle": {"<": 3}}}, r"holds text.*'price' \(numbers\)"),
        ({"where": {"code": {"<": 8}}}, "holds text"),
        ({"where": {"price": "cheap"}}, "'cheap' is not a number"),
        ({"where": {"price": {"~": 3}}}, "'~' is not one of"),
        ({"where": {"added": {"<": 3}}}, "not a date"),
        ({"where": {"aisle": None}}, "not a value"),
        ({"where": {"price": {"or_blank": "yes"}}}, "True or False"),
        ({"boost": [["margin"]]}, "a list of those"),
        ({"boost_strength": -1}, "must be"),
        ({"where": "price < 3"}, "must be a mapping"),
        ({"at_most": {"aisle": 1.5}}, "whole number"),
        ({"boost": "aisle"}, "needs numbers"),
        ({"boost": {"tea": -1}}, "0 or more"),
        ({"boost": {"tea": 10**400}}, "0 or more"),
    ],
)
def test_rules_that_cannot_apply_are_named(listed, arguments, message):
    with pytest.raises(InputError, match=message) as caught:
        listed(**arguments)
    assert caught.value.argument == next(iter(arguments))


def test_likely_slips_get_a_note(listed):
    with pytest.warns(DataWarning, match="No item has 'Drnks'"):
        assert listed(where={"aisle": "Drnks"}) == ""
    with pytest.warns(DataWarning, match="boost="):
        assert listed(candidates={"soap": 3, "tea": 1}) == "tea soap"
    with pytest.warns(DataWarning, match="exclude_pairs="):
        assert listed(exclude={"tea": ["wine"]}, n=1) == "wine"


N_ITEMS, N_SUBJECTS = 700, 5
RNG = np.random.default_rng(0)
NUMBERS, VARIETY = Vocabulary(tuple(range(N_ITEMS))), Variety.of(RNG.normal(size=(N_ITEMS, 4)))
FRAME = pl.DataFrame(
    {
        "id": range(N_ITEMS),
        "shelf": np.minimum(RNG.geometric(0.5, N_ITEMS), 12).astype(str),
        "tags": [[str(tag) for tag in RNG.choice(20, RNG.integers(3), replace=False)] for _ in range(N_ITEMS)],
        "price": RNG.random(N_ITEMS),
        "margin": RNG.lognormal(size=N_ITEMS),
    }
)


def by_hand(scores, n, price, at_most, factors, barred):
    chances, factors = np.exp(scores.astype(float)), np.array(factors)
    plain = in_order([item for item in np.argsort(-chances) if factors[item]], max(n, 10), price, at_most, barred)
    is_relevant = chances >= max(chances[plain[0]] / 100, chances[plain[-1]] / 3) if plain else chances > 0
    is_relevant &= factors > 0
    order = np.lexsort((-chances * np.where(is_relevant, factors, 1), ~is_relevant, factors == 0))
    return in_order(order, n, price, at_most, barred)


def in_order(order, n, price, at_most, barred):
    chosen, taken = [], Counter()
    for item in map(int, order):
        groups = [("shelf", FRAME["shelf"][item]), *(("tags", tag) for tag in FRAME["tags"][item])]
        if FRAME["price"][item] < price and item not in barred and all(taken[g] < at_most.get(g[0], n) for g in groups):
            chosen.append(item)
            taken.update(groups)
        if len(chosen) == n:
            break
    return chosen


@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([1, 10, 40]),
    price=st.sampled_from([0.01, 0.5, 2]),
    at_most=st.dictionaries(st.sampled_from(["shelf", "tags"]), st.integers(1, 3)),
    boost=st.sampled_from([None, "margin", {3: 500.0, 4: 0.1}, dict.fromkeys(range(0, N_ITEMS, 2), 0)]),
)
def test_every_path_gives_the_lists_that_the_rules_define(seed, n, price, at_most, boost):
    scores = np.random.default_rng(seed).normal(size=(N_SUBJECTS, N_ITEMS)).astype(np.float32)
    scores += 5 * (FRAME["shelf"] == "1").to_numpy()  # so that a full group holds hundreds of the leaders
    barred = {subject: np.argsort(-scores[subject])[: 30 * subject].tolist() for subject in range(N_SUBJECTS)}
    factors = FRAME["margin"].to_numpy() if boost == "margin" else [(boost or {}).get(at, 1) for at in range(N_ITEMS)]
    expected = [by_hand(scores[row], n, price, at_most, factors, barred[row]) for row in range(N_SUBJECTS)]
    (table,) = read_side_tables({"items": (FRAME, NUMBERS)}, ["shelf"])
    arguments = {"n": n, "where": {"price": {"<": price}}, "at_most": at_most, "boost": boost}
    options = ListOptions.of(NUMBERS, table, arguments).barring(barred, range(N_SUBJECTS), NUMBERS)

    def shortlist(rows, allowed, depth):
        return top_n(np.where(allowed, scores[rows], -np.inf), depth)

    for lists in (
        in_batches(lambda rows, own: pick(scores[rows], own, VARIETY), np.arange(N_SUBJECTS), options, size=2),
        pick_among(top_n(scores, N_ITEMS), options, VARIETY),
        pick_shortlisted(shortlist, N_SUBJECTS, options, VARIETY),
    ):
        assert [lists[row].tolist() for row in range(N_SUBJECTS)] == expected
        assert np.array_equal(lists.values, scores[lists.owners(), lists.indices])
    varied = pick(scores, ListOptions.of(NUMBERS, table, arguments | {"diversity": 0.9}), VARIETY)
    assert FRAME[varied[0]]["shelf"].value_counts()["count"].max() <= at_most.get("shelf", n)
    assert np.array_equal(varied.values, scores[varied.owners(), varied.indices])


def test_pairs_are_excluded_in_any_form(write):
    pairs = [("ann", "tea"), ("bob", "soap"), ("ann", "rice"), ("cy", "tea")]
    frame = pl.DataFrame(pairs, ["customer", "product"], orient="row")
    for form in (pairs, frame[:, ::-1], write(frame.write_csv()), {"ann": ["tea", "rice"], "bob": "soap"}):
        barred = ListOptions(3).barring(form, ["bob", "dee", "ann"], ITEMS).barred
        assert [barred[row].tolist() for row in range(3)] == [[2], [], [0, 3]]
    assert len(ListOptions(3).barring(frame.clear(), ["ann"], ITEMS).barred.indices) == 0
    with pytest.raises(InputError, match="pairs of ids"):
        ListOptions(3).barring(["ann", "tea"], ["ann"], ITEMS)
