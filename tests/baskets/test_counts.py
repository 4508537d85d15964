import numpy as np
import pytest

from thali.baskets.fit import corpus
from thali.baskets.fit.completion.pair_terms import PairTerms
from thali.features import pairs
from thali.features.relations.counts import BasketCounts
from thali.model.run import Run
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


def dense(rows):
    matrix = np.zeros((len(rows), len(rows), *rows.data.shape[1:]))
    matrix[rows.owners(), rows.indices] = rows.values
    return matrix


@pytest.fixture
def held():
    rng = np.random.default_rng(0)
    held = rng.random((400, 70)) < rng.beta(1, 5, (400, 1))
    return held[held.any(axis=1)]


def corpus_of(held):
    return corpus.Corpus.of(Rows.from_pairs(*np.nonzero(held), len(held)), held.shape[1], Run(0, Workers(2)))


@pytest.mark.parametrize("shard_entries", [10**6, 700])
def test_counts_match_the_dense_product_however_they_are_cut(held, shard_entries, monkeypatch):
    monkeypatch.setattr(corpus, "_SHARD_ENTRIES", shard_entries)
    monkeypatch.setattr(pairs, "BLOCK_PAIRS", 500)
    sizes, baskets = held.sum(axis=1), corpus_of(held)
    weights = np.column_stack([sizes**0, np.minimum(32 / sizes, 1), 1 / np.maximum(sizes - 1, 1)])
    expected = np.einsum("bi,bj,bw->ijw", held * 1.0, held * 1.0, weights) * (1 - np.eye(70))[..., None]
    found, rates = dense(baskets.pair_counts.partners(np.arange(70))), baskets.partners.rates
    np.testing.assert_array_equal(found[..., 0], expected[..., 0])
    np.testing.assert_allclose(found, expected, rtol=0.032)
    np.testing.assert_allclose(dense(baskets.partners.pairs), found[..., 1] * (found[..., 1] > 1))
    np.testing.assert_allclose(rates * (rates.sum() - rates), expected[..., 1].sum(axis=1), rtol=1e-4)


def test_plain_rows_may_be_empty_repeat_an_item_or_leave_one_out():
    counts = BasketCounts.of(Rows(np.array([0, 3, 3, 5]), np.array([2, 0, 2, 0, 2], np.int32)), 4, np.arange(3.0))
    assert (counts.pairs.n_baskets, counts.pairs.counts.tolist()) == (2, [2, 0, 2, 0])
    assert dense(counts.pairs.partners(np.arange(4)))[0, :, 0].tolist() == [0, 0, 2, 0]
    assert np.isfinite(counts.standing).all()
    assert counts.relations.contexts.sizes[[1, 3]].tolist() == [0, 0]
    assert not len(BasketCounts.of(Rows.empty(0), 4, np.zeros(0)).relations.substitutes.indices)


def test_long_baskets_are_cut_without_losing_an_item():
    (pieces,) = corpus_of(np.ones((2, 600), bool)).pieces
    assert pieces.sizes.tolist() == [200] * 6
    assert (np.bincount(pieces.indices) == 2).all()


def test_pair_terms_are_symmetric_and_ignore_held_out_baskets(held):
    held[:, 1] = held[:, 0]
    partners = corpus_of(held).partners
    terms = PairTerms.of(partners, np.zeros_like(partners.pairs.values), 1)
    assert terms.pairs[0][0] == 1
    np.testing.assert_array_equal(terms.pairs.indices[terms.mirrors], terms.pairs.owners())
    matrix = dense(terms.finished(terms.first_values))
    np.testing.assert_array_equal(matrix, matrix.T)
    assert not len(PairTerms.of(partners, partners.pairs.values, 1).strengths)
