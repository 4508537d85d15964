"""Ratings as they come: bots, thin histories and counts."""

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr

import thali
from thali.ratings import PMF
from thali.ratings.fit.sampling.sampler import SweepPlan


def quick(**settings):
    return thali.RatingModel(effort="quick", **settings)


def fives(users, items):
    users, items = np.broadcast_arrays(users, items)
    return pl.DataFrame({"user": users, "item": items, "rating": np.full(len(users), 5.0)})


ODD = {
    "a bot": fives(9000, np.arange(1000, 4000)),
    "bots that share their items": fives(9000 + np.arange(3000) % 3, 1000 + np.arange(3000) // 3),
    "bots with their own items": fives(9000 + np.arange(3000) % 10, np.arange(1000, 4000)),
    "an item with one-off raters": fives(np.arange(1000, 4000), 9000),
}


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize("make", [quick, lambda: PMF(iterations=3)], ids=["RatingModel", "PMF"])
def test_an_odd_row_leaves_everyone_elses_predictions_alone(planted, make, odd):
    with pytest.warns(thali.DataWarning, match="had ratings with only"):
        model = make().fit(pl.concat([planted.train, ODD[odd]]))
    clean, pairs = make().fit(planted.train), (planted.test["user"], planted.test["item"])
    assert np.array_equal(model.predict(*pairs), clean.predict(*pairs))
    assert model.predict(ODD[odd]["user"], ODD[odd]["item"]).mean() > 4.3
    lists, clean_lists = (each.recommend(clean.users_) for each in (model, clean))
    assert len(lists.join(clean_lists, on=["user", "item"])) > 0.97 * len(lists)


def test_a_bot_that_also_rates_known_items_stays_in_the_fit(planted, rmse):
    with pytest.warns(thali.DataWarning, match="3,000 items had ratings with only 1 user"):
        model = quick().fit(pl.concat([planted.train, ODD["a bot"], fives(9000, np.arange(100))]))
    assert rmse(model, planted.test) < 1.02 * rmse(quick().fit(planted.train), planted.test)
    assert sorted(model.recommend(9000, n=100)["item"]) == list(range(100, 120))


def long_tailed(per_user, n_users=2500, n_items=800):
    """Return made-up ratings of items with long-tailed popularity, and the chance that a user picks and likes each."""
    rng = np.random.default_rng(per_user)
    quality, leniency = rng.normal(0, 0.5, n_items), rng.normal(0, 0.5, n_users)
    chances = np.where(np.arange(4)[:, None] == np.arange(n_items) % 4, 2, 1) / (np.arange(n_items) + 20)
    chances = (chances / chances.sum(axis=1, keepdims=True))[np.arange(n_users) % 4]
    item = np.argsort(rng.exponential(size=chances.shape) / chances)[:, :per_user].ravel()
    user, means = np.arange(n_users).repeat(per_user), 3.6 + leniency[:, None] + quality
    rating = np.rint(means[user, item] + rng.normal(0, 0.9, len(user))).clip(1, 5)
    return pl.DataFrame({"user": user, "item": item, "rating": rating}), chances * ndtr((means - 3.5) / 0.9)


@pytest.mark.parametrize("per_user", [1, 2, 4, 20])
def test_thin_data_does_not_lose_to_the_most_liked(per_user):
    # There is next to nothing to learn beyond popularity, so a tie is the most to hope for.
    train, hits = long_tailed(per_user)
    model = quick().fit(train)
    lists = model.recommend(model.users_)
    likes = np.tile(np.bincount(train["item"], train["rating"] >= 4, hits.shape[1]), (len(hits), 1))
    likes[train["user"], train["item"]] = -1
    plain = np.take_along_axis(hits, np.argsort(-likes)[:, :10], axis=1).sum()
    assert hits[lists["user"], lists["item"]].sum() > 0.975 * plain


def test_on_thin_half_stars_a_stranger_gets_the_most_liked():
    train = long_tailed(2)[0]
    train = train.with_columns(rating=pl.col("rating") - 0.5 * (pl.int_range(pl.len()) % 3 == 0))
    listed = quick().fit(train).recommend_for({}, n=30)["item"]
    likes = np.bincount(train["item"], train["rating"] >= 4)
    assert likes[listed].sum() > 0.99 * np.sort(likes)[-30:].sum()


def test_thin_users_biases_are_as_spread_as_they_were_planted():
    train, _ = long_tailed(2)
    prior = quick().fit(train)._record.factors.users.prior
    assert 0.35 < np.linalg.inv(prior.precision)[0, 0] ** 0.5 < 0.75  # 0.5 / 0.9, in units of the noise


def test_in_sparse_data_an_unknown_item_is_taken_for_a_rare_one(planted):
    rare = pl.DataFrame({"user": np.arange(600), "item": np.arange(1000, 1600), "rating": 1.0 + np.arange(600) % 2})
    model = quick().fit(pl.concat([planted.train, rare]))
    with pytest.warns(thali.DataWarning, match="unknown"):
        assert model.predict(model.users_, "unseen").mean() < 2.4  # the mean rating is 3.1


def test_small_data_gets_a_longer_chain():
    plan = SweepPlan(32, 80, 12, most_sweeps=240)
    sizes = (100_000, 1000, 2000), (500_000, 4000, 2000), (25_000_000, 160_000, 60_000)
    small, middling, large = (plan.fitted_to(*size).sweeps for size in sizes)
    assert 240 == small > middling > large == 80


def test_counts_get_a_liking_that_half_of_them_reach(planted):
    plays = planted.noisy.select("user", "item", rating=(3 + 2 * pl.col("noisy")).exp().ceil())
    with pytest.warns(thali.DataWarning) as notes:
        model = quick().fit(plays)
    assert any("so liking starts at" in str(note.message) for note in notes)
    assert (plays["rating"] >= model.liked_).mean() == pytest.approx(0.5, abs=0.05)
    assert "disliked up to" not in model.info()["property"]
    with pytest.warns(thali.DataWarning) as notes:
        quick(liked=plays["rating"].quantile(0.998)).fit(plays)
    assert any("count as liking" in str(note.message) for note in notes)


@pytest.mark.parametrize(
    ("values", "most"), [([1, 2, 3, 4, 5], "2"), (np.arange(1, 11) / 2, "2"), (range(1, 11), "4"), ([-1, 1], "-1")]
)
def test_the_low_end_of_a_scale_is_disliking(values, most):
    ratings = [(user, item, values[(user + item) % len(values)]) for user in range(10) for item in range(10)]
    assert dict(quick().fit(ratings).info().rows())["disliked up to"] == most
