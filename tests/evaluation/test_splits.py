import datetime

import numpy as np
import polars as pl
import pytest

import thali
from thali import InputError
from thali.data import samples
from thali.evaluation.splits import SplitPlan, time_splits

DAYS = pl.date_range(datetime.date(2026, 1, 1), datetime.date(2026, 1, 20), eager=True)


def held_out_days(time, **plan):
    folds = list(time_splits(SplitPlan(**plan), time))
    assert all(train.tolist() == list(range(test[0])) for train, test in folds)
    return [(test[0] + 1, test[-1] + 1) for _, test in folds]


@pytest.mark.parametrize("time", [DAYS, DAYS.cast(pl.Datetime("ns", "UTC"))], ids=["dates", "moments"])
@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ({"split": "time"}, [(17, 20)]),
        ({"split": "time", "folds": 2}, [(17, 18), (19, 20)]),
        ({"cutoff": "2026-01-11"}, [(11, 20)]),
        ({"cutoff": "11 January 2026", "horizon": "3d"}, [(11, 13)]),
        ({"cutoff": datetime.datetime(2026, 1, 10, 12), "horizon": datetime.timedelta(1)}, [(11, 11)]),
        ({"cutoff": datetime.date(2026, 1, 5), "horizon": "1 week", "folds": 2}, [(5, 11), (12, 18)]),
        ({"cutoff": "2026-01-11", "folds": 2}, [(11, 15), (16, 20)]),
        ({"horizon": "48h"}, [(19, 20)]),
    ],
)
def test_periods(time, plan, expected):
    assert held_out_days(time, **plan) == expected


def test_numbers_for_times_take_numbers_and_unix_times_take_dates_too():
    assert held_out_days(pl.Series(np.arange(1, 21)), cutoff="11", horizon=3) == [(11, 13)]
    for unit in ("s", "ms"):
        unix = DAYS.dt.epoch(unit)
        assert held_out_days(unix, cutoff="2026-01-11", horizon="3d") == [(11, 13)]
        assert held_out_days(unix, cutoff=unix[10], horizon=unix[3] - unix[0]) == [(11, 13)]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"cutoff": "2025-01-01"}, "no row to train on.*from 2026-01-01 to 2026-01-20"),
        ({"cutoff": "2027-01-01"}, "no row to test on"),
        ({"cutoff": "01/02/2026"}, "day, month or year"),
        ({"cutoff": 5}, "must be a date"),
        ({"horizon": 28}, "such as '28d'"),
        ({"horizon": "1m"}, "such as '28d'"),  # a minute, or a month?
        ({"cutoff": "2026-01-11", "split": "random"}, "splits by time"),
    ],
)
def test_bad_periods_are_named(plan, message):
    with pytest.raises(InputError, match=message):
        held_out_days(DAYS, **plan)


def test_split_gives_the_parts_that_evaluate_uses_and_own_lists_are_measured_like_a_models():
    ratings, model = thali.read_ratings(samples.made_up_ratings(80)), thali.RatingModel(effort="quick")
    train, test = thali.split(ratings, random_state=3)
    assert sorted(train.to_frame().vstack(test.to_frame()).rows()) == sorted(ratings.to_frame().rows())
    ours = model.fit(train).recommend(model.users_, n=15)
    results = thali.evaluate(model, ratings, random_state=3, lists={"ours": ours, "worst first": ours.reverse()})
    found = dict(results.filter(metric="ndcg@10").select("model", "value").rows())
    assert found["ours"] == pytest.approx(found["RatingModel"]) and found["ours"] > found["worst first"]
    with pytest.raises(InputError, match="result of a reader"):
        thali.split(samples.made_up_ratings(5))


@pytest.mark.filterwarnings("ignore:.*as dates:thali.DataWarning")
def test_a_cutoff_may_be_spelled_like_the_numbered_dates_of_the_data():
    days = [20260101, 20260102, 20260103]
    ratings = thali.read_ratings({"user": [1, 2, 3], "item": [1, 2, 1], "rating": [1, 2, 1], "time": days})
    assert [len(part) for part in thali.split(ratings, cutoff=20260103)] == [2, 1]
