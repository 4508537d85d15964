"""Impressions, slots and `rank`."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import spearmanr

import thali
from tests.events.conftest import chance
from thali.events.features.impressions import Impressions

RATES = np.random.default_rng(1).uniform(0.03, 0.4, 30)


def made_up_slates(n_lists=5000):
    """An old ranking favours the worst items, attention falls as one over the slot, and a high score doubles clicks."""
    rng = np.random.default_rng(0)
    items = np.argsort(rng.random((n_lists, 30)))[:, :6]
    items = np.take_along_axis(items, np.argsort(RATES[items] + rng.normal(0, 0.15, items.shape)), 1)
    scores, lists = rng.random(items.shape), np.arange(n_lists).repeat(6)
    clicked = rng.random(items.shape) < RATES[items] * np.where(scores > 0.5, 4 / 3, 2 / 3) / np.arange(1, 7)
    rows = {"impression": lists, "user": rng.integers(500, size=n_lists)[lists], "time": 1_780_000_000 + 600 * lists}
    return pl.DataFrame(
        rows
        | {
            "item": items.ravel(),
            "slot": np.tile(range(1, 7), n_lists),
            "score": scores.ravel(),
            "clicked": clicked.ravel(),
        }
    )


@pytest.fixture(scope="module")
def slates():
    return made_up_slates()


@pytest.fixture(scope="module")
def clicks(slates):
    return slates.filter("clicked").select("user", "item", pl.col("time") + 5)


@pytest.fixture(scope="module")
def searcher(slates, clicks):
    return thali.EventModel().fit(clicks, impressions=slates.drop("clicked"))


def test_clicks_are_found_in_the_log_and_the_slots_attention_is_recovered(slates, searcher):
    impressions = searcher._record.family(Impressions)
    assert (impressions.rows.clicked > 0).sum() == slates["clicked"].sum()
    assert impressions.attention[1:7] == pytest.approx(1 / np.arange(1, 7), abs=0.06)


def test_a_low_slot_is_not_held_against_an_item(clicks, searcher):
    counts = clicks["item"].value_counts().sort("item")["count"]
    both = pl.DataFrame({"item": np.arange(30).repeat(2), "score": [0.25, 0.75] * 30})
    found = searcher.rank(7, both).group_by("item").mean().sort("item")["probability"]
    assert spearmanr(counts, RATES)[0] < 0.8 < spearmanr(found, RATES)[0]
    assert found.mean() == pytest.approx(RATES.mean(), rel=0.25)


def test_the_requests_own_numbers_count(searcher):
    rows = [{"item": int(item), "score": score} for item in np.argsort(RATES)[14:16] for score in (0.1, 0.9)]
    assert searcher.rank(7, rows[:1] + rows[3:])["item"][0] == rows[3]["item"]
    assert searcher.rank(7, rows[1:3])["item"][0] == rows[1]["item"]
    assert_frame_equal(searcher.rank(7, pl.DataFrame(rows)), searcher.rank(7, rows))
    with pytest.raises(thali.InputError, match="must hold numbers"):
        searcher.rank(7, [{"item": 1, "score": "high"}])


def test_a_refit_keeps_what_the_numbers_taught_though_the_model_does_not_hold_them(searcher):
    rows = [{"item": int(item), "score": score} for item in np.argsort(RATES)[14:16] for score in (0.1, 0.9)]
    refitted = searcher._refitted()
    assert refitted.rank(7, rows[:1] + rows[3:])["item"][0] == rows[3]["item"]
    assert refitted.rank(7, rows[1:3])["item"][0] == rows[1]["item"]


def test_rank_drops_nothing_and_knows_strangers(store, searcher):
    given = ["rare 3", "unheard of", "item 28", "new 1", "rare 3", "another"]
    for user in ("user 5", "nobody", None):
        ranked = store.rank(user, given)
        assert sorted(ranked["item"]) == sorted(given)
        assert ranked["probability"].is_sorted(descending=True)
    assert store.rank("user 5", given).row(0) == ("item 28", chance(store, "user 5", "item 28"))
    assert_frame_equal(store.rank("nobody", given), store.rank(None, given))
    assert sorted(searcher.rank(None, [3, 999, "4"])["item"]) == [3, 4, 999]
    assert [len(model.rank(7, [])) for model in (store, searcher)] == [0, 0]


def shown_to(users, item, end, **more):
    return pl.DataFrame({"user": [f"user {at}" for at in users], "item": item, **more}).with_columns(
        time=end + pl.duration(minutes=pl.int_range(pl.len()) + 1)
    )


def test_what_is_passed_over_sinks_for_that_user_and_for_all(orders, store):
    end, before = orders["time"].max(), [chance(store, user, "chips") for user in ("user 5", "user 159")]
    own = store.updated(impressions=shown_to([5] * 10, "chips", end))
    assert chance(own, "user 5", "chips") < before[0] / 3
    assert chance(own, "user 159", "chips") > before[1] * 0.8
    taken = shown_to(range(100), "salsa", end, clicked=np.arange(100) % 3 == 0)
    everyone = store.updated(impressions=pl.concat([shown_to(range(100), "chips", end, clicked=False), taken]))
    assert chance(everyone, "user 159", "chips") < before[1] / 3
    assert "chips" in store.trending(n=4)["item"]
    assert "chips" not in everyone.trending(n=4)["item"]
    low = store.updated(impressions=shown_to([5] * 10, "chips", end, slot=30))
    assert chance(low, "user 5", "chips") > 2 * chance(own, "user 5", "chips")


def test_a_click_counts_whether_it_comes_before_with_or_after_its_impression_and_a_repeat_does_not(orders, store):
    shown = shown_to(range(20), "chips", orders["time"].max())
    taken = shown.head(8).with_columns(pl.col("time") + pl.duration(seconds=20))
    models = [
        store.updated(taken, impressions=shown),
        store.updated(taken).updated(impressions=shown),
        store.updated(impressions=shown).updated(taken),
        store.updated(taken, impressions=shown).updated(taken, impressions=shown),
    ]
    for model in models:
        assert model._record.family(Impressions).by_item.totals[:, -1] == pytest.approx([20, 8], rel=1e-3)


def test_it_is_saved_whole(searcher, tmp_path):
    searcher.save(tmp_path / "m")
    assert_frame_equal(thali.load(tmp_path / "m").rank(7, range(30)), searcher.rank(7, range(30)))
    assert len(searcher.without(7).rank(7, range(30))) == 30
