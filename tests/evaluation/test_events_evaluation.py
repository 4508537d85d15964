"""Splits of a log, its baselines, and test files that overlap what a model holds."""

import datetime

import numpy as np
import polars as pl
import pytest

import thali
from thali.data import samples
from thali.evaluation.event_splits import unseen_events
from thali.evaluation.events import EventEvaluation

JUNE = datetime.datetime(2026, 6, 1)


@pytest.fixture(scope="module")
def orders():
    return samples.made_up_events(120).rename({"order": "basket"})


@pytest.fixture(scope="module")
def until_june(orders):
    return thali.EventModel().fit(orders.filter(pl.col("time") < JUNE))


@pytest.fixture(scope="module")
def walks():
    items = np.random.default_rng(0).integers(30, size=4000)
    return pl.DataFrame({"user": np.arange(4000) // 8, "item": items, "position": np.arange(4000) % 8})


def test_the_default_split_is_forward_and_keeps_baskets_whole(orders):
    train, test = (part.to_frame() for part in thali.split(thali.read_events(orders)))
    assert train["time"].max() < test["time"].min()
    assert not set(train["basket"]) & set(test["basket"])
    assert len(train) + len(test) == len(orders)


def test_without_a_clock_each_users_last_event_is_held_out(walks):
    train, test = thali.split(thali.read_events(walks))
    assert test.to_frame().rows() == walks.filter(pl.col("position") == 7).rows()
    assert len(train) == 7 * 500


def test_short_sessions_fall_back_to_their_last_event(walks):
    sessions = walks.select("user", "item", time=100 * pl.col("user") + pl.col("position"))
    with pytest.warns(thali.DataWarning, match="each user's last basket is held out"):
        assert len(thali.split(thali.read_events(sessions))[1]) == 500


@pytest.mark.filterwarnings("ignore:Hardly any user")
def test_customers_who_never_return_lose_part_of_their_one_order(orders):
    log = thali.read_events(orders.head(1500).with_columns(user="basket"))
    train, test = thali.split(log)
    assert len(set(test.users) & set(train.users)) > 0.8 * len(test.users)
    scores = dict(thali.evaluate(thali.EventModel(), log).filter(metric="ndcg@10")["model", "value"].rows())
    assert scores["EventModel"] > scores["best sellers"]


@pytest.mark.filterwarnings("ignore:1 unknown user")
def test_baselines_and_metrics_by_hand():
    model = thali.EventModel().fit({"user": [1, 1, 1, 2, 2, 3], "item": list("bbaaca"), "time": [1, 2, 3, 1, 2, 3]})
    later = thali.read_events({"user": [1, 1, 9], "item": list("bcb"), "time": [4, 5, 4]})
    evaluation = EventEvaluation.of(model, None, later, 10, np.random.default_rng(0))
    scores = dict(evaluation.baselines())
    assert scores["best sellers"]["mrr@10"].value == 1 / 2  # a, then b
    assert scores["best sellers"]["new_ndcg@10"].value == 1  # c is all that is new to user 1
    assert scores["best sellers"]["stranger_ndcg@10"].value == pytest.approx(1 / np.log2(3))
    assert evaluation.measure(model)["fallbacks"].value == 1


@pytest.mark.parametrize("days", [1, 7, 400])
def test_old_rows_of_a_test_file_are_left_out_with_a_count(orders, until_june, days):
    later, longer = (orders.filter(pl.col("time") >= JUNE - datetime.timedelta(back)) for back in (0, days))
    with pytest.warns(thali.DataWarning, match=f"Left out {len(longer) - len(later):,} held-out events"):
        kept = EventEvaluation.unseen(until_june, thali.read_events(longer))
    assert kept.to_frame().equals(thali.read_events(later).to_frame())


def test_so_are_rows_that_came_by_an_update_and_those_of_a_forgotten_user(orders, until_june):
    june = orders.filter(pl.col("time") >= JUNE)
    is_first_week = pl.col("time") < JUNE + datetime.timedelta(7)
    model = until_june.updated(june.filter(is_first_week)).without([june["user"][0]])
    with pytest.warns(thali.DataWarning, match=f"Left out {len(june.filter(is_first_week)):,} held-out events"):
        EventEvaluation.unseen(model, thali.read_events(june))


def test_so_are_old_rows_that_were_only_shown(orders, until_june):
    longer = orders.filter(pl.col("time") >= JUNE - datetime.timedelta(7)).with_columns(event=pl.lit("purchase"))
    shown = longer.with_columns(pl.col("time") - datetime.timedelta(seconds=1), basket=None, event=pl.lit("impression"))
    log = pl.concat([longer, shown, shown.with_columns(item=pl.lit("tea"))], how="vertical_relaxed")
    with pytest.warns(thali.DataWarning, match="Left out"):
        assert EventEvaluation.unseen(until_june, thali.read_events(log)).time.min() >= JUNE


def test_a_random_part_is_not_taken_for_an_overlap(orders):
    train, test = thali.split(thali.read_events(orders), split="random")
    assert unseen_events(thali.EventModel().fit(train), test) is test


def test_an_overlap_is_found_without_times(walks):
    def part(first, last):
        return thali.read_events(walks.filter(pl.col("position").is_between(first, last)))

    model = thali.EventModel().fit(part(0, 4))
    assert len(unseen_events(model, part(5, 7))) == 3 * 500
    with pytest.warns(thali.DataWarning, match="Left out"):
        assert len(unseen_events(model, part(3, 7))) == pytest.approx(3 * 500, abs=30)


def test_the_training_log_and_unknown_items_are_refused(orders, until_june):
    with pytest.raises(thali.InputError, match="trained on"):
        EventEvaluation.unseen(until_june, thali.read_events(orders.head(500)))
    with pytest.raises(thali.InputError, match="None of the held-out items"):
        until_june.score(orders.tail(500).with_columns(item="SKU-" + pl.col("item")))
