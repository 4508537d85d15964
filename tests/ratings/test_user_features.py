"""People who are known by their row of the user table."""

import numpy as np
import polars as pl
import pytest

import thali

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def people():
    """A town tells of genres 0 and 1. Genre 2 is for the middle-aged, which no straight line finds."""
    user, rng = np.arange(600), np.random.default_rng(0)
    age = np.where(user % 4 == 2, rng.uniform(35, 50, 600), rng.choice([15, 55], 600) + rng.uniform(0, 15, 600))
    return pl.DataFrame({"user": user, "town": np.array(["Leeds", "York", "Hull", "Hull"])[user % 4], "age": age})


@pytest.fixture(scope="module")
def model(planted, people):
    return thali.RatingModel(effort="quick").fit(planted.train, user_features=people)


@pytest.mark.parametrize(
    ("context", "genre"), [({"town": "Leeds"}, 0), ({"Town": "york", "age": None}, 1), ({"age": "42"}, 2)]
)
def test_a_stranger_gets_what_people_like_them_like(model, context, genre):
    assert (model.recommend_for({}, context=context)["item"] % 4 == genre).sum() >= 6


def test_an_unknown_value_is_a_blank_and_an_unknown_column_an_error(model, fitted):
    plain = model.recommend_for({})
    assert model.recommend_for({}, context={"town": "Atlantis"}).drop("rating").equals(plain.drop("rating"))
    for each, context, message in (
        (model, {"height": 2}, "'height'.*'town', 'age'"),
        (model, {"age": "old"}, "'old' is not a number"),
        (model, ["Leeds"], "must be a mapping"),
        (fitted, {"town": "Leeds"}, "has none"),
    ):
        with pytest.raises(thali.InputError, match=message) as caught:
            each.recommend_for({}, context=context)
        assert caught.value.argument == "context"


def test_a_row_alone_adds_a_user_and_another_replaces_it(model, tmp_path):
    model.updated(user_features=[{"user": 700, "town": "York", "age": 20}]).save(tmp_path / "model.thali")
    later = thali.load(tmp_path / "model.thali")
    found, expected = later.recommend(700), later.recommend_for({}, context={"town": "York", "age": 20})
    assert found.drop("user", "rank").equals(expected) and (found["item"] % 4 == 1).sum() >= 6
    assert later.audience(found["item"][0], n=700).filter(user=700)["score"][0] == pytest.approx(
        found["score"][0], 5e-3
    )
    moved = later.updated(user_features=pl.DataFrame({"user": [700], "town": ["Leeds"]}))
    assert (moved.recommend(700)["item"] % 4 == 0).sum() >= 6


def test_ratings_outweigh_the_table(model):
    ratings = dict.fromkeys(range(1, 60, 4), 4)
    assert (model.recommend_for(ratings, context={"town": "Leeds"})["item"] % 4 == 1).sum() >= 6


def test_columns_of_noise_change_next_to_nothing(planted):
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(700, 10))).with_row_index("user")
    noise = noise.with_columns(code="c" + pl.col("user").cast(pl.String))
    model = thali.RatingModel(effort="quick").fit(planted.train, user_features=noise)
    assert model.recommend(range(600, 700))["item"].is_in(model.recommend_for({})["item"].implode()).mean() > 0.9
