import numpy as np
import pytest

from thali.baskets.fit import corpus
from thali.baskets.fit.completion.pair_terms import PairTerms
from thali.baskets.fit.pairs import cooccurrence
from thali.model.run import Run
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


def dense(rows):
    matrix = np.zeros((len(rows), len(rows)))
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
    monkeypatch.setattr(cooccurrence, "_BLOCK_WORK", 2000)
    weights = np.minimum(32 / held.sum(axis=1), 1)
    expected = (held.T * weights) @ held * (1 - np.eye(70))
    baskets = corpus_of(held)
    partners = baskets.partners
    np.testing.assert_allclose(dense(partners.pairs), expected * (expected > 1), rtol=1e-5)
    recounted = sum(cooccurrence.count_pairs(pieces, partners.pairs) for pieces in baskets.pieces)
    np.testing.assert_allclose(recounted, partners.pairs.values, rtol=1e-5)
    np.testing.assert_allclose(
        partners.rates * (partners.rates.sum() - partners.rates), expected.sum(axis=1), rtol=1e-4
    )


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
