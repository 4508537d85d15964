"""Forgetting leaves nothing that only the forgotten explain."""

import numpy as np
import polars as pl
import pytest

import thali

EVE, OWN, SHARED = "eve@example.org", [7001, 7002], [7003, 7004]


@pytest.fixture(scope="module")
def ratings(planted):
    """Only Eve rated two items. Two more were rated by her and by user 1, whose genre is another."""
    hers = [(EVE, item, 5) for item in [*OWN, *SHARED, *range(0, 80, 4)]] + [("1", item, 5) for item in SHARED]
    named = planted.train.cast({"user": pl.String})
    return pl.concat([named, pl.DataFrame(hers, named.schema, orient="row")])


@pytest.fixture(scope="module", params=["RatingModel", "M3F"])
def model(request, ratings):
    settings = {"effort": "quick"} if request.param == "RatingModel" else {"iterations": 5}
    users = pl.DataFrame({"user": ["0", "1", EVE], "town": ["Leeds", "York", "Ottery"]})
    with pytest.warns(thali.DataWarning, match="no row"):
        return getattr(thali.ratings, request.param)(**settings).fit(ratings, user_features=users)


def test_the_forgotten_are_nowhere_in_the_file(model, tmp_path):
    record, (at,) = model._record, model._record.users.encode([EVE])
    rows = record.histories[at], record.factors.users.rows[at], record.tastes.rows[at]
    own = [EVE.encode(), b"Ottery", *(row.tobytes() for row in rows)]
    for each, held in (model, True), (model.without(EVE), False):
        each.save(tmp_path / "model.thali")
        assert [part in (tmp_path / "model.thali").read_bytes() for part in own] == [held] * 5
    smaller = thali.load(tmp_path / "model.thali")
    assert set(model.users_) - set(smaller.users_) == {EVE}
    assert set(model.items_) - set(smaller.items_) == set(OWN)
    assert len(smaller.updated([(EVE, 0, 5), (EVE, 999, 4)]).recommend(EVE)) == 10
    with pytest.raises(thali.UnknownIdError):
        smaller.without(EVE)
    with pytest.raises(thali.InputError, match="all the users"):
        smaller.without(smaller.users_)


def test_counts_and_pairs_are_those_of_the_others(model, ratings):
    gone = [EVE, *map(str, range(2, 600, 3))]
    smaller, left = model.without(gone), ratings.filter(~pl.col("user").is_in(gone))
    ease, histories = smaller._record.ease, smaller._record.histories
    assert dict(zip(smaller.items_, ease.counts, strict=True)) == dict(left["item"].value_counts().rows())
    rated = histories.matrix(len(ease.counts)).toarray()
    assert (rated.T @ rated)[ease.pairs.owners(), ease.pairs.indices].min() >= 2
    assert ease.pairs.data.sum() == pytest.approx(model._record.ease.pairs.data.sum() * 2 / 3, rel=0.15)


def test_a_pair_term_needs_two_raters_who_are_left(ratings):
    third = pl.DataFrame([(user, item, 5) for user in "23" for item in SHARED], ratings.schema, orient="row")
    model = thali.RatingModel(effort="quick").fit(pl.concat([ratings, third]))

    def term(each):
        first, second = each._record.items.encode(SHARED)
        pairs = each._record.ease.pairs.take(np.array([first]))
        return pairs.data[pairs.indices == second].sum()

    assert term(model) > term(model.without(EVE)) > term(model.without([EVE, "1"])) > 0
    assert term(model.without([EVE, "1", "2"])) == 0


def test_a_rare_item_no_longer_points_to_what_they_rated(model):
    def of_her_genre(each):
        return (each.similar(SHARED[0], n=20, exclude=SHARED, candidates=range(120))["item"] % 4 == 0).sum()

    assert of_her_genre(model.without(EVE)) <= 6 and of_her_genre(model.without("1")) >= 10


def test_an_item_of_the_table_stays_as_one_that_nobody_rated(planted, ratings):
    table = pl.DataFrame({"item": [*range(120), *SHARED, *OWN, 8000]}).with_columns(kind=pl.lit("film"))
    smaller = thali.RatingModel(effort="quick").fit(ratings, item_features=table).without(EVE)
    hers, unrated = (smaller.similar(item, exclude=[OWN[0], 8000]) for item in (OWN[0], 8000))
    assert hers.equals(unrated) and smaller.predict("0", OWN[0]) == smaller.predict("0", 8000)


def test_everyone_elses_lists_hardly_change(model):
    smaller = model.without(EVE)
    before, after = (each.recommend(smaller.users_) for each in (model, smaller))
    assert len(before.join(after, on=["user", "item"])) > 0.98 * len(before)
