"""A dislike only lowers items, and most of all those that go with it."""

import numpy as np
import polars as pl
import pytest

import thali
from thali.ratings import PMF


def scores(lists):
    return lists.sort("item")["score"].to_numpy()


@pytest.mark.parametrize("seed", range(8))
def test_a_dislike_raises_no_score_and_lets_nothing_pass_an_item_less_close_to_it(any_model, seed):
    rng, record = np.random.default_rng(seed), any_model._record
    disliked, *rated = rng.choice(120, rng.choice([1, 3, 8, 40]), replace=False).tolist()
    ratings, others = {item: rng.integers(3, 6) for item in rated}, np.setdiff1d(range(120), [disliked, *rated])
    before = scores(any_model.recommend_for(ratings, n=120, exclude=[disliked]))
    factors = scores(any_model.recommend_for(ratings | {disliked: rng.integers(1, 3)}, n=120)) / before
    assert factors.max() <= 1 + 1e-4
    cosines = (record.closeness.rows @ record.closeness.rows[disliked])[others]
    pairs = np.isin(others, record.closeness.neighbours[disliked])
    is_closer = (cosines[:, None] >= cosines) & (pairs[:, None] >= pairs) & (cosines > 0)
    assert (factors[:, None] <= factors * (1 + 1e-4))[is_closer].all()


def test_no_item_scores_more_than_it_would_without_a_users_dislikes(planted, any_model):
    for _, rows in planted.train.filter(pl.col("user") < 10).group_by("user"):
        ratings = dict(rows.select("item", "rating").rows())
        rest = {item: rating for item, rating in ratings.items() if rating > 2}
        without = any_model.recommend_for(rest, n=120, exclude=list(ratings))
        assert (scores(any_model.recommend_for(ratings, n=120)) <= scores(without) * (1 + 1e-4)).all()


def test_a_known_users_new_dislike_lowers_its_neighbours_and_raises_none_of_them(any_model):
    for user in range(6):
        disliked = any_model.recommend(user)["item"][0]
        before = any_model.recommend(user, n=120, exclude=[disliked]).sort("item")
        after = any_model.updated([(user, disliked, 1)]).recommend(user, n=120).sort("item")
        is_near = before["item"].is_in(any_model._record.closeness.neighbours[disliked].tolist())
        assert (after["score"] < 0.99 * before["score"]).equals(is_near, check_names=False)
        assert (after["rank"] >= before["rank"]).filter(is_near).all()


@pytest.fixture(scope="module")
def sequels():
    """Items 0 to 5 are a series, which is watched whole or not at all, and is loved or hated."""
    rng = np.random.default_rng(0)
    rows = [(user, item, rng.choice([3, 4, 5])) for user in range(300) for item in 6 + rng.permutation(40)[:6]]
    series = [(user, item) for user in range(120) for item in range(6)]
    return rows + [(user, item, rng.choice([1, 2] if user % 2 else [4, 5], p=[0.6, 0.4])) for user, item in series]


@pytest.mark.parametrize("model", [thali.RatingModel(effort="quick"), PMF()], ids=["RatingModel", "PMF"])
def test_dislikes_send_a_series_to_the_end_and_are_no_reasons(sequels, model):
    model.fit(sequels)
    assert set(model.recommend_for({0: 5, 1: 5, 2: 5}, n=3)["item"]) == {3, 4, 5}
    everything = model.recommend_for({0: 1, 1: 1, 2: 1}, n=100)
    assert set(everything["item"][-3:]) == {3, 4, 5}
    assert everything["rating"][-3:].max() < 2.5 < everything["rating"][0]
    later = model.updated([(500, 0, 1), (500, 1, 3), (500, 2, 5)])
    assert later.explain(500, 4).select("item", "rating").rows() == [(2, 5)]
