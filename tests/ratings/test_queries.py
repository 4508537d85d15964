import datetime
import tracemalloc
import warnings

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr

import thali
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings.fit.grouped import Local
from thali.ratings.fit.pair_terms import pair_excesses
from thali.ratings.queries.tastes import folded_tastes

pytestmark = pytest.mark.filterwarnings("error")


def taste_groups(size, missing):
    """Half the users like A and B, and half C and D. With `missing`, each leaves one item unrated."""
    return [
        (f"u{user}", item, 5 if (user % 2 == 0) == (item in "AB") else 1)
        for user in range(size)
        for at, item in enumerate("ABCD")
        if not (missing and user // 2 % 4 == at)
    ]


@pytest.mark.parametrize(("size", "missing"), [(6, False), (40, False), (40, True)])
def test_a_newcomer_joins_a_taste_group(tmp_path, size, missing):
    thali.RatingModel().fit(taste_groups(size, missing)).save(tmp_path / "model.thali")
    model = thali.load(tmp_path / "model.thali")
    found = model.recommend_for({"A": 5, "C": 1})
    assert found["item"].to_list() == ["B", "D"] and found["rating"][0] > 3 > found["rating"][1]
    assert model.recommend_for({"C": 5, "A": 1})["item"].to_list() == ["D", "B"]
    assert model.recommend_for({"C": 1, "A": 5}).equals(found)
    assert model.similar("A")["item"][0] == "B"
    model.save(tmp_path / "after.thali")
    assert (tmp_path / "after.thali").read_bytes() == (tmp_path / "model.thali").read_bytes()


def test_the_three_predictions_agree(planted, fitted):
    pairs = planted.test["user"], planted.test["item"]
    chances = fitted.predict_proba(*pairs)
    assert chances.min() >= 0
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(chances @ fitted.levels_, fitted.predict(*pairs))
    assert (fitted.predict_level(*pairs) == fitted.levels_[(chances.cumsum(axis=1) < 0.5).sum(axis=1)]).all()
    assert (fitted.predict(3, [1, 2]) == fitted.predict([3, 3], [1, 2])).all()
    assert fitted.predict([], []).shape == (0,)
    with pytest.raises(thali.InputError, match="2 users and 3 items"):
        fitted.predict([1, 2], [1, 2, 3])


def test_strangers_get_the_known_sides_estimate(planted, fitted):
    means = planted.train.group_by("item").agg(pl.col("rating").mean())
    with pytest.warns(thali.DataWarning, match="unknown"):
        assert np.abs(fitted.predict("nobody", means["item"]) - means["rating"].to_numpy()).mean() < 0.1
        assert fitted.predict("nobody", "nothing")[0] == pytest.approx(planted.train["rating"].mean(), abs=0.05)
        assert np.isfinite(fitted.predict(fitted.users_, "nothing")).all()
        assert fitted.recommend([1, "nobody", 2], n=2)["user"].to_list() == ["1", "1", "nobody", "nobody", "2", "2"]
        fallback = fitted.recommend("nobody", unknown="fallback")
        assert fallback.drop("user", "rank").equals(fitted.recommend_for({"nothing": 5}, unknown="fallback"))
    for query in (lambda: fitted.recommend("nobody"), lambda: fitted.recommend_for({"nothing": 5})):
        with pytest.raises(thali.UnknownIdError):
            query()


def test_lists_hold_exactly_the_eligible_items():
    model = thali.RatingModel(effort="quick").fit(
        [("me", "a", 5), *(("you", item, 1 + at) for at, item in enumerate("abcde"))]
    )
    assert len(model.recommend("me", n=2, exclude=["b"])) == 2
    assert sorted(model.recommend("me", exclude=["b"])["item"]) == ["c", "d", "e"]
    assert model.recommend("me", candidates=["a", "d"])["item"].to_list() == ["d"]
    for empty in (model.recommend("you"), model.recommend([]), model.recommend("me", candidates=[])):
        assert empty.is_empty() and empty.schema == model.recommend("me").schema


def test_a_score_is_choice_times_liking_less_disliking(fitted):
    ratings = {0: 5, 4: 4, 8: 3, 9: 5}
    record, found = fitted._record, fitted.recommend_for(ratings, n=1000)
    ease, rated, items = record.ease, record.items.encode(list(ratings)), record.items.encode(found["item"])
    terms = ease.sources.astype(float) @ ease.targets(slice(None)).T
    terms[ease.pairs.owners(), ease.pairs.indices] += ease.pairs.values
    weights = np.array([1, 1, 2 / 3, 1])
    chosen = (np.maximum(weights @ terms[rated], 0) + record.popularity) / (weights.sum() + ease.popularity_weight)
    (row,), (variance,) = folded_tastes(record, fitted._history(ratings, "error"))
    side = record.factors.items
    leads, spreads = (
        row[0] + side.rows[items, 0] + side.rows[items, 1:] @ row[1:],
        (variance + side.variances[items]) ** 0.5,
    )
    liking, disliking = ndtr(leads / spreads), ndtr(-(leads + record.dislike_gap) / spreads)
    bearable = (1 - disliking) ** 2 * np.where(disliking > liking, 1e-6, 1)
    appeal = liking * (ease.dislike_weight * bearable + 1 - ease.dislike_weight)
    np.testing.assert_allclose(found["score"], chosen[items] * appeal, rtol=2e-3)


def test_lists_are_best_first_with_the_expected_rating(fitted):
    found = fitted.recommend(5, n=1000)
    assert found["score"].is_sorted(descending=True) and (found["rating"] == fitted.predict(5, found["item"])).all()
    assert fitted.recommend(fitted.users_).filter(user=5).equals(found.head(10))


def test_pair_terms_are_the_shrunk_entries_of_the_gram_matrix():
    rated = np.random.default_rng(0).random((200, 12)) < 0.3
    rated[:, 0] = True
    rows = Rows.from_pairs(*np.nonzero(rated), 200, np.zeros(rated.sum(), np.uint8))
    pairs = pair_excesses(Local(rows, Workers(1), by_user=True), rated.sum(0), np.full((12, 1), 0.5), 99, 0, Workers(1))
    damped = rated / rated.sum(1, keepdims=True) ** 0.25 / rated.sum(0) ** 0.25
    excess, variance = damped.T @ damped - 0.25, (damped**2).T @ damped**2
    expected = excess * np.maximum(1 - 2 * variance / excess**2, 0) * (1 - np.eye(12))
    found = np.zeros((12, 12))
    found[pairs.owners(), pairs.indices] = pairs.values
    np.testing.assert_allclose(found, expected, atol=1e-4)


def hits(lists, test):
    return len(lists.join(test.filter(pl.col("rating") >= 4), on=["user", "item"]))


def test_lists_beat_ranking_by_expected_rating(planted, fitted):
    everything = fitted.recommend(fitted.users_, n=1000)
    by_rating = everything.sort("rating", descending=True).group_by("user").head(10)
    assert hits(fitted.recommend(fitted.users_), planted.test) > 1.5 * hits(by_rating, planted.test)


def test_diversity_mixes_the_genres(fitted):
    def own_genre(diversity):
        lists = fitted.recommend(fitted.users_, n=5, diversity=diversity)
        return (lists["user"] % 4 == lists["item"] % 4).mean()

    assert own_genre(0) > own_genre(0.6) > own_genre(1)


def test_lists_for_many_users_need_no_array_of_all_pairs():
    rng = np.random.default_rng(0)
    user, item = np.repeat(np.arange(20_000), 3), rng.integers(0, 1666, 60_000) * 3 + np.tile([0, 1, 2], 20_000)
    model = thali.RatingModel(effort="quick", n_jobs=2).fit(
        pl.DataFrame({"user": user, "item": item, "rating": item % 5})
    )
    tracemalloc.start()
    lists = model.recommend(model.users_)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(lists) == 200_000 and peak < 20_000 * 5000 / 2


def test_explain_names_the_ratings_whose_removal_costs_most(planted, fitted):
    agreements = []
    for user in range(6):
        item = fitted.recommend(user)["item"][0]
        ratings = dict(planted.train.filter(user=user).select("item", "rating").iter_rows())
        reasons = fitted.explain(user, item, n=100)
        assert reasons["rating"].to_list() == [ratings[item] for item in reasons["item"]]
        assert reasons["rating"].min() >= 4 and (reasons["score"] > 0).all()
        left = [
            fitted.recommend_for({k: v for k, v in ratings.items() if k != out}, candidates=[item])["score"][0]
            for out in reasons["item"]
        ]
        agreements.append(np.corrcoef(reasons["score"], -np.log(left))[0, 1])
    assert np.mean(agreements) > 0.6


def test_similar_items_share_a_genre(fitted):
    assert np.mean([(fitted.similar(item, n=3)["item"] % 4 == item % 4).mean() for item in range(40)]) > 0.85


@pytest.mark.parametrize(
    ("ratings", "message"),
    [
        ({1: 7}, "off this model's scale"),
        ({1: "five"}, "a number"),
        ({1: float("nan")}, "a number"),
        ([1, 2], "must map"),
    ],
)
def test_a_newcomers_bad_ratings_are_refused(fitted, ratings, message):
    with pytest.raises(thali.InputError, match=message):
        fitted.recommend_for(ratings)


@pytest.mark.parametrize(
    ("ratings", "note"), [({1: 4.2}, "nearest level"), ({"1": 1, 1: 4}, "twice"), ({1: 4, "x": 1}, "unknown item")]
)
def test_a_newcomers_odd_ratings_are_noted(fitted, ratings, note):
    with pytest.warns(thali.DataWarning, match=note):
        assert fitted.recommend_for(ratings).equals(fitted.recommend_for({1: 4}))


@pytest.mark.parametrize(
    "late", [pl.col("user") >= 500, pl.col("item") >= 108, pl.col("user") % 7 == pl.col("item") % 7]
)
def test_updated_is_nearly_as_good_as_a_refit(planted, fitted, rmse, tmp_path, late):
    old = thali.RatingModel().fit(planted.train.filter(~late))
    before = old.recommend(old.users_)
    old.updated(planted.train.filter(late)).save(tmp_path / "model.thali")
    model, test = thali.load(tmp_path / "model.thali"), planted.test.filter(late)
    lists = model.recommend(model.users_)
    assert rmse(model, test) < 1.04 * rmse(fitted, test)
    assert hits(lists, test) > 0.85 * hits(fitted.recommend(fitted.users_), test)
    assert lists.join(planted.train, on=["user", "item"]).is_empty()
    assert old.recommend(old.users_).equals(before)


def test_a_new_rating_replaces_an_old_one(planted, fitted):
    changed = planted.train.filter(user=0).with_columns(rating=1)
    with pytest.warns(thali.DataWarning, match=f"{len(changed)} new ratings replaced"):
        model = fitted.updated(changed)
    assert model.predict(0, changed["item"]).mean() < fitted.predict(0, changed["item"]).mean() - 0.4


@pytest.mark.parametrize("has_bot", [False, True])
def test_the_later_dated_rating_stands_whichever_batch_it_came_in(planted, tmp_path, has_bot):
    warnings.simplefilter("ignore", thali.DataWarning)
    bot = pl.DataFrame({"user": 3, "item": np.arange(1000, 4000), "rating": 5.0})
    train = pl.concat([planted.train.filter(pl.col("user") != 3), bot[: 3000 * has_bot]], how="vertical_relaxed")
    item = train.filter(user=9)["item"][0]
    times = pl.date(2026, pl.when(user=9, item=item).then(3).otherwise(1), 1)
    thali.ratings.PMF(iterations=3).fit(train.with_columns(time=times)).save(tmp_path / "m.thali")
    model = thali.load(tmp_path / "m.thali").without([0]).updated([(1, 500, 4)])

    def rated(model, rating, month):
        return model.updated([{"user": 9, "item": item, "rating": rating, "time": f"2026-0{month}-01"}])

    with pytest.warns(thali.DataWarning, match="Left out 1 rating older"):
        assert rated(model, 1, 2).predict(9, item) == rated(model, 5, 2).predict(9, item) == model.predict(9, item)
    assert rated(model, 1, 3).predict(9, item) < rated(model, 5, 3).predict(9, item)  # an edit may keep its date
    later = rated(rated(model, 5, 4), 5, 6)
    assert rated(later, 1, 5).predict(9, item) == later.predict(9, item)


@pytest.mark.parametrize("nothing", [None, [], pl.DataFrame(schema=["user", "item", "rating"])])
def test_an_empty_day_changes_nothing(fitted, nothing):
    assert fitted.updated(nothing).recommend([1, 2]).equals(fitted.recommend([1, 2]))


def test_a_batch_given_twice_counts_once(fitted):
    batch = [(0, 500, 5), (1, 500, 2), (700, 3, 4)]
    once = fitted.updated(batch)
    with pytest.warns(thali.DataWarning, match="3 new ratings replaced"):
        assert once.updated(batch).recommend([0, 2, 700]).equals(once.recommend([0, 2, 700]))


def test_an_update_keeps_the_type_of_ids_and_tells_of_today(planted, write):
    dated = planted.train.with_columns(time=datetime.date(2026, 3, 1))
    model = thali.RatingModel(effort="quick").fit(dated).updated(write("user,item,rating,time\n700,500,4,2026-04-02\n"))
    assert (model.users_[-1], model.items_[-1]) == (700, 500)
    facts = dict(model.info().rows())
    assert (
        facts["last date"] == "2026-04-02" and facts["read"] == f"{len(dated) + 1:,} ratings by 601 users of 121 items"
    )
    with pytest.raises(thali.InputError, match="whole numbers"):
        model.updated([(1, "tea", 4)])
    assert model.updated([("zed", 1, 4)]).recommend(0)["user"].dtype == pl.Int64


def test_updated_places_new_items_by_their_features(planted, rmse):
    old, cold = planted.train.filter(pl.col("item") >= 20), planted.train.filter(pl.col("item") < 20)
    model = thali.RatingModel(effort="quick").fit(old).updated([(700, 30, 5)], item_features=planted.items)
    assert rmse(model, cold) < 0.7


def test_an_audience_is_the_users_whose_lists_score_the_item_highest(any_model):
    scored = any_model.recommend(any_model.users_, candidates=[7])
    found = any_model.audience(7, n=10_000)
    assert found.columns == ["user", "score"] and found["score"].is_sorted(descending=True)
    assert found.sort("user")["user"].equals(scored["user"])
    np.testing.assert_allclose(found.sort("user")["score"], scored["score"], rtol=5e-3, atol=1e-12)
    assert any_model.audience(7).equals(found.head(10)) and any_model.audience(7, n=0).is_empty()
    with pytest.raises(thali.UnknownIdError):
        any_model.audience("nothing")


def test_item_vectors_rank_nearly_as_similar_does(any_model):
    table = any_model.item_vectors()
    vectors, items = table["vector"].to_numpy(), table["item"].to_numpy()
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    nearest = items[np.argsort(-vectors @ vectors.T)[:, 1:11]]
    shared = [np.isin(row, any_model.similar(item)["item"]).mean() for item, row in zip(items, nearest, strict=True)]
    assert np.mean(shared) > 0.85


def test_a_new_item_table_brings_rules_and_new_items_and_changes_no_other_score(planted, rmse):
    old, cold = planted.train.filter(pl.col("item") >= 20), planted.train.filter(pl.col("item") < 20)
    plain = thali.RatingModel(effort="quick").fit(old)
    model, pairs = plain.with_items(planted.items), (old["user"], old["item"])
    assert np.array_equal(model.predict(*pairs), plain.predict(*pairs))
    assert rmse(model, cold) < 0.7
    assert (model.recommend([1, 2], where={"genre": "2"})["item"] % 4).to_list() == [2] * 20
    with pytest.warns(thali.DataWarning, match="no row for 20"):
        priced = model.with_items(pl.DataFrame({"item": np.arange(20, 120), "price": np.arange(20, 120) / 10}))
    assert priced.items_ == plain.items_  # those that only the old table listed are gone
    assert priced.recommend(priced.users_).equals(plain.recommend(plain.users_))
    priced._check()
    assert priced.recommend(1, where={"price": {"<": 6}})["item"].is_between(20, 59).all()


def test_a_table_of_users_leaves_the_items_categories_to_diversity(planted):
    model = thali.RatingModel(effort="quick").fit(planted.train, item_features=planted.items, categorical=["genre"])
    later = model.updated([(0, 1000, 5)], user_features=planted.users)
    assert len(later._record.variety.categories.indices) == len(model._record.variety.categories.indices) == 120
