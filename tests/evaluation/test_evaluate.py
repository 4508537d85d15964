import numpy as np
import polars as pl
import pytest
from sklearn.metrics import root_mean_squared_error

import thali
from thali import DataWarning, InputError
from thali.data import samples
from thali.evaluation.base import evaluation_of
from thali.evaluation.splits import SplitPlan
from thali.tasks import task_of_data

pytestmark = pytest.mark.filterwarnings("ignore:There is too little data")


def _parts(data, split, folds, test_size, rng):
    return evaluation_of(task_of_data(data)).parts(data, SplitPlan(split, folds, test_size), rng)


def values(results):
    return {(model, metric): value for model, metric, value, _ in results.rows()}


def test_baskets_by_hand():
    train = [["a", "b"]] * 3 + [["a", "c"], ["a"], ["d"]]
    found = values(thali.evaluate(thali.baskets.Modular(), train, test=[["b", "c"], ["a", "new"]], n=2))
    # b ranks 2nd given c; c ties with d for 2nd and 3rd given b; a ranks 1st; the new item is a miss.
    assert found["Modular", "mrr"] == found["popularity", "mrr"] == pytest.approx((1 / 2 + 1 / 2.5 + 1) / 4)
    assert (found["Modular", "accuracy"], found["Modular", "fallbacks"]) == (0.25, 1)
    assert found["Modular", "llri"] == pytest.approx(0, abs=1e-3)


def test_each_default_beats_its_baselines_on_planted_structure():
    model = thali.BasketModel()
    found = values(thali.evaluate(model, samples.made_up_orders(1500)))
    assert not hasattr(model, "items_")
    assert found["BasketModel", "mrr"] > found["co-occurrence", "mrr"] > 1.5 * found["popularity", "mrr"]
    assert found["BasketModel", "llri"] > found["popularity, never empty", "llri"] > 0
    found = values(thali.evaluate({"mine": thali.RatingModel()}, samples.made_up_ratings()))
    assert found["mine", "rmse"] < found["user and item means", "rmse"] < found["mean", "rmse"]
    assert found["mine", "ndcg@10"] > found["popularity", "ndcg@10"]
    found = values(thali.evaluate(thali.LinkModel(), thali.read_links(samples.made_up_friendships(), directed=False)))
    assert found["LinkModel", "auc"] > found["degree product", "auc"] + 0.15
    assert found["LinkModel", "hits@10"] > found["degree product", "hits@10"]


def test_a_test_set_is_scored_as_by_hand_without_the_training_pairs():
    ratings = samples.made_up_ratings(80).sample(fraction=1, shuffle=True, seed=0)
    train, test = ratings[200:], ratings[:200].vstack(pl.DataFrame({"user": "new", "item": "Red Dust", "rating": 5}))
    model = thali.RatingModel(effort="quick")
    with pytest.warns(DataWarning, match="Left out 5 held-out"):
        found = values(thali.evaluate(model, train, test=test.vstack(train[:5])))
    with pytest.warns(DataWarning, match="1 unknown user"):
        predictions = model.fit(train).predict(test["user"], test["item"])
    assert found["RatingModel", "rmse"] == pytest.approx(root_mean_squared_error(test["rating"], predictions))
    assert found["RatingModel", "fallbacks"] == 1


def test_folds_partition_the_data_and_give_standard_errors():
    baskets = thali.read_baskets(samples.made_up_orders(100))
    parts = list(_parts(baskets, "random", 3, 0.2, np.random.default_rng(0)))
    assert sorted(order for _, test in parts for order in test.ids) == baskets.ids.to_list()
    assert all(len(train) + len(test) == len(baskets) and not set(train.ids) & set(test.ids) for train, test in parts)
    results = thali.evaluate([thali.baskets.Modular()] * 2, baskets, folds=3)
    assert results["standard_error"].null_count() == 0
    assert {"Modular 1", "Modular 2"} < set(results["model"])


@pytest.mark.filterwarnings("ignore:A random split asks")
@pytest.mark.parametrize("split", ["random", "time"])
def test_no_pair_is_in_two_parts_either_way_round(split):
    pairs = [(a, b, (3 * a + b) % 11) for a in range(9) for b in range(9) if a != b]
    links = thali.read_links(pl.DataFrame(pairs, ["source", "target", "time"], orient="row"), directed=True)
    for train, test in _parts(links, split, 2, 0.5, np.random.default_rng(0)):
        trained, tested = ({frozenset(row[:2]) for row in part.to_frame().rows()} for part in (train, test))
        assert tested and not trained & tested
        assert split == "random" or train.time.max() < test.time.min()


def test_links_that_mean_nothing_score_no_better_than_chance():
    """A leak, such as a node that exists only through its held-out link, would show as skill."""
    ends = np.random.default_rng(0).integers(0, 2500, (3000, 2))
    ends = thali.read_links(np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]]), axis=0), directed=False)
    assert values(thali.evaluate(thali.LinkModel(), ends))["LinkModel", "auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([thali.BasketModel(), thali.LinkModel()], {}, "one task"),
        ("BasketModel", {}, "thali model"),
        (thali.BasketModel(), {"split": "time"}, "column of times"),
        (thali.BasketModel(), {"test_size": 1}, "test_size"),
        (thali.BasketModel(), {"folds": 9}, "fewer folds"),
    ],
)
def test_bad_requests(models, options, message):
    with pytest.raises(InputError, match=message):
        thali.evaluate(models, [["a", "b"], ["b", "c"]], **options)
