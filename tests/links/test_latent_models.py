"""MedLFRM and LFRM on made-up graphs with planted structure."""

import warnings

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import thali
from thali.data import samples
from thali.data.links import read_links
from thali.errors import DataWarning, InputError
from thali.links import LFRM, MedLFRM
from thali.model.run import Run
from thali.numerics.buffet import Sticks

pytestmark = pytest.mark.filterwarnings("ignore:.*read as undirected:thali.DataWarning")

MODELS = [
    pytest.param(lambda **settings: MedLFRM(rounds=6, **settings), id="MedLFRM"),
    pytest.param(lambda **settings: LFRM(sweeps=24, **settings), id="LFRM"),
]
GROUPS = np.arange(90) % 3
ALIKE, NEXT = (np.where((GROUPS[:, None] + step) % 3 == GROUPS, 0.5, 0.02) for step in (0, 1))


def drawn(*chances, directed, hidden=0.2):
    """Return the known cells of a graph with these link probabilities for each relation, and the hidden ones."""
    chances, rng = np.stack(chances), np.random.default_rng(0)
    pairs = ~np.eye(chances.shape[1], dtype=bool)
    relation, source, target = np.nonzero(np.broadcast_to(pairs if directed else np.triu(pairs), chances.shape))
    chance = chances[relation, source, target]
    cells = pl.DataFrame({"source": source, "target": target, "relation": relation, "chance": chance})
    cells = cells.with_columns(value=(rng.random(len(cells)) < chance).astype(int))
    held = pl.Series(rng.random(len(cells)) < hidden)
    return read_links(cells.filter(~held).drop("chance"), directed=directed), cells.filter(held)


def shortfall(model, test):
    """Return how far the model's AUC is below that of the true probabilities."""
    scores = model.predict(test["source"], test["target"], test["relation"])
    return roc_auc_score(test["value"], test["chance"]) - roc_auc_score(test["value"], scores)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize(("chances", "directed"), [([ALIKE], False), ([NEXT], True), ([ALIKE, NEXT], True)])
def test_planted_groups_are_predicted_nearly_as_well_as_by_the_truth(make, chances, directed):
    links, test = drawn(*chances, directed=directed)
    assert shortfall(make().fit(links), test) < 0.07  # at worst 0.033, with a deviation of 0.006; chance is 0.3


def overlapping(n_features, n_nodes=90):
    held = np.random.default_rng(n_features).random((n_nodes, n_features)) < 0.3
    return held, expit(4.0 * held @ held.T - 3)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize(("n_features", "cap"), [(3, 40), (6, 12)])
def test_planted_features_are_counted_and_found_whatever_the_cap(make, n_features, cap):
    held, chances = overlapping(n_features)
    links, test = drawn(chances, directed=False)
    model = make(max_features=cap).fit(links)
    assert abs(model.n_features_ - n_features) <= 3
    assert shortfall(model, test) < 0.02
    listed, memberships = model.features(), np.zeros((len(held), cap))
    memberships[listed["node"], listed["feature"]] = listed["membership"]
    for truth in held.T:
        assert max(roc_auc_score(truth, column) for column in memberships.T) > 0.9


@pytest.mark.parametrize("make", MODELS)
def test_a_random_graph_has_next_to_no_features_and_can_be_asked_and_saved(make, tmp_path):
    with warnings.catch_warnings(action="ignore"):  # they may all collapse
        make().fit(drawn(np.full((60, 60), 0.2), directed=False)[0]).save(tmp_path / "model.thali")
    model = thali.load(tmp_path / "model.thali").updated([(60, 1)])
    assert model.n_features_ <= 2
    assert len(model.suggest([0, 60], n=3, diversity=0.5)) == 6
    assert len(model.explain(0, 1)) <= 10


@pytest.mark.parametrize("make", MODELS)
def test_a_cap_that_binds_is_warned_of(make):
    with pytest.warns(DataWarning, match="cap of 2 features"):
        make(max_features=2).fit(drawn(overlapping(6)[1], directed=False)[0])


def test_a_graph_of_many_more_groups_than_columns_uses_them_all():
    teams = np.arange(150) // 5
    links = drawn((teams[:, None] == teams) * 1.0, directed=False, hidden=0)[0]
    with pytest.warns(DataWarning, match="cap of 8"):
        MedLFRM(max_features=8).fit(links)


