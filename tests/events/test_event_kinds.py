"""The roles of kinds of event: goal, interest, negative and shown."""

import polars as pl
import pytest

import thali
from tests.events.conftest import chance


@pytest.fixture(scope="module")
def feedback(orders):
    """Likes, a product that is only disliked, one that is only shown, and a staple that its user turned against."""
    likes, end = orders.head(2500).drop("basket").with_columns(event=pl.lit("like")), orders["time"].max()
    rows = [
        (f"user {at}", item, end, kind)
        for at in range(60)
        for item, kind in (("marmite", "Dislike"), ("banner", "impression"))
    ]
    return pl.concat([likes, pl.DataFrame([*rows, ("user 5", "item 28", end, "Dislike")], likes.schema, orient="row")])


@pytest.fixture(scope="module")
def judge(feedback):
    with pytest.warns(thali.DataWarning) as notes:
        model = thali.EventModel().fit(feedback)
    assert "'Dislike' against its item" in str(notes[0].message)
    assert "'impression' as only shown" in str(notes[1].message)
    return model


def test_the_fit_says_each_kinds_role_and_a_refit_keeps_them(judge):
    assert dict(judge.info().rows())["kinds"] == "like (goal), Dislike (negative), impression (shown)"
    later = judge.updated([{"user": "user 5", "item": "chips", "event": kind} for kind in ("purchase", "LIKE", "hide")])
    assert later.kinds_ == later._refitted().kinds_ == judge.kinds_ | {"purchase": "interest", "hide": "negative"}


def test_neither_is_ever_a_trend_a_repeat_or_a_reason(judge):
    assert judge.trending(n=999)["item"][-1] == "banner"
    assert "marmite" not in judge.trending(n=999)["item"]
    assert not {"marmite", "banner", "item 28"} & set(judge.recommend("user 5", repeats="only", n=999)["item"])
    assert not len(judge.audience("marmite", repeats="only"))
    for item in ("marmite", "banner", "item 28", "item 25", "item 19"):
        reasons = judge.explain("user 5", item)
        assert not {"marmite", "banner", "item 28"} & set(reasons["item"])


def test_a_dislike_sinks_its_item_until_the_user_takes_it_again(judge):
    assert judge.recommend("user 5", n=999)["item"][-1] == "item 28"
    assert "item 28" not in judge.page("user 5", n=30)["item"]
    again = judge.updated([{"user": "user 5", "item": "item 28", "event": "like"}])
    assert "item 28" in again.recommend("user 5", repeats="only", n=99)["item"]


def test_others_dislikes_count_against_an_item(judge):
    disliked = judge.updated([{"user": f"user {at}", "item": "chips", "event": "dislike"} for at in range(20, 60)])
    assert chance(disliked, "user 5", "chips") < 0.8 * chance(judge, "user 5", "chips")


def test_roles_can_be_named_or_turned_off(feedback):
    plain = thali.EventModel(negative=(), shown=()).fit(feedback)
    assert set(plain.trending(n=2)["item"]) == {"marmite", "banner"}
    swapped = thali.EventModel(negative="IMPRESSION", shown=["dislike"]).fit(feedback.head(50).vstack(feedback.tail(9)))
    assert swapped.kinds_ == {"like": "goal", "Dislike": "shown", "impression": "negative"}
    for settings in ({"goal": "like", "negative": "like"}, {"negative": ["like", "dislike"]}, {"shown": {"a": 1}}):
        with pytest.raises(thali.InputError):
            thali.EventModel(**settings).fit(feedback)


def test_a_kind_that_the_fit_never_saw_is_never_the_goal(store):
    def after(kind):
        model = store
        for _ in range(10):
            model = model.updated([{"user": "user 5", "item": "item 50", "event": kind}])
        return model

    before, staple = chance(store, "user 5", "item 50"), store.recommend("user 5")["item"][0]
    for kind in ("view", "SHOWN"):
        assert "item 50" not in after(kind).recommend("user 5", repeats="only", n=99)["item"]
        assert chance(after(kind), "user 5", staple) > 0.5 * chance(store, "user 5", staple)
    assert chance(after("SHOWN"), "user 5", "item 50") < before / 2
    assert chance(after("view"), "user 5", "item 50") < chance(after("Order Completed"), "user 5", "item 50") / 2
    assert chance(after("view"), "user 5", "item 51") > chance(store, "user 5", "item 51")  # it is evidence of taste
