"""Every list query of every task takes every list option, and obeys it."""

import inspect

import pytest

from tests.contract.cases import fitted, item_table
from thali.selection.options import ListArguments
from thali.tasks import TASKS

pytestmark = pytest.mark.filterwarnings("ignore:.*links were read as undirected")

# A new query is taken for a list of items until it is named here.
NOT_LISTS_OF_ITEMS = {
    *("predict", "predict_level", "predict_proba", "log_prob", "marginals", "sample", "best_set"),
    *("item_vectors", "features", "audience", "rank"),
}
RANKED = [
    ("baskets", "complete", [[0]]),
    ("baskets", "similar", [0]),
    ("baskets", "together", [0]),
    ("ratings", "recommend", [0]),
    ("ratings", "recommend_for", [{0: 5}]),
    ("ratings", "similar", [0]),
    ("events", "recommend", [0]),
    ("events", "recommend_for", [[0]]),
    ("events", "trending", []),
    ("events", "similar", [0]),
    ("links", "suggest", [0]),
    ("links", "suggest_for", [[0, 1]]),
]


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_every_list_query_shows_every_option(task):
    model = fitted(task.models[0])
    for name in set(task.queries) - NOT_LISTS_OF_ITEMS:
        assert ListArguments.__annotations__.keys() <= inspect.signature(getattr(model, name)).parameters.keys(), name


@pytest.mark.parametrize(("task", "query", "subject"), RANKED, ids=lambda value: value if type(value) is str else "")
def test_rules_hold_and_a_boost_raises_only_relevant_items(task, query, subject):
    ask = getattr(fitted(TASKS[task].models[0]).with_items(item_table()), query)

    def listed(**options):
        results = ask(*subject, **options)
        return results[next(name for name in ("partner", "target", "item") if name in results)].to_list()

    everything = listed(n=1000)
    assert listed(where={"shelf": {"!=": "s1"}}) == [item for item in everything if item % 3 != 1][:10]
    assert len(listed(at_most={"shelf": 1})) == 3
    second, last = everything[1], everything[-1]
    assert listed(n=2, boost=[{second: 1e3}, {second: 1e3}]) == [second, everything[0]]
    assert listed(boost={second: 1e6}, boost_strength=0) == everything[:10]
    assert listed(boost={everything[0]: 0}, n=1000) == [*everything[1:], everything[0]]
    if query not in ("trending", "together"):  # in the made-up shop, the last of these is close behind the tenth
        assert listed(boost={last: 1e30}) == everything[:10]
