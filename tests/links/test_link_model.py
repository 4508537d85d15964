"""What LinkModel learns, on made-up graphs with planted structure, and how its fit behaves at the edges."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import thali
from benchmarks.links import (
    directed_counts,
    formulas,
    graph_of,
    hide_tenth,
    made_up_follows,
    reciprocal_ranks,
    suggestions,
)
from thali import DataWarning, InputError, LinkModel, read_links
from thali.data.samples import made_up_friendships
from thali.links.features.communities import Communities
from thali.links.record.graph import Graph
from thali.numerics import memory
from thali.numerics.threads import Workers

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as|already listed|self-loop):thali.DataWarning")


def edges(sources, targets, **more):
    return pl.DataFrame({"source": sources, "target": targets, **more})


def drawn(chances, seed=0):
    """Return the undirected links that a matrix of chances gives."""
    return edges(*np.nonzero(np.triu(np.random.default_rng(seed).random(chances.shape) < chances, 1)))


def gain_over(links, baselines):
    train, hidden, nodes = hide_tenth(links, 0)
    ours = reciprocal_ranks(suggestions(LinkModel().fit(train), train, nodes), hidden, nodes).mean()
    return ours / max(reciprocal_ranks(lists, hidden, nodes).mean() for _, lists in baselines(graph_of(train), nodes))


def test_it_beats_every_directed_neighbour_count():
    assert gain_over(made_up_follows(800, 10), directed_counts) > 1.3


def test_it_beats_the_formulas_on_co_authorship(real_data):
    assert gain_over(read_links(real_data / "ca-grqc/ca-GrQc.txt"), formulas) > 1  # 1.017, with a deviation of 0.003


def test_it_learns_that_opposites_attract():
    groups = np.arange(240) % 6
    model = LinkModel().fit(read_links(drawn(0.25 * (groups[:, None] == groups ^ 1)), bipartite=False))
    found = model.suggest(model.nodes_, n=5)
    assert (found["source"] % 6 == (found["target"] % 6 ^ 1)).mean() > 0.98


def test_communities_and_factors_serve_where_paths_are_too_few():
    groups = np.arange(3000) % 4
    model = LinkModel().fit(drawn(np.where(groups[:, None] == groups, 0.01, 0.0002)))
    sources, targets = np.random.default_rng(1).choice(model.nodes_, (2, 2000))
    assert roc_auc_score(sources % 4 == targets % 4, model.predict(sources, targets)) > 0.95


def test_scores_are_log_odds_despite_the_biased_sampling():
    """One link in ten is hidden, so an unlinked pair of a group is a hidden link with odds of 0.1 p / (1 - p)."""
    groups = np.arange(400) % 4
    links = drawn(np.where(groups[:, None] == groups, 0.3, 0.01))
    model = LinkModel().fit(links)
    sources, targets = np.array(sorted(set(combinations(range(400), 2)) - set(links.rows()))[::10]).T
    odds, inside = np.exp(model.predict(sources, targets)), sources % 4 == targets % 4
    assert odds[inside].mean() == pytest.approx(0.1 * 0.3 / 0.7, rel=0.25)
    assert odds[~inside].mean() == pytest.approx(0.1 * 0.01 / 0.99, rel=0.4)


def test_known_non_links_are_what_it_learns_to_tell_from_links():
    """Only pairs inside a group are ever offered, and those between two keen nodes are taken up."""
    rng = np.random.default_rng(0)
    sources, targets = drawn(0.5 * (np.arange(200)[:, None] % 4 == np.arange(200) % 4)).to_numpy().T
    keen = rng.random(200) < 0.6
    values = rng.random(len(sources)) < np.where(keen[sources] & keen[targets], 0.9, 0.1)
    hidden = rng.random(len(sources)) < 0.2
    model = LinkModel().fit(edges(sources, targets, value=np.where(hidden, np.nan, values)))
    assert roc_auc_score(values[hidden], model.predict(sources[hidden], targets[hidden])) > 0.85


def test_several_relations_share_latent_features():
    rng, groups = np.random.default_rng(0), np.arange(60) % 3
    sources, targets = np.nonzero((rng.random((60, 60)) < 0.6) & ~np.eye(60, dtype=bool))
    steps = (groups[targets] - groups[sources]) % 3
    model = LinkModel().fit(edges(sources, targets, relation=np.array(["peer", "next", "last"])[steps]))
    for side, step in ("source", 1), ("target", 2):
        found = model.suggest(model.nodes_, n=2, relation="next", side=side)
        assert ((found["target"] - found["source"]) % 3 == step).mean() > 0.95
    assert set(model.features()["node"]) == set(range(60))
    assert "feature" in model.explain(0, 1, relation="next")["reason"]


def test_on_a_sparse_graph_paths_find_the_partner_and_features_the_relation():
    """Nodes come in teams of ten, and a link to an even node is of another relation than one to an odd node."""
    rng, teams = np.random.default_rng(0), np.arange(600) // 10
    sources, targets = np.nonzero((teams[:, None] == teams) & (rng.random((600, 600)) < 0.5))
    model = LinkModel().fit(edges(sources, targets, relation=targets % 2))
    found = model.suggest(range(600), n=1, relation=1)
    assert ((found["source"] // 10 == found["target"] // 10) & (found["target"] % 2 == 1)).mean() > 0.8
    np.testing.assert_allclose(model.predict(found["source"], found["target"], 1), found["score"], atol=1e-3)
    model._record.check()


def test_communities_overlap_where_cliques_share_a_node():
    cliques = [range(8), range(7, 15), range(15, 23)]
    features = LinkModel().fit([pair for clique in cliques for pair in combinations(clique, 2)]).features()
    members = features.group_by("feature").agg(pl.col("node").sort())["node"].to_list()
    assert sorted(members) == [list(clique) for clique in cliques]
    assert features.filter(node=7)["membership"].to_list() == pytest.approx([0.5, 0.5], abs=0.1)


def test_small_communities_of_a_large_graph_are_not_merged():
    rng, n_nodes = np.random.default_rng(0), 20_000
    sources = rng.integers(n_nodes, size=8 * n_nodes)
    near, far = sources // 20 * 20 + rng.integers(20, size=len(sources)), rng.integers(n_nodes, size=len(sources))
    targets = np.where(rng.random(len(sources)) < 0.8, near, far)
    graph = Graph.of(sources[sources != targets], targets[sources != targets], n_nodes)
    assert adjusted_rand_score(np.arange(n_nodes) // 20, Communities.fit(graph, Workers(1)).labels[:, 0]) > 0.95


def test_a_node_with_no_links_is_placed_by_its_category():
    rng = np.random.default_rng(0)
    sources = rng.integers(3000, size=4000)
    towns = pl.DataFrame({"node": np.arange(3100), "town": np.arange(3100) % 100})
    links = edges(sources, sources % 100 + 100 * rng.integers(30, size=4000))
    model = LinkModel().fit(links, node_features=towns, categorical="town")
    found = model.suggest(range(3000, 3100), n=5)
    assert len(found) == 500 and (found["source"] % 100 == found["target"] % 100).mean() > 0.9


def test_close_numbers_attract():
    ages = np.random.default_rng(1).uniform(20, 70, 600)
    links = drawn(0.03 * (np.abs(ages[:, None] - ages) < 5))
    model = LinkModel().fit(links, node_features=pl.DataFrame({"node": np.arange(600), "age": ages}))
    found = model.suggest(range(600), n=3)
    assert (np.abs(ages[found["source"]] - ages[found["target"]]) < 7).mean() > 0.85


def test_each_side_of_a_bipartite_graph_has_its_own_table():
    rng = np.random.default_rng(0)
    users = rng.integers(900, size=1500)
    links = read_links(edges(users, users % 3 + 3 * rng.integers(600, size=1500)), bipartite=True)
    tastes = pl.DataFrame({"user": np.arange(930), "taste": np.tile(["hot", "mild", "sweet"], 310)})
    kinds = pl.DataFrame({"item": np.arange(1800), "kind": np.tile(["chilli", "korma", "kulfi"], 600)})
    model = LinkModel().fit(links, node_features=tastes, target_features=kinds)
    for found in model.suggest(range(900, 930)), model.suggest(range(30), side="target"):
        assert (found["source"] % 3 == found["target"] % 3).mean() > 0.9


@pytest.mark.filterwarnings("ignore:.*(in the graph|repeat an id)")
def test_pair_features_find_links_that_no_path_would():
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(2000, size=(2, 12_000))
    met = edges(sources, targets, hours=rng.random(12_000))
    close = met.filter(pl.col("hours") > 0.6)
    model = LinkModel().fit(close[200:].drop("hours"), pair_features=met)
    wanted = close[:200].filter(pl.col("source").is_in(model.nodes_), pl.col("target").is_in(model.nodes_))
    found = model.suggest(wanted["source"].unique(), n=2)
    assert len(found.join(wanted, on=["source", "target"])) > 0.9 * len(wanted)


@pytest.mark.filterwarnings("ignore:.*(in the graph|repeat an id|its cap)")
def test_a_table_of_little_but_links_does_not_give_the_answer_away():
    groups = np.arange(300) % 10
    links = drawn(0.2 * (groups[:, None] == groups))
    met = pl.concat([links, edges([0, 1], [1, 2])]).with_columns(hours=pl.int_range(pl.len()) % 5)
    found = LinkModel().fit(links, pair_features=met).suggest(range(300), n=3)
    assert (found["source"] % 10 == found["target"] % 10).mean() > 0.95 and found["score"].median() > -5
    with pytest.warns(DataWarning, match="lists only links"):
        thali.links.MedLFRM(max_features=4, rounds=2).fit(links, pair_features=met[:-2])


def test_a_star_has_nothing_to_learn():
    with pytest.warns(DataWarning, match="nothing to learn"):
        model = LinkModel().fit(read_links(edges(np.zeros(100_000, int), np.arange(1, 100_001)), bipartite=False))
    assert len(model.suggest(range(1000))) == 9990
    assert model.explain(1, 2).filter(reason="neighbour")["node"].to_list() == [0]


def test_a_complete_graph_has_nothing_to_suggest():
    with pytest.warns(DataWarning, match="Every possible link"):
        model = LinkModel().fit(list(combinations(range(60), 2)))
    assert model.suggest(model.nodes_).is_empty()


def test_the_one_missing_link_of_a_graph_is_found():
    model = LinkModel().fit(list(combinations(range(30), 2))[1:])
    assert model.suggest(model.nodes_).select("source", "target").sort("source").rows() == [(0, 1), (1, 0)]
    assert np.isfinite(model.predict(0, 1))


def test_data_without_a_link_is_refused():
    with pytest.raises(InputError, match="link"):
        LinkModel().fit(edges(["a", "b"], ["b", "c"], value=[0, 0]))


def test_a_fit_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1000)
    with pytest.raises(InputError, match="GB of memory"):
        LinkModel().fit(made_up_friendships())


@pytest.mark.filterwarnings("ignore:.*has no row for")
def test_side_tables_survive_saving_and_a_cluster_is_declined(tmp_path):
    links = made_up_friendships(60)
    people = links["source"].unique(maintain_order=True)
    tables = {
        "node_features": pl.DataFrame({"node": people, "team": np.arange(len(people)) % 3 == 0}),
        "pair_features": links[::2].with_row_index("calls").select("source", "target", "calls"),
    }
    with pytest.warns(DataWarning, match="fitted on one machine"):
        model = LinkModel().fit(links, cluster="local", **tables)
    model.save(tmp_path / "model.thali")
    assert_frame_equal(thali.load(tmp_path / "model.thali").suggest(people), model.suggest(people))
