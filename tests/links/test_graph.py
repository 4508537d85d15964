"""Graphs, path sums, shortlists and plain scores, against enumeration and NetworkX."""

from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pytest

from thali.links.fit.neighbourhood.communities import find_communities
from thali.links.fit.neighbourhood.spectral import spectral_factors
from thali.links.queries._paths import COMMON, HUB, LONG
from thali.links.queries.columns import pair_columns
from thali.links.queries.formulas import formula_lists, formula_scores
from thali.links.queries.paths import path_sums
from thali.links.queries.search import PartnerSearch, candidates
from thali.links.record.evidence import Evidence, by_popularity
from thali.links.record.graph import IN, OUT, Graph
from thali.links.record.scorers import FORMULAS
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


def evidence_of(graph):
    rng, workers = np.random.default_rng(0), Workers(1)
    return Evidence(find_communities(graph, workers), by_popularity(graph), spectral_factors(graph, rng, workers))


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


def test_directed_evidence_holds_every_kind_of_two_and_three_step_path():
    graph, out = random_graph("directed")
    columns = pair_columns(evidence_of(graph), graph, *every_pair(30), OUT).T
    degrees = np.maximum(graph.neighbours.sizes, 1)[:, None]
    wanted = [first @ (second / degrees) for first, second in product((out, out.T), repeat=2)]
    wanted += [a @ (b / degrees**0.5) @ (c / degrees**0.5) for a, b, c in product((out, out.T), repeat=3)]
    for matrix in [*wanted, out.T]:
        assert np.isclose(columns, matrix.ravel(), rtol=1e-4).all(axis=1).any()


@pytest.mark.parametrize("kind", KINDS)
def test_evidence_is_the_same_from_either_end(kind):
    graph, _ = random_graph(kind)
    evidence, (sources, targets) = evidence_of(graph), every_pair(30)
    forwards, backwards = (
        pair_columns(evidence, graph, sources, targets, OUT),
        pair_columns(evidence, graph, targets, sources, IN),
    )
    np.testing.assert_allclose(forwards, backwards, rtol=1e-4, atol=1e-7)
    assert forwards.shape[1] == evidence.width(graph)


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


def test_a_shortlist_is_eligible_distinct_and_led_by_resource_allocation():
    graph, matrix = random_graph("undirected", 2500, 0.004)
    nodes, allowed = np.arange(40), np.arange(2500) % 5 > 0
    search = PartnerSearch.of(graph, graph.neighbours, nodes, OUT, 0, ListOptions(10, allowed))
    found = candidates(evidence_of(graph), graph, search)
    for node in nodes:
        eligible = allowed & (matrix[node] == 0) & (np.arange(2500) != node)
        assert 200 <= len(found[node]) == len(set(found[node])) < 400
        assert eligible[found[node]].all()
        scores = formula_scores(graph, "resource allocation", np.full(2500, node), np.arange(2500))
        np.testing.assert_allclose(scores[found[node][:20]], -np.sort(-scores[eligible])[:20], rtol=1e-5)


@pytest.mark.parametrize("kind", ["undirected", "directed"])
def test_spectral_factors_rebuild_a_graph_of_low_rank(kind):
    graph, matrix = random_graph(kind, 24, 0.3)
    sent, received = (matrix.sum(axis) for axis in (1, 0))
    scales = [(degrees + degrees.sum() / np.count_nonzero(degrees)) ** -0.5 for degrees in (sent, received)]
    expected = (matrix - np.outer(sent, received) / matrix.sum()) * np.outer(*scales)
    scores = spectral_factors(graph, np.random.default_rng(0), Workers(1)).scores(*every_pair(24)).sum(axis=1)
    np.testing.assert_allclose(scores, expected.ravel(), atol=0.005)
