"""The public queries of probability, on fitted models."""

import warnings
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from scipy.special import softmax

import thali
from thali.baskets import DPP, FLID, BasketModel, Modular

MODELS = {"default": BasketModel(), "flid": FLID(n_dimensions=3), "modular": Modular(), "dpp": DPP()}
MODELS["em"] = DPP(method="em")
every_model = pytest.mark.parametrize("name", MODELS)


@cache
def made_up(n_groups):
    """At most one of the two items of each group, such as "0a" and "0b"."""
    picks = np.random.default_rng(0).choice(["a", "b", ""], (1000, n_groups), p=[0.3, 0.15, 0.55])
    return [basket for row in picks if (basket := [f"{group}{kind}" for group, kind in enumerate(row) if kind])]


@cache
def fitted(name, n_groups=3):
    return type(MODELS[name])(**MODELS[name].get_params()).fit(made_up(n_groups))


@every_model
def test_the_queries_describe_one_distribution(name):
    model = fitted(name)
    subsets = [subset for size in range(7) for subset in combinations(model.items_, size)]
    values, errors = model.log_prob(subsets, return_error=True)
    assert np.exp(values).sum() == pytest.approx(1)
    assert not errors.any()

    chances = np.exp(values) * ["1b" in subset for subset in subsets]
    marginals = model.marginals(given=["1b"])
    assert marginals.row(0) == ("1b", 1)
    samples = model.sample(4000, given=["1b"], random_state=0)
    for item, chance in marginals.iter_rows():
        assert chance == pytest.approx(chances @ [item in subset for subset in subsets] / chances.sum())
        error = np.sqrt((chance * (1 - chance) + 1 / len(samples)) / len(samples))
        assert np.mean([item in sample for sample in samples]) == pytest.approx(chance, abs=5 * error)
    assert set(model.best_set(given=["1b"])) == set(subsets[chances.argmax()])


@every_model
@pytest.mark.parametrize("n_groups", [3, 12])
@pytest.mark.parametrize("stepwise", [False, True])
def test_sets_start_with_the_given_items_and_have_the_size(name, n_groups, stepwise):
    model = fitted(name, n_groups)
    options = {"size": 4, "given": ["2a", "2a"]}
    samples = model.sample(20, **options, random_state=1, stepwise=stepwise)
    assert samples == model.sample(20, **options, random_state=1, stepwise=stepwise)
    assert samples != model.sample(20, **options, stepwise=stepwise)
    assert model.sample(0, **options, stepwise=stepwise) == model.sample(0) == []
    for items in [*samples, model.best_set(**options)]:
        assert items[0] == "2a"
        assert len(items) == len(set(items)) == 4


@pytest.mark.parametrize("name", ["default", "flid", "dpp", "em"])
def test_substitutes_are_learned(name):
    model = fitted(name)
    assert model.log_prob(made_up(3)).mean() > fitted("modular").log_prob(made_up(3)).mean() + 0.15
    assert sorted(item[0] for item in model.best_set(size=3)) == ["0", "1", "2"]


@pytest.mark.parametrize("name", ["flid", "modular", "dpp", "em"])
def test_predictions_follow_from_the_learned_arrays(name):
    model = fitted(name)
    items, holds = np.array(model.items_), (np.arange(64)[:, None] >> np.arange(6) & 1).astype(bool)
    if isinstance(model, DPP):
        values = np.array([np.linalg.slogdet(model.kernel_[held][:, held])[1] for held in holds])
    else:
        weights = holds[:, :, None] * getattr(model, "weights_", np.zeros((6, 1))).astype(float)
        values = holds @ model.utilities_.astype(float) + (weights.max(axis=1) - weights.sum(axis=1)).sum(axis=1)
    log_partition = np.logaddexp.reduce(values)
    chances = np.exp(model.log_prob([items[held].tolist() for held in holds]))
    assert chances == pytest.approx(np.exp(values - log_partition), rel=1e-4, abs=1e-6)
    completions = model.complete(items[0]).sort("item")["probability"].to_numpy()
    assert completions == pytest.approx(softmax(values[1 + 2 ** np.arange(1, 6)]), abs=1e-5)
    if name == "flid":
        assert model.log_partition(return_error=True) == pytest.approx((log_partition, 0), abs=1e-4)
    if isinstance(model, DPP):
        assert model.trace_["objective"][-1] == pytest.approx(model.log_prob(made_up(3)).mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 7}, "only 6 items"),
        ({"size": 1, "given": ["0a", "1a"]}, "counts the 2 given items"),
        ({"size": -1}, "size must be"),
        ({"stepwise": True}, "needs a size"),
        ({"given": ["0c"]}, "Close matches|Known ones"),
    ],
)
def test_impossible_questions_are_refused(options, message):
    with pytest.raises(thali.InputError, match=message):
        fitted("modular").sample(1, **options)


@pytest.mark.parametrize("method", ["fixed-point", "em"])
def test_a_dpp_reaches_the_likelihood_of_the_dpp_that_made_the_data(method):
    source = fitted("dpp")
    data = source.sample(5000, random_state=0)
    subsets = [basket for basket in data if basket]
    model = DPP(method=method).fit(subsets)
    assert model.log_prob(subsets).mean() > source.log_prob(subsets).mean()


@pytest.mark.parametrize("method", ["fixed-point", "em"])
@pytest.mark.parametrize(
    "data", [[["a"]], [["a", "b", "c"]] * 5, [["a"], ["b"], ["c"]], [["a", "b"], ["a", "c"], ["a"]]]
)
def test_a_dpp_stays_finite_on_degenerate_data(method, data, tmp_path):
    DPP(method=method).fit(data).save(tmp_path / "dpp.thali")
    model = thali.load(tmp_path / "dpp.thali")
    assert np.isfinite(model.log_prob([model.items_, []])).all()
    assert sorted(model.sample(1, size=len(model.items_))[0]) == sorted(model.items_)


def test_a_dpp_refuses_a_large_catalogue():
    with pytest.raises(thali.InputError, match=r"at most 2,000 items.*BasketModel"):
        DPP().fit([[item, item + 1] for item in range(2000)])


def test_a_dpp_says_at_the_start_that_it_may_take_minutes():
    with warnings.catch_warnings(action="error"), pytest.raises(thali.DataWarning, match=r"\d minutes.*BasketModel"):
        DPP().fit([[item, item + 1] for item in range(1999)])
