"""Every way of doing inference, against sums over all subsets that share no code with it."""

from functools import cache, partial
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

from thali.baskets.queries.distributions import search
from thali.baskets.queries.distributions.calibration import calibrated
from thali.baskets.queries.distributions.dpp import DppDistribution
from thali.baskets.queries.distributions.enumeration import Enumerated
from thali.baskets.queries.distributions.flid import FlidDistribution
from thali.baskets.queries.distributions.gibbs import Gibbs
from thali.baskets.queries.distributions.growth import complete_stepwise
from thali.baskets.queries.distributions.mixture import MixtureDistribution
from thali.baskets.queries.distributions.partition import exact_inference, log_weights
from thali.baskets.record.dpp import Dpp
from thali.baskets.record.flic import Flic
from thali.baskets.record.joint import JointCounts, Segments
from thali.numerics.arrays import single, starts_of
from thali.numerics.rows import Rows

N = 9
SUBSETS = [subset for size in range(N + 1) for subset in combinations(range(N), size)]
HOLDS = np.array([[item in subset for item in range(N)] for subset in SUBSETS])
SIZES = HOLDS.sum(axis=1)
ALL = Rows(starts_of(SIZES), np.nonzero(HOLDS)[1].astype(np.int32))
CONDITIONS = [
    (None, ()),
    (None, (2, 7)),
    (1, ()),
    (None, (5,)),
    (3, ()),
    (4, (5,)),
    (2, (1, 3)),
    (N, (0,)),
    (None, tuple(range(N))),
]


def flic_of(utilities, weights, signs):
    pad = -len(signs) % 8
    weights, signs = np.pad(weights, ((0, 0), (0, pad))), np.pad(signs, (0, pad))
    return Flic.without_pairs(*(np.asarray(values, np.float32) for values in (utilities, weights, signs)))


@cache
def made_up(kind):
    rng = np.random.default_rng(3)
    if kind == "dpp":
        factor = rng.normal(size=(N, N + 1)) * 0.6
        return Dpp(factor @ factor.T)
    if kind == "modular":
        return flic_of(rng.normal(size=N), np.zeros((N, 0)), [])
    if kind == "ties":
        return flic_of(rng.integers(-1, 2, N), rng.integers(0, 3, (N, 4)), [1, 1, 1, -1])
    if kind == "one of each":  # sets that lack a group, or hold two of one, are all but ruled out
        return flic_of(12 + rng.normal(size=N), 24 * np.eye(3)[np.arange(N) % 3], [1, 1, 1])
    if kind == "flid":
        return flic_of(rng.normal(1, 1, N), rng.exponential(0.4, (N, 10)), np.ones(10))
    return made_up_counts(rng)


def made_up_counts(rng):
    """Three segments, and parents that attract and repel."""
    baskets = np.array([500.0, 300.0, 60.0])
    items = baskets * rng.uniform(0.2, 1, (N, 3)) * [0.4, 0.6, 0.9]
    order = rng.permutation(N).astype(np.int32)
    parents = np.full((N, 3), -1, np.int32)
    for place in range(1, N - 1):
        first = order[rng.integers(max(place - 2, 0), place)]
        parents[order[place]] = first, *rng.permutation(parents[first])[:2]
    expected = (items @ (items / baskets).T)[np.arange(N)[:, None], parents]
    shared = (expected * rng.uniform(0.7, 1.3, parents.shape))[..., None] + [-1, 1]
    return JointCounts(rng.uniform(5, 50, N), Segments(baskets, single(items)), order, parents, single(shared))


def mixture_truth(counts):
    trees = calibrated(counts)[0]
    states = np.pad(HOLDS, ((0, 0), (0, 1)))[:, counts.parents] @ [1, 2, 4]
    odds = trees.factors[np.arange(N), states, None] * trees.odds.astype(float)
    chances = (np.where(HOLDS[..., None], odds, 1) / (1 + odds)).prod(axis=1) * (SIZES > 1)[:, None]
    baskets = chances / chances.sum(axis=0) @ counts.segments.baskets
    baskets[SIZES < 2] = 1e-7, *counts.alone
    return np.log(baskets / baskets.sum())


