"""Cells, scores and the two fits' steps, each against a computation that is plainly right."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import beta, expit, log_expit, logit
from scipy.stats import chisquare
from sklearn.svm import LinearSVC

from thali.links.fit.latent import gibbs, prior
from thali.links.fit.latent._kernels import Bilinear, Machine, move_features, separate
from thali.links.fit.latent.births import birth_or_death
from thali.links.fit.latent.cells import Cells
from thali.links.fit.latent.newton import Regression
from thali.links.fit.latent.state import LatentState
from thali.links.record.latent import Attributes, LatentFeatures
from thali.links.record.pair_table import PairTable
from thali.model.run import Run
from thali.numerics.threads import Workers


def cells_of(n_nodes, triples, linked=None, *, symmetric=False, n_sources=None):
    sources, targets, relations = np.array(triples, np.int32).T.copy()
    linked = None if linked is None else np.array(linked, bool)
    attributes = Attributes.none(n_nodes)
    return Cells(n_nodes, relations.max() + 1, sources, targets, relations, linked, symmetric, attributes, n_sources)


def tally(batch, symmetric):
    """Return the signed number of times that a batch counts each cell."""
    counts = np.zeros((6, 6, 2))
    np.add.at(counts, (batch.sources, batch.targets, batch.relations), batch.signs * batch.counts)
    return counts + counts.transpose(1, 0, 2) if symmetric else counts


@pytest.mark.parametrize(("symmetric", "n_sources"), [(False, None), (True, None), (False, 2)])
def test_samples_and_visits_count_every_cell_once_on_average(symmetric, n_sources):
    links = [(0, 2, 0), (0, 3, 1), (1, 2, 0), (1, 5, 0), (0, 4, 0)]
    cells, rng = cells_of(6, links, symmetric=symmetric, n_sources=n_sources), np.random.default_rng(0)
    whole = cells.spelled_out()
    truth = tally(whole.sample(100, rng), symmetric)
    assert (whole.n_known, whole.n_links) == (cells.n_known, 5)
    assert np.abs(truth).max() == 1
    nodes = np.arange(6, dtype=np.int32)[::-1]
    sampled = np.mean([tally(cells.sample(20, rng), symmetric) for _ in range(1500)], axis=0)
    visited = np.mean([tally(cells.visit(nodes, rng).cells, symmetric) for _ in range(500)], axis=0)
    assert sampled == pytest.approx(truth, abs=0.2)
    assert visited / 2 == pytest.approx(truth, abs=0.2)
    visits = cells.visit(nodes, rng)
    owners = np.repeat(nodes, np.diff(visits.starts))
    assert ((visits.cells.sources == owners) != (visits.cells.targets == owners)).all()


@pytest.fixture
def latent():
    rng = np.random.default_rng(0)
    pairs = PairTable(5, np.array([1, 3 << 32 | 2]), np.array([[2], [-1]], np.float32))
    attributes = Attributes(rng.standard_normal((5, 2), np.float32), pairs)
    weights = (rng.standard_normal(shape, np.float32) for shape in ((3, 2, 4, 4), (3, 2), (3, 2, 7)))
    return LatentFeatures(rng.random((3, 5, 4), np.float32), *weights, attributes)


def test_pairs_rows_and_columns_score_the_mean_probability(latent):
    truth, nodes = np.empty((5, 5)), latent.attributes.nodes
    for source, target in itertools.product(range(5), repeat=2):
        own = {(0, 1): 2, (3, 2): -1}.get((source, target), 0)
        columns = np.concatenate([nodes[source], nodes[target], nodes[source] * nodes[target], [own]])
        scores = np.einsum("dk,dkl,dl->d", latent.features[:, source], latent.weights[:, 1], latent.features[:, target])
        truth[source, target] = logit(
            expit(scores + latent.biases[:, 1] + latent.attribute_weights[:, 1] @ columns).mean()
        )
    latent.check(5, 2)
    assert latent.score(*np.indices((5, 5)).reshape(2, -1), np.ones(25, int)) == pytest.approx(truth.ravel(), abs=1e-4)
    assert latent.score_rows(np.arange(5), 1) == pytest.approx(truth, abs=1e-4)
    assert latent.score_rows(np.arange(5), 1, incoming=True) == pytest.approx(truth.T, abs=1e-4)


def test_extreme_scores_stay_finite(latent):
    for bias in (-1e6, 1e6):
        assert np.isfinite(replace(latent, biases=latent.biases + bias).score_rows(np.arange(5), 0)).all()


@pytest.mark.parametrize("pairs", [[1, 3 << 32 | 5], [1, 5 << 32], [3 << 32, 1], [-1, 1], [1]])
def test_check_refuses_pairs_that_are_out_of_range_or_order(latent, pairs):
    with pytest.raises(ValueError, match="pair"):
        replace(latent.attributes.pairs, keys=np.array(pairs)).check(5)


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_weights_solve_the_support_vector_machine(symmetric):
    rng = np.random.default_rng(0)
    pairs = [(*pair, 0) for pair in itertools.permutations(range(12), 2)]
    batch = cells_of(12, pairs, rng.random(len(pairs)) < 0.4).sample(999, rng)
    features, count = rng.random((12, 8), np.float32) ** 2, len(pairs)
    bounds, ones = np.where(batch.signs > 0, 2, 1).astype(np.float32), np.ones((count, 1), np.float32)
    blank = (np.zeros(shape, np.float32) for shape in (count, count, (1, 8, 8), (1, 1)))
    machine = Machine(batch, ones, bounds, *blank, symmetric)
    for _ in range(2000):
        separate(machine, features, rng.permutation(count))

    outer = features[batch.sources, :, None] * features[batch.targets, None, :]
    outer = (outer + outer.transpose(0, 2, 1)) / 2 if symmetric else outer
    peer = LinearSVC(loss="hinge", fit_intercept=False, class_weight={1: 2, -1: 1}, tol=1e-7, max_iter=10**6)
    peer.fit(np.hstack([outer.reshape(count, -1), ones]), batch.signs)
    assert np.append(machine.weights, machine.linear) == pytest.approx(peer.coef_[0], abs=5e-3)


@pytest.mark.parametrize("is_exact", [False, True])
def test_a_membership_follows_the_slope_or_the_fall_of_the_hinge_loss(is_exact):
    rng = np.random.default_rng(1)
    triples = [(*pair, relation) for pair in itertools.permutations(range(7), 2) for relation in range(2)]
    cells = cells_of(7, triples, rng.random(len(triples)) < 0.5)
    features, weights = rng.random((7, 8), np.float32), rng.standard_normal((2, 8, 8), np.float32) / 3

    def loss(nudge):
        moved = features.astype(np.float64)
        moved[3, 0] += nudge
        scores = np.einsum("ck,ckl,cl->c", moved[cells.sources], weights[cells.relations], moved[cells.targets])
        return 0.7 * np.maximum(1 - np.where(cells.linked, 1, -1) * (scores + 0.25), 0).sum()

    rise = loss(1 - features[3, 0]) - loss(-features[3, 0]) if is_exact else (loss(1e-6) - loss(-1e-6)) / 2e-6
    expected = expit(-0.5 - rise)
    visits = cells.visit(np.array([3], np.int32), rng)
    offsets, costs = (np.full(visits.starts[-1], value, np.float32) for value in (0.25, 0.7))
    bilinear = Bilinear(features, weights, weights.transpose(0, 2, 1).copy())
    move_features(visits, offsets, costs, bilinear, np.array([-0.5], np.float32), 1.0, is_exact)
    assert features[3, 0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("symmetric", [False, True])
def test_newtons_method_solves_the_logistic_regression(symmetric):
    rng, pairs = np.random.default_rng(0), [(*pair, 0) for pair in itertools.permutations(range(15), 2)]
    cells = cells_of(15, pairs, rng.random(len(pairs)) < 0.3, symmetric=symmetric)
    batch, features = cells.sample(999, rng), (rng.random((15, 3)) < 0.4).astype(np.float32)
    regression, found = Regression.of(cells, batch, features, prior.WeightPrior(1.0, 2.0, 0.5)), np.zeros(10)
    for _ in range(12):
        found = regression.stepped(found)[0]

    def loss(values):
        weights = values[:9].reshape(3, 3)
        tied = np.triu(weights) + np.triu(weights, 1).T if symmetric else weights
        scores = (features @ tied @ features.T)[batch.sources, batch.targets] + values[9]
        squares = np.sum((weights - np.eye(3)) ** 2 / np.where(np.eye(3), 2, 0.5)) + values[9] ** 2 / 25
        return squares / 2 - log_expit(batch.signs * scores).sum()

    truth = minimize(loss, np.zeros(10)).x
    free = np.append(np.triu(np.ones((3, 3), bool)) | (not symmetric), True)
    assert found[free] == pytest.approx(truth[free], abs=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The latent features collapsed")
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_sampler_matches_a_posterior_found_by_weighting_the_prior(symmetric, monkeypatch):
    known = [(0, 1, 0), (0, 2, 0), (1, 2, 0), (0, 3, 0), (1, 3, 0), (3, 4, 0), (2, 4, 0), (4, 0, 0)]
    rng, count = np.random.default_rng(0), 300_000
    nodes = np.array([[0.5], [0.5], [0], [-0.5], [0]], np.float32)
    cells = cells_of(5, known, [1, 1, 1, 0, 0, 1, 0, 0], symmetric=symmetric)
    cells = replace(cells, attributes=replace(cells.attributes, nodes=nodes))

    held = rng.random((count, 5, 2)) < rng.beta(1.5 / 2, 1, (count, 1, 2))
    mean, bias, sent, received, product = rng.normal(0, prior.VARIANCE**0.5, (5, count, 1, 1))
    own, cross = (rng.choice(choices, (count, 1, 1)) for choices in (prior.OWN_VARIANCES, prior.CROSS_VARIANCES))
    weights = rng.normal(mean * np.eye(2), np.where(np.eye(2), own, cross) ** 0.5)
    if symmetric:
        weights[:, 1, 0], received = weights[:, 0, 1], sent
    scores = held @ weights @ held.transpose(0, 2, 1) + prior.BIAS_SCALE * bias
    scores += sent * nodes + received * nodes.T + product * (nodes * nodes.T)
    likelihoods = np.exp(log_expit(scores[:, cells.sources, cells.targets] * np.where(cells.linked, 1, -1)).sum(axis=1))

    monkeypatch.setattr(gibbs, "_DRAWS", 2000)
    latent = gibbs.sample_latent(cells, Run(0, Workers(1)), max_features=2, concentration=1.5, sweeps=3000)
    truth = np.average(expit(scores), axis=0, weights=likelihoods)
    assert expit(latent.score_rows(np.arange(5), 0)) == pytest.approx(truth, abs=0.04)
    n_held = np.average(held.sum(axis=2), axis=0, weights=likelihoods)
    assert latent.memberships.sum(axis=1) == pytest.approx(n_held, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("symmetric", [False, True])
def test_births_and_deaths_keep_the_enumerated_posterior(symmetric):
    """One column of three nodes moves beside a fixed one, from exact draws of its eight states and its weights."""
    rng, share, count = np.random.default_rng(0), 0.4, 1500
    cells = cells_of(3, [(0, 1, 0), (0, 2, 0), (1, 2, 0)] * 2, [1, 0, 0] * 2, symmetric=symmetric)
    state, batch = LatentState.start(cells, np.array([[1, 0], [0, 0], [1, 0]], np.float32), 4.0), cells.sample(99, rng)
    weights, columns = rng.normal(0, 2, (20_000, 2, 2)), list(itertools.product((0, 1), repeat=3))
    weights[:, 0, 0], weights[:, 1, 0] = 0.5, weights[:, 0, 1] if symmetric else weights[:, 1, 0]
    posterior = np.empty((8, len(weights)))
    for place, column in enumerate(columns):
        held = np.column_stack([state.features[:, 0], column])
        scores = (held @ weights @ held.T)[:, batch.sources, batch.targets]
        posterior[place] = beta(sum(column) + share, 4 - sum(column)) * expit(scores * batch.signs).prod(axis=1)
    posterior /= posterior.sum()
    visits, moves = np.zeros(8), 0
    for place, draw in zip(
        *np.divmod(rng.choice(posterior.size, count, p=posterior.ravel()), len(weights)), strict=True
    ):
        state.features[:, 1], state.weights[0, :2, :2] = columns[place], weights[draw]
        birth_or_death(state, cells, batch, 1, share, rng)
        reached = int(state.features[:, 1] @ [4, 2, 1])
        visits[reached], moves = visits[reached] + 1, moves + (reached != place)
    assert moves > count / 4
    assert chisquare(visits, count * posterior.sum(axis=1)).pvalue > 1e-4
