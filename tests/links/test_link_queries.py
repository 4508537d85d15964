"""The queries that every link model shares."""

import math
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import thali
from thali import DataWarning, InputError, LinkModel, UnknownIdError, read_links
from thali.data.samples import made_up_friendships

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as|already listed|self-loop|too small):thali.DataWarning")


def fit(rows, **reading):
    return LinkModel().fit(read_links(rows, **reading))


def table(rows, *extra):
    return pl.DataFrame(rows, schema=["source", "target", *extra], orient="row")


@pytest.fixture(scope="module")
def friends():
    return fit(made_up_friendships(), directed=False)


@pytest.fixture(scope="module")
def shop():
    """Users and products that are both numbered from 0. Users buy products of their own parity."""
    chosen = np.random.default_rng(0).random((60, 40)) < 0.4
    rows = [(int(user), int(item)) for user, item in np.argwhere(chosen) if user % 2 == item % 2]
    return fit(table(rows), bipartite=True), set(rows)


def test_a_tiny_graph_gets_adamic_adar_and_says_so():
    with pytest.warns(DataWarning) as caught:
        model = LinkModel().fit([("a", "b"), ("b", "c"), ("b", "b")])
    notes = " ".join(str(warning.message) for warning in caught)
    assert "loop" in notes and "too small" in notes and "Adamic-Adar" in notes
    assert model.predict(["a"], ["c"]) == pytest.approx([1 / math.log(2)])
    assert model.suggest(["a", "b", "c"]).select("source", "target").rows() == [("a", "c"), ("c", "a")]
    assert model.explain("a", "c").filter(reason="neighbour").rows() == [("neighbour", "b", None, 0.5)]


def test_the_reverse_of_a_directed_link_stays_a_candidate():
    model = fit([("a", "c"), ("b", "c"), ("a", "d")], directed=True)
    assert set(model.suggest("c")["target"]) == {"a", "b", "d"}
    assert set(model.suggest("a")["target"]) == {"b"}
    assert set(model.suggest("c", side="target")["target"]) == {"d"}
    assert model.explain("c", "a").filter(reason="reverse link")["node"].to_list() == ["a"]
    assert "reverse link" not in model.explain("a", "c")["reason"]


def test_undirected_scores_are_symmetric(friends):
    sources, targets = zip(*combinations(friends.nodes_[:40], 2), strict=True)
    np.testing.assert_array_equal(friends.predict(sources, targets), friends.predict(targets, sources))


def test_suggestions_are_the_best_predictions_among_new_links(friends):
    edges = made_up_friendships().rows()
    for node in friends.nodes_[:10]:
        known = {node} | {other for edge in edges if node in edge for other in edge}
        others = [other for other in friends.nodes_ if other not in known]
        found = friends.suggest(node, n=1000)
        assert sorted(found["target"]) == sorted(others)
        assert found["rank"].to_list() == list(range(1, len(others) + 1))
        assert found["score"].is_sorted(descending=True)
        np.testing.assert_allclose(found["score"], friends.predict(node, found["target"]), atol=1e-4)


def test_a_batch_is_its_nodes_lists_in_order(friends):
    nodes = [*friends.nodes_[::-1], friends.nodes_[0]]
    assert_frame_equal(friends.suggest(iter(nodes), n=3), pl.concat(friends.suggest(node, n=3) for node in nodes))


def test_candidates_and_exclusions(friends):
    node = friends.nodes_[0]
    best = friends.suggest(node, n=6)["target"].to_list()
    assert friends.suggest(node, n=4, exclude=best[:2])["target"].to_list() == best[2:]
    assert friends.suggest(node, candidates=[node, *best[::-2]])["target"].to_list() == best[1::2]
    for empty in friends.suggest(node, candidates=[]), friends.suggest(node, n=0), friends.suggest([]):
        assert empty.is_empty() and empty.schema == friends.suggest(node).schema


def test_diversity_spreads_a_list_over_more_communities(friends):
    club = dict(friends.features().sort("membership").select("node", "feature").rows())

    def spread(diversity):
        found = friends.suggest(friends.nodes_, diversity=diversity)
        return len({(source, club[target]) for source, target in found.select("source", "target").rows()})

    assert spread(0.0) < spread(0.6) < spread(1.0)


def test_unknown_nodes(friends):
    node = friends.nodes_[0]
    with pytest.raises(UnknownIdError, match=node):
        friends.suggest(node + "x")
    with pytest.warns(DataWarning, match="nobody"):
        found = friends.suggest(["nobody", node], n=3)
    assert found["source"].to_list() == ["nobody"] * 3 + [node] * 3
    degrees = pl.concat(made_up_friendships().get_columns()).value_counts(sort=True, name="links")
    assert dict(degrees.rows())[found["target"][0]] == degrees["links"][0]
    with pytest.warns(DataWarning, match="nobody"):
        assert_frame_equal(friends.suggest("nobody", n=3, unknown="fallback"), found[:3])
    with pytest.warns(DataWarning, match="nobody"):
        assert np.isfinite(friends.predict(["nobody", node, "nobody"], [node, "nobody", "nobody"])).all()


def test_bad_arguments_are_named(friends):
    node = friends.nodes_[0]
    with pytest.raises(InputError, match="side must be"):
        friends.suggest(node, side="left")
    with pytest.raises(InputError, match="no relation column"):
        friends.suggest(node, relation="likes")
    with pytest.raises(InputError, match="2 sources but 3 targets"):
        friends.predict(friends.nodes_[:2], friends.nodes_[:3])


