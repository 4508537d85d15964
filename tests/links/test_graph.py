"""Graphs, path sums, candidates and plain scores, against enumeration and NetworkX."""

from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pytest

from thali.engine.candidates import Candidates
from thali.engine.family import feature_names, feature_values
from thali.links.features._paths import COMMON, HUB, LONG
from thali.links.features.base import NodeRequests
from thali.links.features.communities import Communities
from thali.links.features.degrees import Degrees
from thali.links.features.factors import SpectralFactors
from thali.links.features.paths import Paths, path_sums
from thali.links.queries.formulas import FORMULAS, formula_lists, formula_scores
from thali.links.queries.search import PartnerSearch
from thali.links.record.graph import IN, OUT, Graph
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.selection.options import ListOptions

KINDS = {"undirected": {}, "directed": {"directed": True}, "bipartite": {"n_sources": 12}}


def random_graph(kind, n_nodes=30, chance=0.15, seed=0):
    """Return a graph and its matrix of links, which is symmetric only for an undirected one."""
    matrix = np.random.default_rng(seed).random((n_nodes, n_nodes)) < chance
    np.fill_diagonal(matrix, False)
    if kind == "bipartite":
        matrix[12:] = matrix[:, :12] = False
    graph = Graph.of(*np.nonzero(matrix), n_nodes, **KINDS[kind])
    return graph, (matrix | matrix.T if kind == "undirected" else matrix).astype(float)


def families_of(graph):
    rng, workers = np.random.default_rng(0), Workers(1)
    learned = Communities.fit(graph, workers), SpectralFactors.fit(graph, rng, workers)
    return (*learned, Paths(graph.kind), Degrees(graph.directed))


def named_values(families, graph, way=OUT):
    """Return each feature as a matrix of sources by targets, as those ask (OUT) or as these do (IN)."""
    nodes = np.arange(graph.n_nodes, dtype=np.int32)
    everyone = Rows(np.arange(len(nodes) + 1) * len(nodes), np.tile(nodes, len(nodes)))
    values = feature_values(families, Candidates.given(NodeRequests(graph, nodes, way), everyone))
    matrices = values.T.reshape(-1, len(nodes), len(nodes))
    return dict(zip(feature_names(families), matrices if way == OUT else matrices.transpose(0, 2, 1), strict=True))


def every_pair(n_nodes):
    return np.indices((n_nodes, n_nodes)).reshape(2, -1)


def test_a_path_has_three_non_links_however_many_are_wanted():
    graph = Graph.of(np.array([0, 1, 2]), np.array([1, 2, 3]), 4)
    assert sorted(zip(*graph.non_links(4, np.random.default_rng(0)), strict=True)) == [(0, 2), (0, 3), (1, 3)]


@pytest.mark.parametrize("kind", KINDS)
def test_non_links_are_exactly_the_unlinked_pairs(kind):
    graph, matrix = random_graph(kind, chance=0.4)
    pairs = {
        "undirected": combinations(range(30), 2),
        "directed": permutations(range(30), 2),
        "bipartite": product(range(12), range(12, 30)),
    }[kind]
    drawn = sorted(zip(*graph.non_links(10_000, np.random.default_rng(0)), strict=True))
    assert drawn == [pair for pair in pairs if not matrix[pair]]
    assert len(drawn) == graph.n_pairs - graph.n_links


@pytest.mark.parametrize("kind", KINDS)
def test_has_links_is_the_matrix(kind):
    graph, matrix = random_graph(kind, chance=0.1)
    np.testing.assert_array_equal(graph.has_links(*every_pair(30)), matrix.ravel() > 0)


