"""Every way of doing inference, against sums over all subsets that share no code with it."""

from dataclasses import replace
from functools import cache, partial
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from thali.baskets.queries.laws import search
from thali.baskets.queries.laws.enumeration import Enumerated
from thali.baskets.queries.laws.gibbs import Gibbs
from thali.baskets.queries.laws.growth import complete_stepwise
from thali.baskets.queries.laws.partition import exact_inference, log_weights
from thali.baskets.queries.laws.sized import SizedLaw
from thali.baskets.queries.laws.spectral import SpectralLaw
from thali.baskets.queries.laws.unsized import UnsizedLaw
from thali.baskets.record.dpp import Dpp
from thali.baskets.record.flic import Flic
from thali.numerics.arrays import starts_of
from thali.numerics.rows import Rows

N = 9
SUBSETS = [subset for size in range(N + 1) for subset in combinations(range(N), size)]
HOLDS = np.array([[item in subset for item in range(N)] for subset in SUBSETS])
SIZES = HOLDS.sum(axis=1)
ALL = Rows(starts_of(SIZES), np.nonzero(HOLDS)[1].astype(np.int32))
CONDITIONS = [(None, ()), (None, (2, 7)), (3, ()), (4, (5,)), (2, (1, 3)), (N, (0,)), (None, tuple(range(N)))]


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
    terms = np.triu(rng.normal(1, 1, (N, N)) * (rng.random((N, N)) < 0.3), 1).astype(np.float32)
    cells = np.nonzero(terms + terms.T)
    return replace(
        flic_of(rng.normal(size=N), rng.exponential(0.6, (N, 4)), [1, 1, -1, -1]),
        pairs=Rows.from_pairs(*cells, N, (terms + terms.T)[cells]),
        pair_damping=0.5,
        log_size_law=np.log(np.array([1, 10, 30, 30, 15, 7, 4, 1, 1, 1]) / 100),
        log_alone=np.log(rng.dirichlet(np.ones(N)), dtype=np.float32),
    )


@cache
def truth(kind):
    model = made_up(kind)
    if kind == "dpp":
        values = np.array([np.linalg.slogdet(model.matrix[holds][:, holds])[1] for holds in HOLDS])
        return values - logsumexp(values)
    weights = HOLDS[:, :, None] * model.weights.astype(float)
    values = HOLDS @ model.utilities.astype(float) + (weights.max(axis=1) - weights.sum(axis=1)) @ model.signs
    if model.log_size_law is None:
        return values - logsumexp(values)
    terms = np.zeros((N, N))
    terms[model.pairs.owners(), model.pairs.indices] = model.pairs.values
    pair_sums, place = ((HOLDS @ terms) * HOLDS).sum(axis=1) / 2, {frozenset(s): at for at, s in enumerate(SUBSETS)}

    @cache
    def step(before, size):
        if size == 1:
            return np.exp(model.log_alone.astype(float))
        others = [item for item in range(N) if item not in before]
        after = [place[before | {item}] for item in others]
        return dict(zip(others, softmax(values[after] + pair_sums[after] / max(size - 1, 1) ** 0.5), strict=True))

    @cache
    def reach(items, size):
        return sum(reach(items - {last}, size) * step(items - {last}, size)[last] for last in items) if items else 1

    return model.log_size_law[SIZES] + np.log([reach(frozenset(subset), len(subset)) for subset in SUBSETS])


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


UNSIZED = ["modular", "flid", "ties", "one of each"]
LAWS = [(kind, UnsizedLaw) for kind in UNSIZED] + [("sized", SizedLaw), ("sized", Enumerated), ("ties", Enumerated)]
every_law = pytest.mark.parametrize(("kind", "law"), [*LAWS, ("dpp", SpectralLaw)])


@every_law
def test_log_probabilities(kind, law):
    values, errors = law(made_up(kind)).log_prob(ALL)
    assert np.all(np.abs(values - truth(kind)) <= 5 * errors + 1e-5)
    assert not errors[(6 if law is SizedLaw else N) >= SIZES].any()
    assert errors.max() < 0.5


@every_law
@pytest.mark.parametrize("given", [(), (2, 7)])
def test_marginals(kind, law, given):
    error = law(made_up(kind)).marginals(positions(given)) - conditional(kind, None, given) @ HOLDS
    assert np.abs(np.delete(error, list(given))).max() < (0.01 if law is SizedLaw else 1e-6)


@every_law
@pytest.mark.parametrize(("size", "given"), CONDITIONS)
def test_samples(kind, law, size, given):
    samples = law(made_up(kind)).sample(3000, size, positions(given), np.random.default_rng(0))
    assert len(samples) == 3000
    assert_follow(samples, given, conditional(kind, size, given))


@every_law
@pytest.mark.parametrize(("size", "given"), CONDITIONS)
def test_best_sets(kind, law, size, given):
    best = law(made_up(kind)).best_set(size, positions(given))
    chances = conditional(kind, size, given)
    assert chances[SUBSETS.index(tuple(sorted([*given, *best])))] == pytest.approx(chances.max(), rel=1e-4)


@pytest.mark.parametrize("kind", UNSIZED)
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
    (value,), (error,) = UnsizedLaw(flic).log_prob(Rows.empty(1))
    assert abs(value + exact) < 5 * error < 0.1


def test_a_given_item_brings_the_partner_that_usually_comes_before_it():
    utilities = np.append(np.zeros(3998), [0, -6])  # the last is all but absent, unless the one before it came first
    pairs = Rows.from_pairs(np.array([3998, 3999]), np.array([3999, 3998]), 4000, np.float32([7, 7]))
    log_size_law = np.where(np.arange(4001) == 2, 0.0, -100)
    law = SizedLaw(replace(flic_of(utilities, np.zeros((4000, 0)), []), pairs=pairs, log_size_law=log_size_law))
    rare, lift = np.exp(-6), np.exp(7)
    together = rare * lift / (3998 + rare * lift) + rare * lift / (3998 + lift)
    apart = 3998 * (rare / (3998 + rare) + rare / (3998 + lift))
    assert law.marginals(positions([3999]))[3998] == pytest.approx(together / (together + apart), abs=0.02)


def test_an_estimated_probability_does_not_depend_on_the_batch():
    law = SizedLaw(made_up("sized"))
    alone = law.log_prob(ALL.take(np.array([480])))[0]
    assert SIZES[480] == 7  # too many for the exact sum
    assert alone == law.log_prob(ALL)[0][480] == SizedLaw(made_up("sized")).log_prob(ALL)[0][480]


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
