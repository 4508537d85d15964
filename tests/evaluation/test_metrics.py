import numpy as np
import pytest
from scipy import stats
from sklearn import calibration
from sklearn import metrics as sk

from thali.evaluation import metrics
from thali.evaluation.results import written
from thali.numerics.arrays import starts_of
from thali.numerics.rows import Rows


def rows(lists):
    return Rows(starts_of([len(row) for row in lists]), np.concatenate(lists).astype(np.int32))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_auc_and_average_precision_match_scikit_learn_with_ties(rng):
    positive = rng.random(500) < 0.3
    scores = (positive + rng.normal(size=500)).round(1)
    assert metrics.auc(scores, positive).value == pytest.approx(sk.roc_auc_score(positive, scores))
    assert metrics.average_precision(scores, positive, rng).value == pytest.approx(
        sk.average_precision_score(positive, scores)
    )


def test_standard_errors_match_the_spread_over_repeats(rng):
    positive, users = np.arange(400) < 150, np.arange(400) // 10
    repeats = []
    for _ in range(200):
        scores, errors = positive + rng.normal(size=400), rng.normal(size=400) + rng.normal(size=40)[users]
        ranked = [metrics.auc(scores, positive), metrics.average_precision(scores, positive, rng)]
        repeats.append([*ranked, metrics.mean(errors, users), metrics.rmse(errors, users)])
    values, errors = np.transpose([[each[:2] for each in repeat] for repeat in repeats])
    np.testing.assert_allclose(errors.mean(axis=1), values.std(axis=1), rtol=0.25)


def test_rating_errors(rng):
    truth, guess = rng.integers(1, 6, (2, 300))
    assert metrics.rmse(guess - truth).value == pytest.approx(sk.root_mean_squared_error(truth, guess))
    assert metrics.nmae(guess - truth, np.arange(1.0, 6)).value == pytest.approx(
        sk.mean_absolute_error(truth, guess) / 1.6
    )


def test_calibration(rng):
    chances = rng.random(2000)
    happened = rng.random(2000) < chances**2
    shares, means = calibration.calibration_curve(happened, chances, n_bins=10)
    *found, counts = metrics.reliability(chances, happened)
    np.testing.assert_allclose(found, [means, shares])
    assert metrics.calibration_error(chances, happened).value == pytest.approx(counts @ abs(means - shares) / 2000)


def test_two_held_out_items_in_the_top_ten():
    scores = metrics.list_metrics(rows([range(10)]), rows([[1, 7]]), 10)
    assert [scores[f"{name}@10"].value for name in ("precision", "recall", "hits", "mrr")] == [0.2, 1, 1, 0.5]


def test_ndcg_matches_scikit_learn(rng):
    scores, relevant = rng.random((40, 30)), rng.random((40, 30)) < 0.25
    relevant[:, 0] = True
    found = metrics.list_metrics(rows(np.argsort(-scores)[:, :5]), rows([np.flatnonzero(row) for row in relevant]), 5)
    assert found["ndcg@5"].value == pytest.approx(sk.ndcg_score(relevant, scores, k=5))


def test_ties_share_their_mean_rank(rng):
    scores, hidden = rng.integers(0, 4, (50, 8)), rng.integers(0, 8, 50)
    best, worst = metrics.rank_span(scores, hidden)
    np.testing.assert_array_equal((best + worst) / 2, stats.rankdata(-scores, axis=1)[np.arange(50), hidden])
    assert metrics.chance_within(np.array([1, 1, 2]), np.array([1, 4, 2]), 1).tolist() == [1, 0.25, 0]


def test_coverage_and_variety():
    holders = rows([[0, 1], [0, 1], [2], [3]])
    scores = metrics.catalogue_metrics(rows([[0, 1, 2]]), 4, holders, 3)
    assert (scores["coverage@3"].value, scores["variety@3"].value) == (0.75, pytest.approx(2 / 3))


def test_sums_of_money_are_written_in_full():
    assert written("value@10", 12345.678, 250.4) == "12,345.68 ± 250"
    assert written("mrr vs popularity", 0.02, 0.02) == "+0.0200 ± 0.020"