def test_explain_lists_the_shared_neighbours_and_community(friends):
    node = friends.nodes_[0]
    other = friends.suggest(node)["target"][0]
    edges = made_up_friendships().rows()
    near = [{end for edge in edges if one in edge for end in edge} for one in (node, other)]
    reasons = friends.explain(node, other, n=100)
    assert set(reasons.filter(reason="neighbour")["node"]) == near[0] & near[1]
    held = [set(friends.features().filter(node=one)["feature"]) for one in (node, other)]
    assert set(reasons.filter(reason="feature")["feature"]) == held[0] & held[1] != set()
    assert reasons["score"].is_sorted(descending=True)


def test_sides_that_share_ids_are_kept_apart(shop):
    model, bought = shop
    for_users, for_products = model.suggest(model.nodes_, n=3), model.suggest(model.targets_, n=3, side="target")
    pairs = for_users.select("source", "target").rows() + for_products.select("target", "source").rows()
    assert len(pairs) == 300 and not bought & set(pairs)
    assert all(user % 2 == item % 2 for user, item in pairs)
    scores = pl.concat([for_users["score"], for_products["score"]])
    np.testing.assert_allclose(model.predict(*zip(*pairs, strict=True)), scores, atol=1e-4)
    assert model.features().columns == ["node", "side", "feature", "membership"]
    user, item = pairs[0]
    assert all((user, via) in bought for via in model.explain(user, item).filter(reason="path")["node"])
    assert "path" in model.explain(user, item)["reason"]


def test_sides_with_their_own_ids_need_no_side():
    model = fit(table([("ann", 1), ("ann", 2), ("bob", 2), ("bob", 3)]))
    assert model.suggest("ann")["target"].to_list() == [3]
    assert model.suggest(3)["target"].to_list() == ["ann"]
    assert model.suggest([3, "ann"])["target"].to_list() == ["ann", "3"]
    assert model.predict("ann", 3) == model.predict(3, "ann") == pytest.approx(0.5)
    assert model.explain(3, "ann").filter(reason="path")["node"].to_list() == ["bob"]
    with pytest.warns(DataWarning, match="within one side"):
        model.predict("ann", "bob")
    with pytest.raises(InputError, match="one side"):
        model.explain("ann", "bob")


@pytest.mark.filterwarnings("ignore:With only 1 known non-link")
def test_known_non_links_are_never_suggested_but_unknowns_are():
    model = fit(table([("a", "b", 1), ("b", "c", 1), ("a", "c", 0), ("a", "d", None), ("c", "e", 1)], "value"))
    assert set(model.suggest("a")["target"]) == {"d", "e"}
    assert len(model.suggest("d")) == 4


def test_each_relation_bars_only_its_own_links():
    model = fit(table([("a", "b", "likes"), ("b", "c", "likes"), ("a", "c", "knows")], "relation"))
    assert model.suggest("a", relation="likes")["target"].to_list() == ["c"]
    assert model.suggest("a", relation="knows")["target"].to_list() == ["b"]
    assert model.suggest("c", relation="knows", side="target")["target"].to_list() == ["b"]
    assert len(model.predict("a", "c", ["likes", "knows"])) == 2
    with pytest.raises(InputError, match="Say which one with relation="):
        model.suggest("a")
    with pytest.raises(UnknownIdError, match="likes"):
        model.suggest("a", relation="like")


@pytest.mark.parametrize("reading", [{"directed": True}, {"directed": False}, {"bipartite": True}])
@pytest.mark.parametrize("left_out", [(), ("value",), ("value", "relation")])
@pytest.mark.filterwarnings("ignore:Every possible link")
def test_the_record_gives_back_its_cells(reading, left_out):
    rows = [("a", "b", "knows", 1), ("a", "b", "likes", 0), ("c", "a", "likes", 1), ("b", "c", "knows", 0)]
    links = read_links(table(rows, "relation", "value").drop(left_out), **reading)
    assert_frame_equal(LinkModel().fit(links)._record.cells().to_frame(), links.to_frame())


def test_names_go_in_and_come_out():
    model = fit([("a", "b"), ("b", "c")], names={"a": "Ann", "b": "Bob", "c": "Cy"})
    assert model.suggest("Ann").select("source", "target", "name").rows() == [("a", "c", "Cy")]
    assert model.explain("Ann", "Cy").filter(reason="neighbour")["name"].to_list() == ["Bob"]
    assert model.features().columns == ["node", "feature", "membership", "name"]


def test_a_loaded_model_answers_the_same(friends, tmp_path):
    friends.save(tmp_path / "model.thali")
    loaded = thali.load(tmp_path / "model.thali")
    assert_frame_equal(loaded.suggest(friends.nodes_, diversity=0.3), friends.suggest(friends.nodes_, diversity=0.3))
    assert_frame_equal(loaded.features(), friends.features())


def test_explain_takes_the_list_options(friends):
    target = friends.suggest("bob")["target"][0]
    nodes = friends.explain("bob", target, n=99)["node"].drop_nulls().to_list()
    assert len(nodes) > 1
    assert friends.explain("bob", target, candidates=nodes[1:])["node"].to_list() == nodes[1:]
    assert nodes[0] not in friends.explain("bob", target, exclude=nodes[0])["node"]
    assert sorted(friends.explain("bob", target, n=99, diversity=1)["node"].drop_nulls()) == sorted(nodes)
    with pytest.warns(thali.DataWarning, match="nobody"):
        assert friends.explain("bob", "nobody", unknown="fallback").is_empty()
