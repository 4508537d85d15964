"""A log that is too large to train on whole is counted in shards, and teaches the ranker through a sample."""

import numpy as np
import polars as pl
import pytest

import thali
from tests.events.conftest import features_of
from thali.events.fit import corpus, trainer


@pytest.fixture
def small_shards(monkeypatch):
    for name, value in {"SAMPLE_EVENTS": 1200, "SHARD_EVENTS": 900, "_REPLAYED_EVENTS": 40}.items():
        monkeypatch.setattr(corpus, name, value)


def test_shards_count_as_the_whole_does(orders, products, store, small_shards):
    sharded = thali.EventModel().fit(orders, item_features=products)
    ours, theirs = (features_of(model, "user 5", cart=["chips"]) for model in (sharded, store))
    for name in theirs:
        if "similar users" not in name and not name.startswith("content"):
            assert ours[name] == pytest.approx(theirs[name], rel=0.01, abs=0.01), name
    staples = [set(model.recommend("user 5", n=2)["item"]) for model in (sharded, store)]
    assert staples[0] == staples[1]
    assert len(sharded.without("user 5")._events()) == (orders["user"] != "user 5").sum()


def test_a_snapshot_counts_everyones_past_and_nobodys_future(orders, small_shards, monkeypatch):
    state, found = trainer.Fitting._state, []

    def watched(fitting, keep, moment, *rest):
        made = state(fitting, keep, moment, *rest)
        found.append((moment, made[0].families[1].users(np.arange(made[0].log.n_items)), len(made[0].log.fitted.item)))
        return made

    monkeypatch.setattr(trainer.Fitting, "_state", watched)
    items = thali.EventModel().fit(orders).items_
    assert len(found) > 1
    for moment, users, n_sampled in found:
        past = orders.filter(pl.col("time").dt.epoch("us") / 1e6 < moment - 1e-4)
        truth = dict(past.group_by("item").agg(pl.n_unique("user")).iter_rows())
        assert users.tolist() == [truth.get(item, 0) for item in items]
        assert n_sampled < 0.8 * len(past)


def test_a_sample_holds_the_latest_slates_whole(small_shards, monkeypatch):
    monkeypatch.setattr(corpus, "_EVENTS_BESIDE_SLATES", 500)
    rng, at = np.random.default_rng(0), np.arange(12_000)
    shown = pl.DataFrame({"user": rng.integers(1500, size=3000)[at // 4], "item": rng.integers(20, size=12_000)})
    shown = shown.with_columns(
        time=1_780_000_000 + at // 4 * 600, clicked=rng.random(12_000) < shown["item"].to_numpy() / 40
    )
    model = thali.EventModel().fit(shown.filter("clicked").drop("clicked"), impressions=shown.drop("clicked"))
    assert model._record.learned.slate_ranker is not None
    chances = model.rank(None, range(20)).sort("item")["probability"]
    assert np.corrcoef(chances, np.arange(20))[0, 1] > 0.8