@cache
def truth(kind):
    model = made_up(kind)
    if kind == "dpp":
        values = np.array([np.linalg.slogdet(model.matrix[holds][:, holds])[1] for holds in HOLDS])
        return values - logsumexp(values)
    if kind == "mixture":
        return mixture_truth(model)
    weights = HOLDS[:, :, None] * model.weights.astype(float)
    values = HOLDS @ model.utilities.astype(float) + (weights.max(axis=1) - weights.sum(axis=1)) @ model.signs
    return values - logsumexp(values)


def conditional(kind, size, given):
    values = np.where(HOLDS[:, list(given)].all(axis=1) & (size is None or size == SIZES), truth(kind), -np.inf)
    return np.exp(values - logsumexp(values))


def positions(items):
    return np.array(items, np.int32)


def assert_follow(samples, given, chances):
    """A chi-squared test, with the rare sets pooled."""
    place = {subset: at for at, subset in enumerate(SUBSETS)}
    counts = np.bincount([place[tuple(sorted([*given, *added]))] for added in samples], minlength=len(SUBSETS))
    assert not counts[chances == 0].any()
    cells = np.where(chances * len(samples) < 5, chances.argmin(), np.arange(len(chances)))
    seen, expected = np.bincount(cells, counts), np.bincount(cells, chances * len(samples))
    assert stats.chi2.sf(((seen - expected) ** 2 / np.maximum(expected, 1)).sum(), len(set(cells))) > 1e-6


FLIDS = ["modular", "flid", "ties", "one of each"]


def enumerated(flid):
    return Enumerated(partial(log_weights, flid), N)


OTHERS = [("mixture", MixtureDistribution), ("ties", enumerated), ("dpp", DppDistribution)]
every_distribution = pytest.mark.parametrize(
    ("kind", "distribution"), [(kind, FlidDistribution) for kind in FLIDS] + OTHERS
)


@every_distribution
def test_log_probabilities(kind, distribution):
    values, errors = distribution(made_up(kind)).log_prob(ALL)
    assert values == pytest.approx(truth(kind), abs=1e-5)
    assert not errors.any()


@every_distribution
@pytest.mark.parametrize("given", [(), (4,), (2, 7)])
def test_marginals(kind, distribution, given):
    error = distribution(made_up(kind)).marginals(positions(given)) - conditional(kind, None, given) @ HOLDS
    assert np.abs(np.delete(error, list(given))).max() < 1e-6


@every_distribution
@pytest.mark.parametrize(("size", "given"), CONDITIONS)
def test_samples(kind, distribution, size, given):
    samples = distribution(made_up(kind)).sample(3000, size, positions(given), np.random.default_rng(0))
    assert len(samples) == 3000
    assert_follow(samples, given, conditional(kind, size, given))


@every_distribution
@pytest.mark.parametrize(("size", "given"), CONDITIONS)
def test_best_sets(kind, distribution, size, given):
    best = distribution(made_up(kind)).best_set(size, positions(given))
    chances = conditional(kind, size, given)
    assert chances[SUBSETS.index(tuple(sorted([*given, *best])))] == pytest.approx(chances.max(), rel=1e-4)


@pytest.mark.parametrize("kind", FLIDS)
@pytest.mark.parametrize("given", [(), (4,)])
def test_annealing_and_gibbs_marginals(kind, given):
    chains = Gibbs(made_up(kind), positions(given), np.random.default_rng(0))
    estimate, error = chains.log_total()
    exact = logsumexp(truth(kind)[HOLDS[:, list(given)].all(axis=1)]) - truth(kind)[SUBSETS.index(given)]
    assert abs(estimate - exact) < 5 * error + 1e-4
    assert error < 0.02
    assert np.abs(np.delete(chains.marginals() - conditional(kind, None, given) @ HOLDS, list(given))).max() < 0.01


