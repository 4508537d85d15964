from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import polars as pl
import pytest

import thali
from thali.baskets import Modular
from thali.baskets.fit import corpus
from thali.features import pairs
from thali.features.relations import counting

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def random_baskets(seed, n_items=400):
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, n_items + 1)
    sizes = [*rng.geometric(0.3, 1500), 250]
    return [rng.choice(n_items, size, replace=False, p=shares / shares.sum()).tolist() for size in sizes]


def enumerated(baskets):
    return Counter(pair for basket in baskets for pair in permutations(basket, 2))


def counts_of(found):
    return {(item, partner): count for item, partner, count in found.select("item", "partner", "baskets").rows()}


@pytest.mark.parametrize(("seed", "shard_entries"), [(0, 10**6), (1, 700)])
def test_every_pair_has_its_exact_figures(seed, shard_entries, monkeypatch, tmp_path):
    monkeypatch.setattr(corpus, "_SHARD_ENTRIES", shard_entries)
    monkeypatch.setattr(pairs, "BLOCK_PAIRS", 20_000)
    baskets = random_baskets(seed)
    Modular().fit(baskets).save(tmp_path / "model.thali")
    found = thali.load(tmp_path / "model.thali").together(n=1000)
    assert found.columns == ["item", "rank", "partner", "baskets", "support", "confidence", "lift"]
    assert counts_of(found) == enumerated(baskets)
    alone = np.bincount(np.concatenate(baskets)) / len(baskets)
    support, own, other = found["baskets"].to_numpy() / len(baskets), alone[found["item"]], alone[found["partner"]]
    expected = np.column_stack([support, support / own, support / own / other])
    np.testing.assert_allclose(found.select("support", "confidence", "lift").to_numpy(), expected, rtol=1e-12)


def test_rules_choose_among_all_partners():
    baskets = random_baskets(2)
    table = pl.DataFrame({"item": range(400)}).with_columns(rare=pl.col("item") % 50 == 49, aisle=pl.col("item") % 3)
    model = Modular().fit(baskets, item_features=table)
    expected = {pair: count for pair, count in enumerated(baskets).items() if pair[1] % 50 == 49}
    assert counts_of(model.together(where={"rare": True})) == expected
    assert sorted(model.together(0, at_most={"aisle": 1})["partner"] % 3) == [0, 1, 2]
    plain = model.together([0, 1], n=3)
    barred = model.together([0, 1], n=2, exclude_pairs=[(1, plain["partner"][3])])
    assert barred["partner"].to_list() == plain["partner"].gather([0, 1, 4, 5]).to_list()
    boosted = model.together(0, boost={plain["partner"][2]: 100.0}, diversity=0.2)
    assert boosted.drop("rank").row(0) == plain.drop("rank").row(2)


def test_subjects_may_be_named_unknown_new_or_alone():
    baskets = thali.read_baskets([[1, 2], [1, 2], [1, 3], [4]], names={1: "tea", 2: "milk", 3: "jam", 4: "petrol"})
    model = Modular().fit(baskets, item_features=pl.DataFrame({"item": [1, 2, 3, 4, 5], "price": [1, 2, 3, 4, 5]}))
    assert model.together("tea").select("item", "rank", "name").rows() == [(1, 1, "milk"), (1, 2, "jam")]
    for nothing in ("petrol", []):
        assert model.together(nothing).schema == model.together().schema
        assert model.together(nothing).is_empty()
    with pytest.warns(thali.DataWarning, match="1 item with no sales"):
        assert model.together(5).is_empty()
    with pytest.raises(thali.UnknownIdError):
        model.together("tae")
    with pytest.warns(thali.DataWarning, match="tae"):
        assert model.together(["tae", "jam"])["name"].to_list() == ["tea"]


@pytest.mark.filterwarnings("ignore:.*outsized")
def test_a_wholesale_order_is_counted_without_keeping_its_millions_of_pairs():
    baskets = random_baskets(3)
    model = Modular().fit([*baskets, list(range(3000))])
    found, ordinary = model.together(n=3000), enumerated(baskets)
    assert found["item"].n_unique() == 3000
    assert len(found) < 3000 * 130 + len(ordinary)
    counts = counts_of(found)
    assert counts.keys() >= ordinary.keys()
    assert all(count == ordinary[pair] + 1 for pair, count in counts.items())


def test_past_the_budget_each_item_keeps_its_best_partners(monkeypatch):
    baskets = random_baskets(4)
    whole = Modular().fit(baskets)
    monkeypatch.setattr(counting, "MOST_PAIRS", 30_000)
    cut = Modular().fit(baskets)
    assert len(cut.together(n=400)) <= 30_000 < len(whole.together(n=400))
    assert cut.together(range(20)).equals(whole.together(range(20)))
    assert "partners kept for each item" in cut.info()["property"]


def test_damaged_bytes_cannot_point_outside_the_catalogue():
    counted = Modular().fit(random_baskets(5))._record.counts.pairs
    noise = np.random.default_rng(0).integers(0, 256, len(counted.packed), np.uint8)
    partners = replace(counted, packed=noise).partners(np.arange(len(counted)))
    assert 0 <= partners.indices.min() <= partners.indices.max() < len(counted)
    assert partners.data.min() >= 0
