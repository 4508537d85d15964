"""The second stage of completion: its counts, its regression, and what it does for small carts and rare items."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import thali
from benchmarks.baskets import cart_ranks, fit_counts, fitted, raw_baskets
from benchmarks.baskets_scale import made_up_baskets
from thali.baskets.fit.completion import reranking
from thali.baskets.fit.corpus import Corpus
from thali.baskets.record.carts import WHOLE, cut_carts
from thali.data.carts import read_carts
from thali.model.run import Run
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


@pytest.fixture(scope="module")
def baskets():
    return thali.read_baskets(made_up_baskets(1500, 300))


@pytest.fixture(scope="module")
def flic(baskets):
    return thali.BasketModel().fit(baskets)._record.distribution


def co_purchases(sets, n_items):
    run = Run(0, Workers(1))
    return reranking.CoPurchases.of(Corpus.of(sets, n_items, run), run)


def dense(rows):
    return rows.matrix(len(rows), rows.data).toarray()


def test_neighbours_are_the_largest_weighted_counts(baskets):
    held = baskets.sets.matrix(300).toarray()
    exact = (held.T / np.sqrt(np.maximum(held.sum(axis=1) - 1, 1))) @ held * (1 - np.eye(300))
    found = dense(co_purchases(baskets.sets, 300).neighbours)
    np.testing.assert_allclose(found, exact * (found > 0), rtol=1e-4)
    np.testing.assert_allclose(np.sort(found)[:, -100:], np.sort(exact)[:, -100:], rtol=2e-3)


def test_held_out_baskets_leave_no_trace_in_the_counts(baskets):
    several = baskets.sets.take(np.flatnonzero(baskets.sets.sizes > 1))
    held_out, rest = (several.take(rows) for rows in np.split(np.arange(len(several)), [200]))
    found, wanted = co_purchases(several, 300).without(held_out), co_purchases(rest, 300)
    np.testing.assert_allclose(found.sums, wanted.sums, atol=1e-8)
    listed = dense(found.neighbours)
    assert np.abs(listed - dense(wanted.neighbours))[listed > 0].mean() < 0.002  # but for ties at the end of a list


def test_the_regression_finds_planted_coefficients():
    rng = np.random.default_rng(0)
    offsets, features = rng.standard_normal((4000, 20), np.float32), rng.standard_normal((4000, 20, 10), np.float32)
    planted = rng.uniform(-0.5, 0.5, 10)
    targets = softmax(offsets + features @ planted, axis=1).astype(np.float32)
    np.testing.assert_allclose(reranking.softmax_regression(offsets, features, targets), planted, atol=0.02)
    assert not reranking.softmax_regression(offsets, features, softmax(offsets, axis=1)).any()


def test_only_the_shortlist_is_reranked_and_it_keeps_its_probability(baskets, flic):
    carts = cut_carts(baskets.sets.take(np.flatnonzero(baskets.sets.sizes > 1)[:40]), 3, np.random.default_rng(0))[0]
    before, after = (model.gains(carts) for model in (replace(flic, reranker=None), flic))
    before[carts.owners(), carts.indices] = -np.inf
    np.testing.assert_allclose(np.exp(after).sum(axis=1), 1, rtol=1e-4)
    changed = (~np.isclose(np.exp(after), softmax(before, axis=1), rtol=1e-4)).sum(axis=1)
    assert 40 < changed.min() <= changed.max() <= 48
    np.testing.assert_allclose(flic.gains(carts.take(np.array([7])))[0], after[7], atol=1e-4)


def test_crafted_rerankers_are_refused(flic):
    reranker = flic.reranker
    for change in (
        {"shares": 0 * reranker.shares},
        {"coefficients": reranker.coefficients[1:]},
        {"neighbours": replace(reranker.neighbours, indices=reranker.neighbours.indices + 1)},
        {"neighbours": replace(reranker.neighbours, values=-reranker.neighbours.data)},
    ):
        with pytest.raises(ValueError, match="not valid"):
            replace(flic, reranker=replace(reranker, **change)).check(300)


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
    assert np.mean(kept) > 0.9  # none, without the reranker


@pytest.mark.filterwarnings("ignore::thali.DataWarning")
def test_small_carts_of_later_real_baskets_are_completed_better_than_by_counting(real_data):
    earlier, later = raw_baskets("Ta-Feng")
    train = thali.read_baskets(earlier[:20_000], layout="lists")
    test, n_items = read_carts(later, train.items)[0], len(train.items)
    scorers = fitted(thali.BasketModel(), train.sets, n_items), fit_counts(train.sets, n_items)
    ours, counts = (cart_ranks(score, test, 1, 3000) for score in scorers)
    assert (ours - counts).mean() > 2 * (ours - counts).std() / np.sqrt(len(ours))
