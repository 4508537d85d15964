"""Paired differences, the verdict on them, and what lists are worth under list options."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy import stats

import thali
from thali.data import samples
from thali.evaluation import metrics, verdicts
from thali.evaluation.metrics import Estimate
from thali.evaluation.results import as_table


def figures(results):
    return {(model, metric): (value, error) for model, metric, value, error in results.rows()}


def test_a_difference_has_the_paired_t_tests_error():
    rng = np.random.default_rng(0)
    first = rng.normal(size=200)
    second = first + rng.normal(0.03, 0.1, 200)
    value, error, _ = metrics.difference(metrics.mean(first), metrics.mean(second))
    assert value / error == pytest.approx(stats.ttest_rel(first, second).statistic)
    assert metrics.difference(metrics.mean(first[:29]), metrics.mean(second[:29])).standard_error is None


@pytest.mark.parametrize("metric", [metrics.auc, lambda scores, truth: metrics.rmse(scores - truth)])
def test_paired_errors_of_other_metrics_match_their_spread(metric):
    rng, truth, found = np.random.default_rng(0), np.arange(300) % 3 == 0, []
    for _ in range(400):
        scores = truth + rng.normal(size=300)
        found.append(metrics.difference(metric(scores, truth), metric(scores + rng.normal(0, 0.4, 300), truth))[:2])
    values, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(values.std(), rel=0.15)


def test_folds_that_agree_by_chance_give_no_sure_lead():
    folds = [{"mine": {"mrr vs popularity": Estimate(lead, 0.05)}} for lead in (0.010, 0.011)]
    assert as_table(folds)["standard_error"][0] == pytest.approx(0.05 / np.sqrt(2))


@pytest.mark.parametrize(
    ("rmse", "ndcg", "error", "words"),
    [
        (-0.1, 0.1, 0.01, "beats the baselines."),
        (-0.1, -0.01, 0.01, "too close to call"),
        (-0.1, -0.1, 0.01, "mixed"),
        (-0.01, 0.01, 0.01, "too little to be sure"),
        (0.01, 0.01, 0.01, "does not show"),
        (0.1, 0.01, 0.01, "loses to a baseline in part"),
        (0.1, -0.1, 0.01, "loses to a baseline."),
        (-0.1, 0.1, None, "too little data"),
    ],
)
def test_the_verdict_needs_a_clear_lead_over_every_baseline(rmse, ndcg, error, words):
    scores = {"rmse": Estimate(0.9), "ndcg@10": Estimate(0.3), "fallbacks": Estimate(0)}
    scores |= {"rmse vs weak": Estimate(-0.5, error), "rmse vs strong": Estimate(rmse, error)}
    scores |= {"ndcg@10 vs strong": Estimate(ndcg, error), "ndcg@10 vs weak": Estimate(0.2, error)}
    assert words in verdicts(as_table([{"mine": scores}]))["mine"]


def test_two_test_baskets_are_too_little_data():
    with pytest.warns(thali.DataWarning, match="too little data"):
        results = thali.evaluate(thali.baskets.Modular(), samples.made_up_orders(200), test=[["pasta", "sauce"]] * 2)
    assert figures(results)["Modular", "mrr vs popularity"][1] is None


def test_value_adds_up_the_listed_items_that_were_chosen():
    train, test = thali.split(thali.read_ratings(samples.made_up_ratings(150)))
    prices = {film: at - 3.5 for at, film in enumerate(train.items)}
    table = {"item_features": pl.DataFrame({"item": list(prices), "margin": list(prices.values())})}
    model, rule = thali.RatingModel(effort="quick"), {"where": {"margin": {">": 10}}}
    results = thali.evaluate(model, train, test=test, fit_options=table, value="margin", n=3, **rule)
    liked = test.to_frame().filter(pl.col("rating") >= model.fit(train, **table).liked_)
    for name, options in ("RatingModel", rule), ("RatingModel, no options", {}):
        hits = model.recommend(liked["user"].unique(), n=3, **options).join(liked, ["user", "item"])
        worth = sum(map(prices.get, hits["item"])) / liked["user"].n_unique()
        assert figures(results)[name, "value@3"][0] == pytest.approx(worth)
    assert "With the options" in verdicts(results)["RatingModel"]
    assert "no causal lift" in " ".join(verdicts(results).values())


@pytest.mark.filterwarnings("ignore:.*links were read as undirected")
@pytest.mark.parametrize("task", ["baskets", "events", "links"])
def test_a_rule_reaches_every_tasks_lists(task):
    products = samples.made_up_products()
    people = samples.made_up_friendships()[:, 0].unique().sort().to_frame("node").with_row_index("margin")[:, ::-1]
    model, data, tables = {
        "baskets": (thali.baskets.Modular(), samples.made_up_orders(400), {"item_features": products}),
        "events": (thali.EventModel(), samples.made_up_events(80), {"item_features": products}),
        "links": (thali.LinkModel(), samples.made_up_friendships(), {"node_features": people}),
    }[task]
    with warnings.catch_warnings(action="ignore", category=thali.DataWarning):
        results = thali.evaluate({"mine": model}, data, fit_options=tables, value="margin", where={"margin": {"<": 0}})
    found = figures(results)
    assert found["mine", "value@10"][0] == found["mine", "hits@10"][0] == 0 < found["mine, no options", "value@10"][0]
    assert "value@10 is 100% lower" in verdicts(results)["mine"]


def test_an_option_that_changes_no_list_changes_no_figure():
    orders = np.random.default_rng(0).zipf(1.2, (600, 4)) % 400
    found = figures(thali.evaluate(thali.baskets.Modular(), list(map(set, orders.tolist())), boost={1: 1.0}))
    assert abs(found["Modular", "mrr vs Modular, no options"][0]) < 1e-3  # lists break ties, which scores share


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"value": "margin"}, thali.InputError, "item table"),
        ({"value": "aisle", "fit_options": {"item_features": samples.made_up_products()}}, thali.InputError, "numbers"),
        ({"bost": "margin"}, TypeError, "'bost'"),
        ({"split": "replay"}, thali.InputError, "for events"),
        ({"step": 10}, thali.InputError, "replay"),
        ({"impressions": []}, thali.InputError, "impressions"),
    ],
)
def test_bad_requests(options, error, message):
    with pytest.raises(error, match=message):
        thali.evaluate(thali.baskets.Modular(), samples.made_up_orders(100), **options)
