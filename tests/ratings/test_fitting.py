import numpy as np
import polars as pl
import pytest

import thali
from thali.model.run import Run
from thali.numerics import memory, regression
from thali.ratings.fit.sampling import sampler

pytestmark = pytest.mark.filterwarnings("ignore:.*predicted as for a typical", "error::RuntimeWarning")


def quick(**settings):
    return thali.RatingModel(effort="quick", **settings)


def test_it_nears_the_noise_and_finds_the_planted_dimensions(planted, fitted, rmse):
    assert rmse(fitted, planted.test) < 0.63  # the noise, rounded, is 0.55; the ratings' deviation is 1.08
    assert fitted.n_dimensions_ == 3


def test_max_margin_is_nearly_as_good(planted, fitted, rmse):
    model = thali.RatingModel(likelihood="max-margin").fit(planted.train)
    assert rmse(model, planted.test) < rmse(fitted, planted.test) + 0.03


def test_chances_are_calibrated(planted, fitted):
    test = planted.test
    chances = fitted.predict_proba(test["user"], test["item"])[:, 3:].sum(axis=1)
    for centre in (0.2, 0.5, 0.8):
        near = np.abs(chances - centre) < 0.1
        error = np.sqrt(centre * (1 - centre) / near.sum())  # of the test ratings; the fit's own is a tenth of it
        assert (test["rating"].to_numpy()[near] >= 4).mean() == pytest.approx(chances[near].mean(), abs=4 * error)


@pytest.mark.parametrize(
    ("least", "most", "step", "liked"),
    [(0, 1, 1, 1), (-1, 1, 2, 1), (0.5, 5, 0.5, 4), (1, 10, 1, 8), (0, 100, 1, 70), (-10, 10, 0.01, 4)],
)
@pytest.mark.parametrize("likelihood", ["probit", "max-margin"])
def test_any_scale_fits(planted, rmse, least, most, step, liked, likelihood):
    share = (planted.noisy["noisy"].to_numpy() / 5 + 0.5).clip(0, 1)
    frame = planted.noisy.select("user", "item", rating=least + np.rint(share * (most - least) / step) * step)
    test = frame.gather_every(10)
    model = quick(likelihood=likelihood).fit(frame.join(test, on=["user", "item"], how="anti"))
    assert len(model.levels_) == min(frame["rating"].n_unique(), 21)
    assert liked <= model.liked_ < liked + 0.05 * (most - least)
    predicted = model.predict(test["user"], test["item"])
    assert least <= predicted.min() and predicted.max() <= most
    assert np.isin(model.predict_level(test["user"], test["item"]), frame["rating"]).all()
    assert rmse(model, test) < (0.8 if len(model.levels_) == 2 else 0.62) * test["rating"].std()


def test_ratings_that_are_all_the_same_point_to_baskets():
    with pytest.raises(thali.InputError, match=r"Every rating is 1.*basket"):
        quick().fit([("a", "x", 1), ("a", "y", 1), ("b", "x", 1)])


@pytest.mark.parametrize("liked", [1, 5.5])
def test_liked_must_split_the_scale(planted, liked):
    with pytest.raises(thali.InputError, match="liked must be above"):
        quick(liked=liked).fit(planted.train)


@pytest.mark.parametrize(
    "ratings",
    [
        [("a", "x", 1), ("a", "y", 5)],
        [("a", "x", 1), ("b", "x", 5)],
        [(user, user, 1 + user % 5) for user in range(50)],
        [(user, item, 5 if user or item else 1) for user in range(20) for item in range(5)],
        [(user, item, 10.0 ** ((user * item) % 9) + user) for user in range(20) for item in range(5)],
    ],
)
@pytest.mark.parametrize("likelihood", ["probit", "max-margin"])
@pytest.mark.filterwarnings("ignore:.*(liking|counts|far from|no two|one rating)")
def test_tiny_and_lopsided_data_give_a_valid_model(ratings, likelihood, tmp_path):
    thali.RatingModel(likelihood=likelihood).fit(ratings).save(tmp_path / "model.thali")
    model, (user, item, rating) = thali.load(tmp_path / "model.thali"), ratings[0]
    novel = 999 if isinstance(item, int) else "novel"
    model = model.updated([("new", item, rating), (user, novel, rating)])
    assert np.isfinite(model.predict(model.users_, item)).all()
    for table in (model.recommend("new"), model.recommend_for({item: rating}), model.similar(item)):
        assert len(table) == min(10, len(model.items_) - 1) and table["score"].is_finite().all()
    assert model.explain(user, novel)["score"].is_finite().all()


