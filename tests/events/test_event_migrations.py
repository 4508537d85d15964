"""Event models of format 2 are fitted again on the histories that they hold."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import thali
from tests.contract.cases import frame

STORED = Path(__file__).parents[1] / "model"


def test_a_file_keeps_its_histories_and_names_and_nearly_its_lists():
    model = thali.load(STORED / "saved" / "v2" / "EventModel.thali")
    columns = "user", "item", "time"
    log = (
        thali.read_events(frame("events"))
        .to_frame()
        .select(columns)
        .with_columns(pl.col("time").cast(pl.Datetime("us")))
    )
    assert_frame_equal(model._events().to_frame().select(columns), log, check_row_order=False)
    lists = model.recommend(0, n=1000).sort("item")
    assert lists["name"].to_list() == [f"name {item}" for item in lists["item"]]
    assert (
        np.corrcoef(lists["probability"], json.loads((STORED / "saved" / "v2" / "EventModel.json").read_text()))[0, 1]
        > 0.8
    )


def test_a_pickle_keeps_its_kinds_and_table_and_its_unix_times_become_dates():
    """It was fitted with goal="buy" on this made-up log, whose times were in milliseconds."""
    rng, at = np.random.default_rng(0), np.arange(600)
    users = rng.integers(30, size=600)
    log = pl.DataFrame({"user": users, "item": users % 2 * 10 + rng.integers(10, size=600)})
    times = pl.from_epoch(pl.Series(1_780_000_000 + at * 3600)).cast(pl.Datetime("us"))
    log = log.with_columns(time=times, event=np.array(["view", "view", "buy", "dislike"])[at % 4])
    model = pickle.loads((STORED / "pickled" / "67121c9" / "EventModel.pickle").read_bytes())
    model._check()
    assert_frame_equal(model._events().to_frame().select(log.columns), log, check_row_order=False)
    assert model.kinds_ == {"buy": "goal", "view": "interest", "dislike": "negative"}
    assert model.recommend(0, where={"side": "left"}, candidates=[20, 21], at="2026-07-01")["item"].to_list() == [21]
    assert len(model.updated([{"user": 0, "item": 3, "time": 1_782_160_000_000, "event": "buy"}])._events()) == 601