def test_cliques_that_are_too_small_for_the_search_get_features():
    teams = np.arange(150) // 5
    links = drawn((teams[:, None] == teams) * 1.0, directed=False, hidden=0)[0]
    model = LFRM(max_features=40, sweeps=20).fit(links)
    source, target = np.triu_indices(150, 1)
    assert roc_auc_score(teams[source] == teams[target], model.predict(source, target)) > 0.999


@pytest.mark.parametrize("make", MODELS)
def test_the_learned_arrays_rebuild_the_predictions(make):
    close = np.random.default_rng(1).random((90, 90)) < 0.3
    source, target = np.nonzero(~np.eye(90, dtype=bool))
    pairs = pl.DataFrame({"source": source, "target": target, "close": close[source, target] * 1})
    model = make(max_features=8).fit(drawn(ALIKE + 0.2 * close, NEXT, directed=True)[0], pair_features=pairs)
    for relation in 0, 1:
        bias, weight = model.attribute_weights_[relation]
        rebuilt = (model.memberships_ @ model.weights_[relation] @ model.memberships_.T + bias + weight * close)[
            source, target
        ]
        predicted = model.predict(source, target, relation)
        assert np.sqrt(np.mean((rebuilt - predicted) ** 2)) < 0.35 * predicted.std()
    assert model.trace_["measure"][0].startswith("objective")


@pytest.mark.filterwarnings("ignore:.*reached its cap")
def test_the_trace_is_hinge_plus_divergence():
    """One round leaves one draw. A score of 2 is one margin, in which unit the weights' prior variance is 1 / 9."""
    links = drawn(ALIKE, directed=False)[0]
    model, cells = MedLFRM(max_features=4, cost=0.5, rounds=1).fit(links), links.to_frame()
    linked = cells["value"].to_numpy() > 0
    odds, scores = (~linked).sum() / linked.sum(), model.predict(cells["source"], cells["target"]) / 2
    hinge = 1.5 * np.where(linked, np.maximum(1 - scores, 0), np.maximum(1 + scores, 0) / odds**0.5).sum()
    squares = ((model.weights_**2).sum() + (model.attribute_weights_**2).sum()) / 4
    buffet = Sticks.given(model.memberships_, 3.0).penalty(model.memberships_)
    assert model.trace_["objective"].to_list() == pytest.approx([hinge + 9 * squares / 2 + buffet], rel=1e-4)


def test_a_fixed_cost_works_and_the_bayesian_form_moves_the_variance():
    links, test = drawn(ALIKE, directed=False)
    fixed, learned = MedLFRM(cost=0.5, rounds=4).fit(links), MedLFRM(rounds=4).fit(links)
    assert shortfall(fixed, test) < 0.07  # at worst 0.033, with a deviation of 0.006; chance is 0.3
    variances = [float(dict(model.info().rows())["prior variance of the weights"]) for model in (fixed, learned)]
    assert variances[0] == 1 != variances[1]


def test_symmetric_weights_on_a_directed_graph_score_both_ways_alike():
    links, test = drawn(ALIKE, directed=True)
    pairs = pl.DataFrame({"source": [0, 1, 2], "target": [1, 0, 5], "distance": [1.0, 2.0, 7.0]})
    model = MedLFRM(symmetric=True, rounds=4).fit(links, pair_features=pairs)
    assert shortfall(model, test) < 0.07  # at worst 0.033, with a deviation of 0.006; chance is 0.3
    assert model.predict([0, 2, 3], [1, 5, 9]) == pytest.approx(model.predict([1, 5, 9], [0, 2, 3]), abs=1e-5)
    with pytest.raises(InputError, match="directed=True"):
        MedLFRM(symmetric=False).fit(drawn(ALIKE, directed=False)[0])


@pytest.mark.filterwarnings("ignore:The latent features collapsed")
@pytest.mark.parametrize("make", MODELS)
def test_pair_attributes_predict_what_features_cannot(make):
    close = np.random.default_rng(1).random((50, 50)) < 0.2
    links, test = drawn(np.where(close, 0.9, 0.02), directed=True)
    source, target = np.nonzero(~np.eye(50, dtype=bool))
    pairs = pl.DataFrame({"source": source, "target": target, "close": close[source, target] * 1.0})
    assert shortfall(make().fit(links), test) > 0.3
    assert shortfall(make().fit(links, pair_features=pairs), test) < 0.07


