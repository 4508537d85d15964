"""The two stages of completion: their counts, their probabilities, and what they do for small carts and rare items."""

from dataclasses import replace

import numpy as np
import pytest

import thali
from benchmarks.baskets import cart_ranks, fit_counts, fitted, raw_baskets
from benchmarks.baskets_scale import made_up_baskets
from thali.baskets.features.cooccurrence import find_neighbours
from thali.baskets.fit.completion.ranking import HeldOut
from thali.baskets.record.carts import WHOLE, cut_carts
from thali.data.carts import read_carts
from thali.engine.family import feature_names, feature_values
from thali.features.relations.counts import BasketCounts
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


@pytest.fixture(scope="module")
def baskets():
    return thali.read_baskets(made_up_baskets(1500, 300))


@pytest.fixture(scope="module")
def model(baskets):
    return thali.BasketModel().fit(baskets)


def dense(rows):
    return rows.matrix(len(rows), rows.data[:, 0]).toarray()


def test_features_are_what_their_names_say(baskets, model):
    retrieval, held = model._completer.retrieval, baskets.sets.matrix(300).toarray()
    cart = np.flatnonzero(retrieval.neighbours.sizes < 100)[:3].astype(np.int32)
    candidates = retrieval.candidates(Rows.one(cart))
    found = dict(zip(feature_names(retrieval.families), feature_values(retrieval.families, candidates).T, strict=True))
    shared = (held.T @ held)[np.ix_(cart, candidates.items)]
    gains = np.delete(model._flic.gains(Rows.one(cart))[0], cart)
    assert not {*cart} & {*candidates.items}
    assert found["co-occurrence: log most baskets"] == pytest.approx(np.log1p(shared.max(axis=0)))
    assert found["co-occurrence: items met"].tolist() == (shared > 0).sum(axis=0).tolist()
    assert found["FLIC: log probability"].max() == pytest.approx(gains.max() - np.logaddexp.reduce(gains), abs=1e-4)


def test_held_out_baskets_leave_no_trace_in_the_counts(baskets):
    several = baskets.sets.take(np.flatnonzero(baskets.sets.sizes > 1))
    held_out, rest = (several.take(rows) for rows in np.split(np.arange(len(several)), [200]))
    whole, wanted = (BasketCounts.of(sets, 300).pairs for sets in (several, rest))
    neighbours, sums = HeldOut(held_out, whole).taken_from(find_neighbours(whole, Workers(1)))
    np.testing.assert_allclose(sums, wanted.sums, atol=0.01)
    listed = dense(neighbours)
    assert np.count_nonzero(listed) > 5000
    np.testing.assert_array_equal(listed, dense(wanted.partners(np.arange(300))) * (listed > 0))


def test_probabilities_add_up_and_do_not_depend_on_the_batch(baskets, model):
    carts = cut_carts(baskets.sets.take(np.flatnonzero(baskets.sets.sizes > 1)[:40]), 3, np.random.default_rng(0))[0]
    logs = model._completer.log_chances(carts)
    np.testing.assert_allclose(np.exp(logs).sum(axis=1), 1, rtol=1e-4)
    np.testing.assert_allclose(model._completer.log_chances(carts.take(np.array([7])))[0], logs[7], atol=1e-4)


def test_crafted_records_are_refused(model):
    stage = model._record.completion
    for change in (
        {"neighbours": replace(stage.neighbours, indices=stage.neighbours.indices + 1)},
        {"neighbours": replace(stage.neighbours, values=-stage.neighbours.data)},
        {"neighbours": replace(stage.neighbours, values=stage.neighbours.data[:, :1])},
        {"ranker": replace(stage.ranker, prior={"FLIC: log probability": np.nan})},
    ):
        with pytest.raises(ValueError, match="not valid"):
            replace(stage, **change).check(300)


@pytest.mark.parametrize(("count", "n_items", "size"), [(5000, 120, 5), (30_000, 60, 3)])
def test_the_parts_of_a_rare_kit_lead_each_other_among_unrelated_best_sellers(count, n_items, size):
    held = np.random.default_rng(0).random((count, n_items)) < 0.8 / np.arange(1, n_items + 1)
    kit = list(range(1000, 1000 + size))
    model = thali.BasketModel().fit([np.flatnonzero(row).tolist() for row in held if row.any()] + [kit] * 10)
    for cart in ([kit[0]], kit[1:3], kit[:-1]):
        found = model.complete(cart, n=size - len(cart))
        assert {*cart, *found["item"]} == {*kit}
        assert found["probability"].sum() > 0.5


@pytest.mark.parametrize("size", [1, 3, WHOLE])
def test_a_cut_basket_is_a_cart_and_a_rest(size):
    baskets = Rows(np.array([0, 2, 5, 11]), np.arange(11, dtype=np.int32))
    carts, rests = cut_carts(baskets, size, np.random.default_rng(0))
    assert carts.sizes.tolist() == [1, min(size, 2), min(size, 5)]
    assert all(sorted([*carts[row], *rests[row]]) == baskets[row].tolist() for row in range(3))


def test_an_item_that_was_sold_once_keeps_its_partner(baskets):
    rare = [[1000 + 2 * at, 1001 + 2 * at] for at in range(30)]
    model = thali.BasketModel().fit(baskets.to_lists() + rare)
    kept = [partner in model.complete([item], n=5)["item"] for item, partner in rare]
    assert np.mean(kept) > 0.9  # none, by FLIC alone


@pytest.mark.filterwarnings("ignore::thali.DataWarning")
def test_small_carts_of_later_real_baskets_are_completed_better_than_by_counting(real_data):
    earlier, later = raw_baskets("Ta-Feng")
    train = thali.read_baskets(earlier[:20_000], layout="lists")
    test, n_items = read_carts(later, train.items)[0], len(train.items)
    scorers = fitted(thali.BasketModel(), train.sets, n_items), fit_counts(train.sets, n_items)
    ours, counts = (cart_ranks(score, test, 1, 3000) for score in scorers)
    assert (ours - counts).mean() > 2 * (ours - counts).std() / np.sqrt(len(ours))
