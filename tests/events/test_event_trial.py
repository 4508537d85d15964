import numpy as np
import polars as pl
import pytest

import thali
from thali.evaluation.events import EventEvaluation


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
    assert len(set(test.users) & set(train.users)) > 0.9 * len(test.users)
    scores = dict(thali.evaluate(thali.EventModel(), log).filter(metric="ndcg@10")["model", "value"].rows())
    assert scores["EventModel"] > scores["best sellers"]


def test_baselines_and_metrics_by_hand():
    model = thali.EventModel().fit({"user": [1, 1, 1, 2, 2, 3], "item": list("bbaaca"), "time": [1, 2, 3, 1, 2, 3]})
    later = thali.read_events({"user": [1, 1, 9], "item": list("bca"), "time": [4, 5, 4]})
    evaluation = EventEvaluation.of(model, None, later, 10, np.random.default_rng(0))
    scores = dict(evaluation.baselines())
    assert scores["best sellers"]["mrr@10"].value == 1 / 2  # a, then b
    assert scores["best sellers"]["new_ndcg@10"].value == 1  # c is all that is new to user 1
    assert evaluation.measure(model)["fallbacks"].value == 1


def test_the_report_refuses_the_training_log(orders, store):
    with pytest.raises(thali.InputError, match="trained on"):
        EventEvaluation.of(store, None, thali.read_events(orders), 10, np.random.default_rng(0)).check_held_out()
