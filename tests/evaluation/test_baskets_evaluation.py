"""What `evaluate` and the report measure of set models."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl
import pytest

import thali
from thali.data.samples import OCCASIONS, made_up_orders
from thali.evaluation.basket_scorers import baseline_scorers
from thali.evaluation.baskets import BasketEvaluation
from thali.evaluation.splits import SplitPlan
from thali.numerics.rows import Rows
from thali.report.findings.baskets import BasketFindings

pytestmark = pytest.mark.filterwarnings("ignore:There is too little data")


def measured(models, *data, **options):
    return {(model, metric): value for model, metric, value, _ in thali.evaluate(models, *data, **options).rows()}


def test_the_counting_baseline_by_hand():
    train = thali.read_baskets([["a", "b"], ["a", "b", "c"], ["a"], ["c", "d"]])
    scorers = dict(baseline_scorers(thali.baskets.Modular().fit(train)._record, train.sets))
    scores = scorers["bought together"](Rows(np.array([0, 1, 3]), np.int32([0, 0, 2])))[:, [1, 3]]
    np.testing.assert_allclose(
        scores, [[1.5 / 13 + 0.001, 0.0005], [1.5 / 13 + 0.5 / 12 + 0.001, 1 / 12 + 0.0005]], 0.03
    )


def test_small_carts_hold_only_a_few_of_their_baskets_items():
    sizes = []

    @dataclass(kw_only=True, eq=False)
    class Watching(thali.baskets.Modular):
        def complete(self, basket, **options):
            sizes.append(len(basket))
            return super().complete(basket, **options)

    found = measured(Watching(), [list("abcdefg"), list("abcdef")], test=[list("abcdef")])
    assert sorted(set(sizes)) == [1, 3, 5]
    assert max(found["Watching", "mrr_1_item"], found["Watching", "mrr_3_items"]) < found["Watching", "mrr"] == 1


@pytest.mark.parametrize("query", ["complete", "complete_many"])
def test_a_subclass_is_judged_by_its_own_lists(query):
    def overriding(change):
        def own(self, *arguments, **options):
            return change(getattr(thali.BasketModel, query)(self, *arguments, **options))

        return type("Own", (thali.BasketModel,), {query: own})()

    models = {"parent": thali.BasketModel(), "same": overriding(lambda frame: frame)}
    found = measured(
        models | {"reversed": overriding(lambda frame: frame.reverse())}, made_up_orders(200), test_size=0.05
    )
    for metric in ("mrr", "hits@10", "mrr_1_item", "mrr_3_items"):
        assert found["same", metric] == pytest.approx(found["parent", metric])
    assert found["reversed", "mrr"] < found["parent", "mrr"] / 2
    assert found["reversed", "hits@10"] == pytest.approx(found["parent", "hits@10"])


def test_a_saved_model_is_compared_with_its_own_counts(shop):
    test = thali.read_baskets(made_up_orders(300, seed=1))
    baselines = dict(BasketEvaluation.of(shop, None, test, 10, np.random.default_rng(0)).baselines())
    assert baselines["bought together"]["mrr_1_item"].value > 2 * baselines["popularity"]["mrr_1_item"].value


def test_the_reports_dimensions_say_only_what_the_baskets_bear_out(shop):
    needs = {item: (name, need) for name, needs in OCCASIONS.items() for need in needs for item in need}
    cards = [next(iter(card.lists.items())) for card in BasketFindings.of(shop).dimensions()]
    assert {heading for heading, _ in cards} == {"Keep apart", "Go together"}
    for heading, items in cards:
        pairs = combinations(items, 2) if heading == "Keep apart" else [(items[0], item) for item in items[1:]]
        for one, other in ((needs[item] for item in pair) for pair in pairs):
            assert (one[0] == other[0] and one != other) == (heading == "Go together")


def test_a_split_by_time_cuts_through_customers_histories():
    days = np.arange(60)
    lines = pl.DataFrame({"customer": days % 3, "item": days, "day": days})
    baskets = thali.read_baskets(lines, basket="customer", item="item", time="day")
    ((train, test),) = BasketEvaluation.parts(baskets, SplitPlan("time"), np.random.default_rng(0))
    assert (list(train.items.ids), list(test.items.ids)) == (list(range(48)), list(range(48, 60)))
    assert len(train) == len(test) == 3


def test_old_orders_in_a_test_file_are_left_out_with_a_count():
    orders = made_up_orders(400)
    numbers = orders["order"].unique().sort()
    model = thali.baskets.Modular().fit(orders.filter(pl.col("order") < numbers[300]))
    with pytest.warns(thali.DataWarning, match="Left out 20 held-out baskets"):
        kept = BasketEvaluation.unseen(model, thali.read_baskets(orders.filter(pl.col("order") >= numbers[280])))
    assert kept.ids.to_list() == numbers[300:].to_list()


def test_baskets_with_no_ids_are_refused_if_too_many_are_copies():
    rng = np.random.default_rng(0)
    baskets = [set((rng.zipf(1.3, rng.integers(1, 9)) % 600).tolist()) for _ in range(4000)]
    model = thali.baskets.Modular().fit(baskets[:3000])
    assert len(BasketEvaluation.unseen(model, thali.read_baskets(baskets[3000:]))) == 1000
    with pytest.raises(thali.InputError, match="rare pairs"):
        BasketEvaluation.unseen(model, thali.read_baskets(baskets[2700:]))
