"""What every model does for the item table, for scikit-learn, and for a person at a prompt."""

import pickle

import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.utils.validation import check_is_fitted

import thali
from tests.contract.cases import KINDS, answers, batch, build, fitted, frame, item_table, main_list
from thali import InputError
from thali.data import samples
from thali.tasks import TASKS, task_of

pytestmark = pytest.mark.filterwarnings("ignore:.*links were read as undirected")
SCORED = {"baskets": "mrr", "ratings": "rmse", "links": "auc", "events": "ndcg@10"}
every_model = pytest.mark.parametrize("kind", KINDS)
every_task = pytest.mark.parametrize("kind", [task.models[0] for task in TASKS.values()])


def figure(results):
    return dict(results.select("item", "probability" if "probability" in results else "score").rows())


@every_model
def test_rules_change_the_choice_and_the_order_but_no_figure(kind):
    model = fitted(kind).with_items(item_table())
    everything = figure(main_list(model, n=1000))

    def listed(**rules):
        found = figure(main_list(model, n=1000, **rules))
        assert found == pytest.approx({item: everything[item] for item in found})
        return list(found)

    assert listed(where={"shelf": "s1", "price": {"<": 8}}) == [at for at in everything if at % 3 == 1 and at % 10 < 8]
    firsts = {item % 3: item for item in reversed(everything)}
    assert listed(at_most={"shelf": 1}) == [item for item in everything if item in firsts.values()]
    last = list(everything)[-1]
    assert main_list(model, n=2, where={"price": last % 10}, candidates=[last])["item"].to_list() == [last]


@every_model
def test_each_list_of_a_batch_can_have_its_own_exclusions(kind):
    model = fitted(kind)
    subject = batch(model, [0, 1]).columns[0]
    usual = [batch(model, [0, 1], n=5).filter(pl.col(subject) == at)["item"].to_list() for at in (0, 1)]
    found = batch(model, [0, 1], n=3, exclude_pairs=[(0, usual[0][0]), (0, usual[0][2]), (77, usual[1][0])])
    assert found["item"].to_list() == [usual[0][1], *usual[0][3:], *usual[1][:3]]


@every_task
def test_the_item_table_is_kept_and_replaced_without_touching_the_old_model(kind, tmp_path):
    with pytest.raises(InputError, match="with_items"):
        main_list(fitted(kind), where={"price": 1})
    task, before = task_of(fitted(kind)), answers(fitted(kind))
    model = build(kind).fit(frame(task.name), **{task.fit_options[0]: item_table()}, categorical=["price"])
    model.save(tmp_path / "model.thali")
    for other in (model, thali.load(tmp_path / "model.thali"), pickle.loads(pickle.dumps(model))):
        assert set(main_list(other, where={"price": 3})["item"] % 10) == {3}
    today = model.with_items(item_table().with_columns(price=(pl.col("price") + 1) % 10))
    assert set(main_list(today, where={"price": 3})["item"] % 10) == {2}
    assert set(main_list(model, where={"price": 3})["item"] % 10) == {3}
    with pytest.raises(InputError, match="holds text"):  # its numbers are still codes
        main_list(today, where={"price": {"<": 3}})
    assert answers(fitted(kind)) == before


@every_task
def test_a_misspelt_option_is_refused(kind):
    model = fitted(kind)
    with pytest.raises(TypeError, match="'wher'"):
        main_list(model, wher={})


@every_model
def test_a_fitted_model_says_so(kind):
    check_is_fitted(fitted(kind))
    with pytest.raises(NotFittedError):
        check_is_fitted(build(kind))
    assert repr(build(kind)).startswith(f"{kind}(random_state=0")
    assert repr(fitted(kind)).startswith(f"<{build(kind)!r}, fitted, with ")


@every_task
@pytest.mark.filterwarnings("ignore:Left out .* held-out", "ignore:There is too little data")
def test_cross_validation_scores_held_out_data(kind):
    data = frame(task_of(build(kind)).name)
    folds = KFold(4, shuffle=True, random_state=0)
    train, test = next(folds.split(data))
    (found,) = cross_val_score(build(kind), data, cv=[(train, test)], error_score="raise")
    assert found == build(kind).fit(data[train]).score(data[test])
    results = thali.evaluate(build(kind), data[train], test=data[test])
    assert abs(found) == pytest.approx(results.filter(metric=SCORED[task_of(build(kind)).name])["value"][0], abs=0.02)


@pytest.mark.filterwarnings("ignore:The factors collapsed")
def test_a_grid_search_prefers_the_better_model():
    search = GridSearchCV(
        thali.ratings.PMF(n_factors=5), {"penalty": [1e5, 3.0]}, cv=KFold(2, shuffle=True, random_state=0)
    )
    assert search.fit(samples.made_up_ratings()).best_params_ == {"penalty": 3.0}