def test_plain_scores_agree_with_networkx():
    graph, matrix = random_graph("undirected")
    theirs = nx.from_numpy_array(matrix)
    pairs = list(nx.non_edges(theirs))
    for name, index in [
        ("Adamic-Adar", nx.adamic_adar_index),
        ("resource allocation", nx.resource_allocation_index),
        ("degree product", nx.preferential_attachment),
    ]:
        expected = [score for *_, score in index(theirs, pairs)]
        np.testing.assert_allclose(formula_scores(graph, name, *np.array(pairs).T), expected, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_l3_and_common_neighbours_are_matrix_products(kind):
    graph, matrix = random_graph(kind)
    links = np.maximum(matrix, matrix.T)
    step = links / np.sqrt(np.maximum(links.sum(axis=1), 1))[:, None]
    for name, expected in ("common neighbours", links @ links), ("L3", links @ step @ step):
        np.testing.assert_allclose(formula_scores(graph, name, *every_pair(30)), expected.ravel(), rtol=1e-5)


@pytest.mark.parametrize(("kind", "name"), list(product(KINDS, FORMULAS)))
def test_plain_lists_hold_the_best_eligible_scores(kind, name):
    graph, matrix = random_graph(kind)
    scores = formula_scores(graph, name, *every_pair(30)).reshape(30, 30)
    scores[(matrix > 0) | np.eye(30, dtype=bool) | ~graph.partners(OUT)] = -np.inf
    lists = formula_lists(graph, name, np.arange(12), 5)
    np.testing.assert_allclose(lists.values.reshape(12, 5), -np.sort(-scores[:12])[:, :5], rtol=1e-5)
    np.testing.assert_allclose(scores[lists.owners(), lists.indices], lists.values, rtol=1e-5)


def test_directed_paths_are_what_their_names_say():
    graph, out = random_graph("directed")
    found, steps = named_values([Paths("directed")], graph), {"out": out, "in": out.T}
    degrees = np.maximum(graph.neighbours.sizes, 1)[:, None]
    for a, b in product(steps, repeat=2):
        np.testing.assert_allclose(found[f"paths: {a}-{b}"], steps[a] @ (steps[b] / degrees), rtol=1e-4)
        for c in steps:
            expected = steps[a] @ (steps[b] / degrees**0.5) @ (steps[c] / degrees**0.5)
            np.testing.assert_allclose(found[f"paths: {a}-{b}-{c}"], expected, rtol=1e-4)
    np.testing.assert_array_equal(found["paths: reverse link"], out.T)


@pytest.mark.parametrize("kind", KINDS)
def test_features_are_the_same_from_either_end(kind):
    graph, _ = random_graph(kind)
    forwards, backwards = (named_values(families_of(graph), graph, way) for way in (OUT, IN))
    for name, values in forwards.items():
        np.testing.assert_allclose(values, backwards[name], rtol=1e-4, atol=1e-7, err_msg=name)


def test_a_hub_keeps_exact_common_neighbours_and_sampled_paths():
    rng, n_nodes = np.random.default_rng(0), 4 * HUB
    followers = rng.choice(np.arange(1, n_nodes), 3 * HUB, replace=False)
    sources, targets = rng.integers(1, n_nodes, (2, 10 * n_nodes))
    ends = np.append(sources[sources != targets], followers), np.append(targets[sources != targets], 0 * followers)
    graph = Graph.of(*ends, n_nodes)
    others = np.setdiff1d(np.arange(1, n_nodes), followers)[:100]
    from_hub, to_hub = path_sums(graph, 0 * others, others), path_sums(graph, others, 0 * others)
    np.testing.assert_allclose(from_hub[:, : LONG + 4], to_hub[:, : LONG + 4], rtol=1e-4)
    assert to_hub[:, COMMON].tolist() == [np.isin(graph.neighbours[node], followers).sum() for node in others]
    paths = [np.isin(graph.neighbours.take(graph.neighbours[node]).indices, followers).sum() for node in others]
    assert to_hub[:, LONG].sum() == pytest.approx(sum(paths), rel=0.05)


def test_candidates_are_eligible_distinct_and_hold_the_best_by_resource_allocation():
    graph, matrix = random_graph("undirected", 2500, 0.004)
    nodes, allowed = np.arange(40), np.arange(2500) % 5 > 0
    search = PartnerSearch.of(graph, graph.neighbours, nodes, OUT, 0, ListOptions(10, allowed))
    found = search.candidates(families_of(graph), graph).rows
    for node in nodes:
        eligible = allowed & (matrix[node] == 0) & (np.arange(2500) != node)
        assert 150 <= len(found[node]) == len(set(found[node])) < 400
        assert eligible[found[node]].all()
        scores = formula_scores(graph, "resource allocation", np.full(2500, node), np.arange(2500))
        np.testing.assert_allclose(-np.sort(-scores[found[node]])[:20], -np.sort(-scores[eligible])[:20], rtol=1e-5)


@pytest.mark.parametrize("kind", ["undirected", "directed"])
def test_spectral_factors_rebuild_a_graph_of_low_rank(kind):
    graph, matrix = random_graph(kind, 24, 0.3)
    sent, received = (matrix.sum(axis) for axis in (1, 0))
    scales = [(degrees + degrees.sum() / np.count_nonzero(degrees)) ** -0.5 for degrees in (sent, received)]
    expected = (matrix - np.outer(sent, received) / matrix.sum()) * np.outer(*scales)
    scores = sum(named_values(families_of(graph)[1:2], graph).values()).ravel()
    np.testing.assert_allclose(scores, expected.ravel(), atol=0.005)
