"""Newcomers, updates and forgetting, for each kind of graph and of scorer."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import thali
from thali import DataWarning, InputError, LinkModel, UnknownIdError, read_links
from thali.links import LFRM, MedLFRM
from thali.links.features.factors import SpectralFactors
from thali.links.record.change import GraphChange, Renumbering
from thali.links.record.graph import Graph
from thali.numerics.threads import Workers

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as|already|self-loop|too small|its cap):thali.DataWarning")

CASES = {
    "undirected": (LinkModel, {"directed": False}, 120),
    "directed": (LinkModel, {"directed": True}, 120),
    "bipartite": (LinkModel, {"bipartite": True}, 120),
    "relations": (LinkModel, {"directed": True}, 480),
    "MedLFRM": (lambda: MedLFRM(max_features=8, rounds=8), {"directed": True}, 120),
    "LFRM": (lambda: LFRM(max_features=4, sweeps=8), {"bipartite": True}, 120),
}


def name(number):
    return f"node{number:04}"


def frame(case):
    """Links stay within four groups, which are the nodes' numbers modulo 4."""
    rng, size = np.random.default_rng(0), CASES[case][2]
    source = rng.integers(size, size=8 * size)
    target = source % 4 + 4 * rng.integers(size // 4, size=len(source)) + 1000 * ("bipartite" in CASES[case][1])
    edges = pl.DataFrame({"source": map(name, source), "target": map(name, target)})
    return edges.with_columns(relation=target // 4 % 2) if case == "relations" else edges


@cache
def fitted(case):
    make, reading, _ = CASES[case]
    edges = frame(case)
    nodes = pl.concat([edges["source"], edges["target"]]).unique().sort()
    table = pl.DataFrame({"node": nodes, "manager": nodes.shift(1), "age": np.arange(len(nodes)) % 7})
    pairs = (
        edges[:200].select("source", pl.col("target").reverse()).filter(pl.col("source") < pl.col("target")).unique()
    )
    links = read_links(edges, names={node: node.upper() for node in nodes}, **reading)
    return make().fit(links, node_features=table, pair_features=pairs.with_columns(calls=1)), edges


def asking(case):
    return {"relation": 0} if case == "relations" else {}


def groups(ids):
    return np.array([int(one[4:]) % 4 for one in ids])


@pytest.mark.parametrize("case", CASES)
def test_a_newcomer_is_offered_its_neighbours_group_with_reasons(case):
    model, _ = fitted(case)
    neighbours = model.targets_[1:40:8]
    found = model.suggest_for(neighbours, n=5, **asking(case))
    assert found.columns == ["target", "score", "name"] and not set(found["target"]) & set(neighbours)
    assert (groups(found["target"]) == 1).sum() >= 4
    reasons = model.explain(neighbours, found["target"][0], **asking(case))["node"].drop_nulls()
    assert len(reasons) and set(reasons) <= set(neighbours)
    links = pl.DataFrame({"source": "new", "target": neighbours, **asking(case)})
    assert_frame_equal(model.updated(links).suggest("new", n=5, **asking(case))[:, 2:], found)
    varied = model.suggest_for(neighbours, diversity=0.5, where={"age": 3}, **asking(case))
    assert set(varied["target"]) <= set(model.suggest_for([], n=999, where={"age": 3}, **asking(case))["target"])


def test_a_newcomer_may_be_on_either_side_and_have_unknown_neighbours():
    model, _ = fitted("bipartite")
    assert set(model.suggest_for(model.nodes_[:3])["target"]) <= set(model.nodes_[3:])
    with pytest.raises(InputError, match="both sides"):
        model.suggest_for([model.nodes_[0], model.targets_[0]])
    with pytest.raises(UnknownIdError):
        model.suggest_for(["nobody"])
    with pytest.warns(DataWarning, match="nobody"):
        assert_frame_equal(model.suggest_for(["nobody", model.targets_[0]]), model.suggest_for(model.targets_[0]))


@pytest.mark.parametrize("case", CASES)
def test_an_update_holds_the_same_links_as_a_fit_to_all(case, tmp_path):
    model, edges = fitted(case)
    before = model.suggest(model.nodes_[:20], **asking(case))
    new = pl.concat(
        [
            edges[:5],
            edges[:60].with_columns(pl.col("source").reverse()),
            edges[60:70].with_columns(source=pl.lit("a")),
            edges[70:80].with_columns(target=pl.lit("b")),
        ]
    )
    model.updated(new).save(tmp_path / "model.thali")
    found = thali.load(tmp_path / "model.thali")._record.cells().to_frame()
    expected = read_links(pl.concat([edges, new]), **CASES[case][1]).to_frame()
    same = frozenset if case == "undirected" else tuple
    assert len(found) == len(expected) and set(map(same, found.rows())) == set(map(same, expected.rows()))
    assert_frame_equal(model.suggest(model.nodes_[:20], **asking(case)), before)


@pytest.mark.parametrize("case", ["undirected", "directed", "bipartite"])
def test_an_update_leaves_distant_lists_as_they_were(case):
    model, _ = fitted(case)
    updated = model.updated([(source, target) for source in ("new", name(0)) for target in model.targets_[4:24:4]])
    distant = [node for node in model.nodes_ if groups([node])[0]]
    assert_frame_equal(updated.suggest(distant, n=3), model.suggest(distant, n=3))


@pytest.mark.parametrize("kind", [{}, {"directed": True}, {"n_sources": 12}])
def test_projecting_a_nodes_links_gives_back_its_spectral_factors(kind):
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(12, size=70), rng.integers(12, 24, size=70)
    ends = (
        (sources, targets)
        if "n_sources" in kind
        else np.where(rng.random(70) < 0.5, (sources, targets), (targets, sources))
    )
    graph, pairs = Graph.of(*ends, 24, **kind), np.indices((24, 24)).reshape(2, -1)
    fit = SpectralFactors.fit(graph, rng, Workers(1))
    again = fit.updated(GraphChange(Renumbering.adding(graph, 0, 0), graph, np.array([3, 15]), np.array([3])))
    np.testing.assert_allclose(again.factors.scores(*pairs), fit.factors.scores(*pairs), atol=0.01)


def test_non_links_and_relations_in_an_update():
    def cells(*rows):
        return pl.DataFrame(rows, schema=["source", "target", "value"], orient="row")

    model = LinkModel().fit([("a", "b"), ("b", "c"), ("c", "d")])
    barred = model.updated(cells(("a", "c", 0), ("d", "e", 1)))
    assert set(barred.suggest("a")["target"]) == {"d", "e"}
    assert barred.updated([("c", "a")])._record.cells().value is None
    with pytest.raises(InputError, match="Removing a link"):
        model.updated(cells(("b", "a", 0), ("d", "e", 1)))
    with pytest.raises(InputError, match="has not learned"):
        fitted("relations")[0].updated(pl.DataFrame({"source": "a", "target": "b", "relation": 9}))
    with pytest.raises(InputError, match="directed=True"):
        fitted("directed")[0].updated(read_links([("a", "b"), ("b", "c")]))


@pytest.mark.parametrize("case", CASES)
def test_forgotten_nodes_are_nowhere_in_the_file(case, tmp_path):
    model, edges = fitted(case)
    gone = [model.nodes_[5], model.targets_[9]]
    model.without(gone).save(path := tmp_path / "model.thali")
    saved, left = path.read_bytes().lower(), thali.load(path)
    assert not any(node.encode() in saved for node in gone) and model.nodes_[6].encode() in saved
    kept = edges.filter(~pl.col("source").is_in(gone), ~pl.col("target").is_in(gone))
    assert_frame_equal(left._record.cells().to_frame(), read_links(kept, **CASES[case][1]).to_frame())
    pairs = model.suggest([node for node in model.nodes_ if groups([node])[0] != 1], n=1, **asking(case))
    pairs = pairs.filter(groups(pairs["target"]) != 1)
    scores = left.predict(pairs["source"], pairs["target"], asking(case).get("relation"))
    np.testing.assert_allclose(scores, pairs["score"], atol=1e-3)


def test_forgetting_on_sides_that_share_ids_and_its_refusals():
    model = LinkModel().fit(read_links([(1, 1), (1, 2), (2, 2), (2, 3)], bipartite=True))
    left = model.without([1, 3])
    assert (left.nodes_, left.targets_) == ((2,), (2,))
    left = model.without(2, side="target")
    assert (left.nodes_, left.targets_) == ((1, 2), (1, 3))
    with pytest.raises(UnknownIdError):
        model.without(9)
    with pytest.raises(InputError, match="no link"):
        model.without([1, 2])


@pytest.mark.parametrize("make", [LinkModel, CASES["MedLFRM"][0], CASES["LFRM"][0]])
def test_targets_that_only_a_forgotten_source_had_go_with_it(make, tmp_path):
    own = [("ann", "only hers"), ("ann", "catalogued"), ("ann", "shared"), ("bob", "shared")]
    links = read_links([*frame("bipartite").unique(maintain_order=True).rows(), *own], bipartite=True)
    table = pl.DataFrame({"item": sorted(set(links.targets) - {"only hers"})}).with_columns(size=pl.int_range(pl.len()))
    with pytest.warns(DataWarning, match="no row for"):
        model = make().fit(links, target_features=table)
    model.without("ann").save(path := tmp_path / "model.thali")
    left = thali.load(path)
    assert set(model.targets_) - set(left.targets_) == {"only hers"} and b"only hers" not in path.read_bytes()
    assert dict(left.info().rows())["read"] == f"{len(links) - 3} links among {links.n_nodes - 2} nodes"
    assert "bob" in model.without("shared").nodes_


@pytest.mark.parametrize("case", ["undirected", "directed", "MedLFRM"])
def test_a_node_that_is_left_with_no_link_shows_nothing_of_the_one_it_had(case):
    model, _ = fitted(case)
    left = model.updated([("a", name(1)), ("b", name(2))]).without([name(1), name(2)])
    others = left.nodes_[:40]
    np.testing.assert_allclose(left.predict("a", others), left.predict("b", others), atol=0.02)
    assert not left._record.variety.vectors[-2:].any()


def test_forgetting_takes_a_node_out_of_the_communities_counts():
    model, _ = fitted("undirected")
    record = model.without(model.nodes_[:10])._record
    held = record.memberships()
    expected = np.bincount(held.indices, held.data * record.graph.degrees(held.owners()))
    np.testing.assert_allclose(record.scorer.communities.volumes[: len(expected)], expected, rtol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_an_empty_day_and_a_day_sent_twice_change_nothing(case):
    model, edges = fitted(case)
    day = edges[:30].with_columns(source=pl.lit("new")).unique(maintain_order=True)
    once = model.updated(day)
    assert dict(once.info().rows())["read"].startswith(f"{len(model._record.cells()) + len(day):,} links")
    for again in once.updated(day), once.updated(day[:0]), once.updated([]):
        assert_frame_equal(again.suggest(once.nodes_, **asking(case)), once.suggest(once.nodes_, **asking(case)))
        assert_frame_equal(again.info(), once.info())


def test_an_update_keeps_the_type_of_ids():
    model = LinkModel().fit([(1, 2), (2, 3)])
    assert model.updated([("3", "4"), (4.0, 5.0)]).nodes_ == (1, 2, 3, 4, 5)
    with pytest.raises(InputError, match="whole numbers"):
        model.updated([("3", "x")])
    assert LinkModel().fit([("1", "a"), ("a", "b")]).updated([(1, 2)]).nodes_ == ("1", "a", "b", "2")