def test_annealing_takes_over_where_the_exact_walk_is_slow():
    # Separate groups of substitutes: Z is a product over the groups, which neither method knows.
    utilities = np.random.default_rng(0).normal(-2, 1, (12, 25))
    flic = flic_of(utilities.reshape(-1), np.repeat(2 * np.eye(12), 25, axis=0), np.ones(12))
    assert exact_inference(flic, positions([])) is None
    exact = np.log1p(np.exp(2) * (np.prod(1 / expit(2 - utilities), axis=1) - 1)).sum()
    (value,), (error,) = FlidDistribution(flic).log_prob(Rows.empty(1))
    assert abs(value + exact) < 5 * error < 0.1


def test_the_mixture_reproduces_its_counts():
    counts = made_up("mixture")
    baskets = np.exp(truth("mixture")) * (counts.alone.sum() + counts.segments.baskets.sum())
    assert baskets @ HOLDS == pytest.approx(counts.alone + counts.segments.totals, rel=0.01)
    shared = ((HOLDS.T * baskets) @ HOLDS)[np.arange(N)[:, None], counts.parents]
    assert shared[counts.parents >= 0] == pytest.approx(counts.shared.mean(axis=2)[counts.parents >= 0], abs=2)


def test_the_mixtures_gains_are_differences_of_log_probabilities():
    gains = MixtureDistribution(made_up("mixture")).gains(ALL)
    for at, item in zip(*np.nonzero(~HOLDS), strict=True):
        after = truth("mixture")[SUBSETS.index(tuple(sorted([*SUBSETS[at], item])))]
        assert gains[at, item] == pytest.approx(after - truth("mixture")[at], abs=1e-4)


@pytest.mark.parametrize("kind", ["flid", "dpp"])
def test_stepwise_completion_multiplies_the_one_item_conditionals(kind):
    def step(context, item):
        logs = {
            other: truth(kind)[SUBSETS.index(tuple(sorted({*context, other})))] for other in set(range(N)) - context
        }
        return np.exp(logs[item] - logsumexp(list(logs.values())))

    chances = np.zeros(len(SUBSETS))
    for a, b in combinations(range(1, N), 2):
        chances[SUBSETS.index((0, a, b))] = step({0}, a) * step({0, a}, b) + step({0}, b) * step({0, b}, a)
    samples = complete_stepwise(made_up(kind).gains, N, positions([0]), (3000, 2), np.random.default_rng(0))
    assert_follow(samples, (0,), chances)


@pytest.fixture
def greedy(monkeypatch):
    monkeypatch.setattr(search, "_WIDEST_BEAM", 1)


def test_swaps_leave_a_greedy_trap(greedy):
    # Item 0 is the best alone, but repels items 1 and 2, which are better together.
    dpp = Dpp(np.array([[5, 3, 3], [3, 3.7, 0], [3, 0, 3.7]]))
    sets = search.SetSearch(dpp.gains, dpp.log_weights, positions([]))
    assert list(sets.by_size())[2].tolist() == [0, 1]
    assert sorted(sets.best(2)) == [1, 2]


def test_double_greedy_leaves_a_trap_that_swaps_do_not(greedy):
    # Item 0 beats any one of the others and rules them all out, but any two of them beat it.
    flid = flic_of([3, 2, 2, 2, 2], 10 * np.vstack([np.ones(4), np.eye(4)]), np.ones(4))
    sets = search.SetSearch(flid.gains, partial(log_weights, flid), positions([]))
    assert list(sets.by_size())[1].tolist() == sets.improved(positions([0]), resize=True).tolist() == [0]
    assert sorted(sets.double_greedy()) == sorted(sets.best(None)) == [1, 2, 3, 4]
