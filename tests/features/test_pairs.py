import numpy as np
import pytest

from thali.features import pairs
from thali.features.pairs import PairCounter, added
from thali.numerics.rows import Rows


@pytest.fixture
def held():
    rng = np.random.default_rng(0)
    return rng.random((400, 70)) < rng.beta(1, 5, (400, 1))


def rows_of(held):
    return Rows.from_pairs(*np.nonzero(held), len(held))


def dense(rows):
    assert len(np.unique(rows.keys())) == len(rows.indices)
    matrix = np.zeros((len(rows), 70, rows.data.shape[1]))
    matrix[rows.owners(), rows.indices] = rows.data
    return matrix


def gram(held, weights):
    return np.einsum("gi,gj,gw->ijw", held * 1.0, held * 1.0, weights) * (1 - np.eye(70))[..., None]


@pytest.mark.parametrize("width", [1, 2])
def test_counts_match_the_dense_product_however_they_are_cut(held, width, monkeypatch):
    monkeypatch.setattr(pairs, "BLOCK_PAIRS", 500)
    weights = np.random.default_rng(1).random((400, width)) * (np.arange(400) % 9 > 0)[:, None]
    counters = [PairCounter.of(rows_of(held[half::2]), 70, weights[half::2]) for half in range(2)]
    blocks = counters[0].blocks()
    found = Rows.stacked([added([counter.count(block) for counter in counters], 70) for block in blocks])
    assert len(blocks) > 5
    np.testing.assert_allclose(dense(found), gram(held, weights), rtol=1e-5)


def test_the_top_partners_are_the_best_after_scaling(held):
    rng = np.random.default_rng(1)
    weights, scales = rng.random(400), rng.random(70)
    found = PairCounter.of(rows_of(held), 70, weights).top(slice(10, 30), 5, scales)
    expected = np.argsort(-gram(held, weights[:, None])[10:30, :, 0] * scales)[:, :5]
    np.testing.assert_array_equal(found.indices.reshape(20, 5), expected)


def test_a_stride_counts_for_what_it_skips():
    held = np.random.default_rng(2).random((6000, 70)) < np.linspace(0.2, 0.8, 70)
    counter = PairCounter.of(rows_of(held), 70, np.ones(6000), most_groups=2000, most_members=20)
    found, expected = dense(counter.count(slice(0, 70))), gram(held, np.ones((6000, 1)))
    assert found.sum() == pytest.approx(expected.sum(), rel=0.01)
    assert 0.005 < np.abs(found - expected).sum() / expected.sum() < 0.08
