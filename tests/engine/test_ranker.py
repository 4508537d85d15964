import numpy as np
import pytest

from thali.engine._network import list_errors
from thali.engine.examples import Examples
from thali.engine.ranker import Ranker
from thali.numerics.threads import Workers

NAMES = ("a", "b", "c")


def test_errors_are_the_slopes_of_the_loss():
    rng = np.random.default_rng(0)
    odds, labels = rng.normal(size=(12, 2)), rng.random((12, 2)) < 0.4
    weights, groups, pointwise = rng.uniform(1, 3, 12), rng.integers(3, size=12), rng.random((2, 2))
    errors = np.empty((12, 2), np.float32)

    def loss(odds):
        chances = 1 / (1 + np.exp(-odds))
        arrays = (np.float32(each) for each in (chances, labels, weights))
        listwise = list_errors(np.array([0, 7, 12]), *arrays, np.uint8(groups), np.float32(pointwise), errors)
        logistic = -np.log(np.where(labels, chances, 1 - chances)) * weights[:, None]
        return listwise + (logistic * pointwise.repeat([7, 5], axis=0)).sum()

    steps = 0.01 * np.eye(24).reshape(24, 12, 2)
    slopes = [(loss(odds + step) - loss(odds - step)) / 0.02 for step in steps]
    loss(odds)
    assert errors.ravel() == pytest.approx(slopes, abs=2e-3)


def test_it_recovers_true_chances_from_a_weighted_sample():
    rng = np.random.default_rng(0)
    columns = rng.lognormal(size=(200_000, 3)).astype(np.float32)
    truth = 1 / (1 + np.exp(3 - np.log(columns[:, 0]) - (columns[:, 1] > 1) * np.log(columns[:, 2])))
    labels = rng.random(len(truth)) < truth
    kept = labels | (rng.random(len(truth)) < 0.25)
    sizes, weights = kept.reshape(-1, 50).sum(axis=1), np.where(labels, 1, 4)[kept].astype(np.float32)
    groups, counts = np.ones(kept.sum(), np.uint8), np.ones((len(sizes), 2), np.float32)
    lists = Examples(sizes, columns[kept], np.float32(labels[kept, None].repeat(2, axis=1)), weights, groups, counts)
    ranker, _ = Ranker.fit(lists, NAMES, 0, Workers(1))
    ranker.check(2)
    chances = 1 / (1 + np.exp(-ranker.log_odds(columns, NAMES)))
    assert chances.sum() == pytest.approx(truth.sum(), rel=0.08)
    assert np.corrcoef(chances, truth)[0, 1] > 0.95
    assert np.array_equal(ranker.log_odds(columns[5:8, ::-1].copy(), NAMES[::-1]), ranker.log_odds(columns, NAMES)[5:8])


def test_the_networks_learn_what_the_prior_misses():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(40_000, 3)).astype(np.float32)
    truth = 2 * columns[:, 0] + columns[:, 1] - 5
    labels = np.float32(rng.random(len(truth)) < 1 / (1 + np.exp(-truth)))[:, None]
    ones = np.ones(len(truth), np.float32)
    lists = Examples(np.full(1000, 40), columns, labels, ones, np.uint8(ones), ones[:1000, None])
    assert np.array_equal(Ranker.linear({"a": 2}).log_odds(columns, NAMES), 2 * columns[:, 0])
    ranker, _ = Ranker.fit(lists, NAMES, 0, Workers(1), prior={"a": 2})
    slopes = np.linalg.lstsq(np.column_stack([columns, ones]), ranker.log_odds(columns, NAMES))[0]
    assert slopes[:3] == pytest.approx([2, 1, 0], abs=0.3)


def test_a_mixed_ranker_lies_between_two_of_any_size_and_features():
    rng = np.random.default_rng(0)
    columns, names, ones = rng.lognormal(size=(400, 3)).astype(np.float32), ("a", "b", "c"), np.ones(400, np.float32)
    labels = (columns[:, :1] > columns[:, 2:]).astype(np.float32)
    examples = Examples(np.full(40, 10), columns, labels, ones, ones.astype(np.uint8), ones[:40, None])
    one, _ = Ranker.fit(examples._replace(columns=columns[:, :2]), names[:2], 0, Workers(1), members=1, units=(32, 16))
    other, _ = Ranker.fit(examples, names, 0, Workers(1))
    (mixed := one.mixed(other, 0.25)).check(1)
    expected = 0.75 * one.log_odds(columns, names) + 0.25 * other.log_odds(columns, names)
    np.testing.assert_allclose(mixed.log_odds(columns, names), expected, atol=1e-4)