def test_threads_and_blocks_do_not_change_the_model(planted, monkeypatch):
    pairs = planted.test["user"], planted.test["item"]
    expected = quick(n_jobs=1).fit(planted.train).predict(*pairs)
    monkeypatch.setattr(regression, "_BLOCK", 1000)
    assert (quick(n_jobs=3).fit(planted.train).predict(*pairs) == expected).all()


@pytest.mark.parametrize("stop", [2, 7])
def test_a_stopped_fit_resumes_to_the_same_model(planted, tmp_path, monkeypatch, stop):
    sweep, keep, done = sampler.sweep, Run.keep, []

    def stopping(*arguments):
        done.append(arguments[-2])
        if len(done) == stop + 1:
            raise KeyboardInterrupt
        return sweep(*arguments)

    unbroken = quick().fit(planted.train, item_features=planted.items)
    monkeypatch.setattr(sampler, "sweep", stopping)
    monkeypatch.setattr(Run, "keep", lambda *arguments, done: keep(*arguments, done=True))
    options = {"item_features": planted.items, "checkpoint": tmp_path / "state"}
    with pytest.raises(KeyboardInterrupt):
        quick().fit(planted.train, **options)
    resumed = quick().fit(planted.train, **options)
    assert done[stop : stop + 2] == [stop, stop]
    assert resumed.recommend(resumed.users_).equals(unbroken.recommend(resumed.users_))
    assert resumed.trace_.equals(unbroken.trace_)
    with pytest.raises(thali.InputError, match="other data"):
        quick().fit(planted.train, checkpoint=tmp_path / "state")


def test_a_fit_that_cannot_fit_in_memory_is_refused(planted, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 100_000)
    with pytest.raises(thali.InputError, match="GB of memory"):
        quick().fit(planted.train)


@pytest.mark.parametrize(("side", "table"), [("item", "items"), ("user", "users")])
def test_features_stand_in_for_ratings_and_noise_does_no_harm(planted, rmse, side, table):
    withheld, real = pl.col(side) % 5 == 0, getattr(planted, table)
    train, cold, warm = planted.train.filter(~withheld), planted.train.filter(withheld), planted.test.filter(~withheld)
    noise = real.with_columns(pl.col(side).shuffle(0))
    plain, informed, misled = (quick().fit(train, **{f"{side}_features": table}) for table in (None, real, noise))
    assert rmse(informed, cold) < 0.7 * rmse(plain, cold)
    assert rmse(informed, warm) < rmse(plain, warm)
    assert rmse(misled, cold) < 1.01 * rmse(plain, cold)
    assert rmse(misled, warm) < 1.01 * rmse(plain, warm)


def test_unrated_items_are_recommended_to_those_who_choose_their_kind(planted):
    model = quick().fit(planted.train.filter(pl.col("item") >= 20), item_features=planted.items)
    new = model.recommend(model.users_).filter(pl.col("item") < 20)
    assert len(new) > 600 and (new["item"] % 4 == new["user"] % 4).mean() > 0.4  # by chance, 0.25


def test_a_table_of_many_tags_is_reduced_and_still_helps(planted, rmse):
    tags = [
        "|".join([f"good={row['quality'] > 0}", *(f"{(row['item'] // 2, tag)}" for tag in range(5))])
        for row in planted.items.to_dicts()
    ]
    train, cold = planted.train.filter(pl.col("item") % 5 > 0), planted.train.filter(pl.col("item") % 5 == 0)
    model = quick().fit(train, item_features=planted.items.select("item", tags=pl.Series(tags)))
    assert rmse(model, cold) < 0.97 * rmse(quick().fit(train), cold)


def test_douban_is_as_accurate_as_myfm(real_data, rmse):
    ratings = pl.read_parquet(real_data / "sparse-ratings/douban.parquet")
    model = thali.RatingModel().fit(ratings.filter(split="train").drop("split"))
    assert rmse(model, ratings.filter(split="test")) < 0.7234


@pytest.mark.filterwarnings("ignore:.*by position")
def test_movielens_100k(real_data, rmse):
    folder = real_data / "movielens-100k"
    model = thali.RatingModel().fit(folder / "u1.base.gz")
    assert rmse(model, thali.read_ratings(folder / "u1.test").to_frame()) < 0.895