@pytest.mark.filterwarnings("ignore:The latent features collapsed")
@pytest.mark.parametrize("make", MODELS)
def test_node_attributes_place_a_node_that_has_no_cells(make):
    nodes = pl.DataFrame({"node": np.arange(91), "team": ["abc"[group] for group in [*GROUPS, 1]]})
    scores = make().fit(drawn(ALIKE, directed=False)[0], node_features=nodes).predict(90, np.arange(90))
    assert roc_auc_score(GROUPS == 1, scores) > 0.9


@pytest.mark.parametrize(
    "model", [MedLFRM(max_features=6, rounds=4), LFRM(max_features=6, sweeps=4)], ids=["MedLFRM", "LFRM"]
)
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*reached its cap")
def test_a_graph_too_large_to_list_is_learned_from_samples(model):
    rng = np.random.default_rng(0)
    source, target = rng.integers(1000, size=(2, 6000))
    target += source % 4 - target % 4
    keys = np.unique((np.minimum(source, target) * 1000 + np.maximum(source, target))[source != target])
    model.fit(read_links(pl.DataFrame({"source": keys // 1000, "target": keys % 1000}), directed=False))
    source, target = rng.integers(1000, size=(2, 5000))
    scores = model.predict(source, target)
    assert roc_auc_score(source % 4 == target % 4, scores) > 0.9  # at worst 0.955, with a deviation of 0.009
    if isinstance(model, LFRM):
        assert np.exp(scores).mean() == pytest.approx(len(keys) / (1000 * 999 / 2), rel=0.3)


@pytest.mark.parametrize("make", MODELS)
def test_any_number_of_threads_and_a_resumed_fit_give_the_same_model(make, tmp_path, monkeypatch):
    links, test = drawn(ALIKE, NEXT, directed=True, hidden=0.7)
    whole, keep = make(n_jobs=1).fit(links), Run.keep

    def stop_midway(run, stage, state, done=False):
        keep(run, stage, state, done=True)
        if state[1].draws:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "keep", stop_midway)
        make(n_jobs=2).fit(links, checkpoint=tmp_path / "fit")
    make(n_jobs=2).fit(links, checkpoint=tmp_path / "fit").save(tmp_path / "model.thali")
    resumed, cells = thali.load(tmp_path / "model.thali"), test.select("source", "target", "relation").get_columns()
    assert np.array_equal(whole.predict(*cells), resumed.predict(*cells))
    assert whole.info().equals(resumed.info())


@pytest.mark.parametrize("make", MODELS)
def test_a_complete_graph_is_refused(make):
    with pytest.raises(InputError, match="no non-links"):
        make().fit(read_links([("a", "b"), ("b", "c"), ("a", "c")], directed=False))


def test_features_that_collapse_are_warned_of():
    with pytest.warns(DataWarning, match="collapsed"):
        MedLFRM(cost=1e-6, rounds=8).fit(drawn(ALIKE, directed=False)[0])


def test_weights_that_no_machine_could_hold_are_refused():
    count = np.arange(300_000)
    links = read_links(pl.DataFrame({"source": count % 7, "target": count % 7 + 1, "relation": count}), directed=True)
    with pytest.raises(InputError, match="memory"):
        MedLFRM(max_features=512).fit(links)


@pytest.mark.filterwarnings("ignore:.*reached its cap")
def test_the_papers_protocol_on_nips(real_data):
    linked = np.loadtxt(real_data / "nips-coauthors/nips234_adjacency.csv", delimiter=",")
    links, test = drawn(linked, directed=True)
    scores = MedLFRM(symmetric=True).fit(links).predict(test["source"], test["target"])
    assert roc_auc_score(test["value"], scores) > 0.96


@pytest.mark.parametrize("model", [thali.LinkModel(), thali.links.MedLFRM(rounds=4), thali.links.LFRM(sweeps=8)])
def test_a_few_known_non_links_give_way_to_unlisted_pairs(model):
    edges = samples.made_up_friendships(60)
    plain = model.fit(edges).suggest("ann", n=4)
    barred = plain["target"][0]
    marked = edges.with_columns(value=1).vstack(pl.select(source=pl.lit("ann"), target=pl.lit(barred), value=0))
    with pytest.warns(thali.DataWarning, match="only 1 known non-link, unlisted pairs stand in"):
        model.fit(marked)
    assert model.suggest("ann", n=3)["target"].to_list() == plain["target"][1:].to_list()
