"""The steps of PMF, BPMF, M3F and IPM3F, against posteriors and optima found another way."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import entr

from thali.model.run import Run
from thali.numerics.row_solver import GaussianTerms
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings import BPMF, IPM3F, M3F, PMF
from thali.ratings.fit.alternating import loop, margins, squares
from thali.ratings.fit.alternating.loop import RatingEstimate, blended_after_turning
from thali.ratings.fit.binary import averages, steps
from thali.ratings.fit.binary._memberships import Buffet, draw_users, settle_users
from thali.ratings.fit.binary.moves import FeatureMoves
from thali.ratings.fit.observed import Observed

pytestmark = pytest.mark.filterwarnings("ignore:(The factors collapsed|IPM3F reached its cap)")

USERS, ITEMS, LEVELS = np.array([0, 0, 1, 1, 2]), np.array([0, 1, 0, 1, 0]), np.array([1, 0, 0, 1, 1], np.uint8)
THUMBS = Observed(Rows.from_pairs(USERS, ITEMS, 3, LEVELS), 2, np.array([0.0, 1.0]))
N_PRIOR = 400_000


def all_scores(users, items):
    """Score every pair, for rows or for a stack of them."""
    return users[..., :1] + items[..., None, :, 0] + users[..., 1:] @ items[..., 1:].swapaxes(-1, -2)


def chain_of(model, measure, monkeypatch):
    """Fit the model to THUMBS, and return `measure` of each step's estimate."""
    found, alternate = [], loop.alternate

    def watched(observed, run, start, update, **plan):
        def step(estimate, number):
            update(estimate, number)
            found.append(np.ravel(measure(estimate)))

        return alternate(observed, run, start, step, width=plan["width"], steps=plan["steps"])

    monkeypatch.setattr(loop, "alternate", watched)
    model._train(THUMBS, Run(0, Workers(1)))
    return np.array(found[-(len(found) // 100 - 1) * 100 :])


def assert_same_means(chain, prior_draws, log_likelihoods):
    """Compare a chain with weighted draws of the prior, to within their Monte Carlo errors."""
    prior_draws, weights = prior_draws.reshape(N_PRIOR, -1), np.exp(log_likelihoods - log_likelihoods.max())
    weights /= weights.sum()
    truth = weights @ prior_draws
    batches = chain.reshape(25, -1, chain.shape[1]).mean(axis=1)
    errors = np.sqrt(stats.sem(batches) ** 2 + weights**2 @ (prior_draws - truth) ** 2)
    assert (np.abs(batches.mean(axis=0) - truth) < 4.5 * errors).all()
    assert (np.abs(prior_draws.mean(axis=0) - truth) / errors).max() > 5, "too loose to tell it from the prior"


def hinge_posterior(users, items, hinge, rng):
    """Draw thresholds, and return each pair's score above its user's threshold, with the log-likelihoods."""
    centres = rng.normal(hinge.even, margins.CENTRE_SCALE, (N_PRIOR, 1, 1))
    above = all_scores(users, items) - rng.normal(centres, margins.THRESHOLD_SCALE, (N_PRIOR, 3, 1))
    shortfalls = margins.MARGIN - np.where(LEVELS, 1, -1) * above[:, USERS, ITEMS]
    return above, -hinge.cost * np.maximum(shortfalls, 0).sum(axis=1)


def above_thresholds(estimate):
    return all_scores(estimate.users, estimate.items) - estimate.thresholds


def test_bpmf_samples_its_posterior(monkeypatch):
    rng, sides = np.random.default_rng(0), []
    monkeypatch.setattr(
        "thali.ratings.fit.sampling.priors._MEAN_WEIGHT", 1.0
    )  # a vaguer prior would seldom draw near the data
    for count in (3, 2):
        roots = np.linalg.inv(rng.normal(size=(N_PRIOR, 2, 2)))  # of covariances whose inverses are Wishart
        sides.append((rng.normal(size=(N_PRIOR, 1, 2)) + rng.normal(size=(N_PRIOR, count, 2))) @ roots.swapaxes(1, 2))
    scores, noises = all_scores(*sides), rng.gamma(1, size=(N_PRIOR, 1)) ** -0.5
    log_likelihoods = stats.norm.logpdf(stats.zscore(LEVELS), scores[:, USERS, ITEMS], noises).sum(axis=1)

    def measure(estimate):
        return np.tanh(np.append(all_scores(estimate.users, estimate.items), estimate.noise))

    chain = chain_of(BPMF(n_factors=1, iterations=2100), measure, monkeypatch)
    assert_same_means(chain, np.tanh(np.hstack([scores.reshape(N_PRIOR, -1), noises])), log_likelihoods)


def test_m3f_samples_its_posterior(monkeypatch):
    rng, hinge = np.random.default_rng(0), margins.Margins(THUMBS, None, 0.1, sampling=True)
    scales = [hinge.bias_scale, *[hinge.factor_scale] * 2]
    users, items = (rng.normal(0, scales, (N_PRIOR, count, 3)) for count in (3, 2))
    chain = chain_of(M3F(method="gibbs", n_factors=2, cost=0.1, iterations=2600), above_thresholds, monkeypatch)
    assert_same_means(chain, *hinge_posterior(users, items, hinge, rng))


def test_ipm3f_samples_its_posterior(monkeypatch):
    rng, hinge = np.random.default_rng(0), margins.Margins(THUMBS, None, 0.1, sampling=True)
    precisions = rng.gamma(steps.SCALE_SHAPE, 1 / steps.SCALE_SHAPE, (N_PRIOR, 1, 1))
    scale, rows = steps.BinarySteps(hinge, 1.0).usual_scale * precisions**-0.5, []
    # Under the buffet, the number of features with each pattern of holders is Poisson, and their loadings add up.
    patterns = np.array(list(itertools.product([0, 1], repeat=3))[1:])
    counts = rng.poisson([1 / (held * math.comb(3, held)) for held in patterns.sum(axis=1)], (N_PRIOR, 7))
    for count, factors in ((3, patterns.T), (2, rng.normal(size=(N_PRIOR, 2, 7)) * scale * counts[:, None] ** 0.5)):
        biases = rng.normal(0, hinge.bias_scale, (N_PRIOR, count, 1))
        rows.append(np.concatenate([biases, np.broadcast_to(factors, (N_PRIOR, count, 7))], axis=2))
    model = IPM3F(method="gibbs", max_features=15, concentration=1, cost=0.1, iterations=2600)
    monkeypatch.setattr(steps, "_MOST_MOVES", 1)
    chain = chain_of(model, above_thresholds, monkeypatch)
    assert_same_means(chain, *hinge_posterior(*rows, hinge, rng))


def test_the_buffet_sweep_finds_the_enumerated_number_of_features():
    # Two users rate one item, so a state is the number of features that the first, the second and both hold.
    weights, potentials, scale, concentration = np.array([2, 1], np.float32), np.array([5, -3], np.float32), 0.8, 1.2
    states = np.array(list(itertools.product(range(13), repeat=3)))
    covariances = [scale**2 * np.array([[a + c, c], [c, b + c]]) + np.diag(1 / weights + 0.25) for a, b, c in states]
    chances = np.array([stats.multivariate_normal.pdf(potentials / weights, cov=cov) for cov in covariances])
    truth = np.average(states, axis=0, weights=chances * stats.poisson.pmf(states, concentration / 2).prod(axis=1))

    terms, rng = GaussianTerms(np.arange(3), np.zeros(2, np.int32), weights, potentials), np.random.default_rng(0)
    users, items, found = np.zeros((2, 24), np.float32), np.zeros((1, 24), np.float32), []
    buffet = Buffet(np.zeros(24), 2, concentration, scale, 4.0)
    for sweep in range(20_000):
        draw_users(terms, users, items, buffet, sweep, 0)
        # Redraw the loadings: from the prior, then corrected by a noisy copy of the data.
        held, loadings = users[:, 1:], rng.normal(0, scale, 23)
        misses = rng.normal(potentials / weights, weights**-0.5) - users[:, 0] - held @ loadings
        items[0, 1:] = loadings + held.T @ np.linalg.solve(held @ held.T + np.diag(1 / weights / scale**2), misses)
        found.append(np.bincount((held[0] + 2 * held[1]).astype(int), minlength=4)[1:])
    assert np.array_equal(buffet.holders[1:], users[:, 1:].sum(axis=0))
    errors = stats.sem(np.reshape(found, (40, -1, 3)).mean(axis=1))
    assert (np.abs(np.mean(found, axis=0) - truth) < 4.5 * errors).all() and errors.max() < 0.02


def test_moves_on_whole_features_find_the_enumerated_posterior():
    # Three users rate two items, so a state is the number of features with each of seven patterns of holders.
    weights, targets = np.array([2, 1, 1.5, 2, 1], np.float32), np.array([2.5, -2, 2, -2.5, -1], np.float32)
    scale, bias_scale, concentration, most = 1.1, 0.4, 1.0, 5
    patterns = np.arange(1, 8)[:, None] >> np.arange(3) & 1
    drawn = (each for size in range(most + 1) for each in itertools.combinations_with_replacement(range(7), size))
    states = np.array([np.bincount(np.array(each, int), minlength=7) for each in drawn])
    rates = [concentration / (held * math.comb(3, held)) for held in patterns.sum(axis=1)]
    priors, likelihoods = stats.poisson.pmf(states, rates).prod(axis=1), []
    for state in states:
        shared = bias_scale**2 + scale**2 * (patterns.T * state) @ patterns
        covariance = shared[USERS][:, USERS] * (ITEMS[:, None] == ITEMS) + np.diag(1 / weights)
        likelihoods.append(stats.multivariate_normal.pdf(targets, cov=covariance))

    moves = FeatureMoves(THUMBS.by_user, (weights, weights * targets), concentration, bias_scale, scale, Workers(1))
    users, items, found = np.zeros((3, 1 + most), np.float32), np.zeros((2, 1 + most), np.float32), []
    rng = np.random.default_rng(0)
    for _ in range(10_000):
        moves.make(users, items, rng)
        found.append(np.bincount((users[:, 1:].T @ [1, 2, 4]).astype(int), minlength=8)[1:])
    # The total is the sharpest figure: a wrong factor in one kind of move shifts every count the same way.
    states, found = (np.column_stack([counts, np.sum(counts, axis=1)]) for counts in (states, found))
    truth, errors = np.average(states, 0, priors * likelihoods), stats.sem(found.reshape(25, -1, 8).mean(axis=1))
    assert (np.abs(found.mean(axis=0) - truth) < 4.5 * errors).all()
    assert (np.abs(np.average(states, 0, priors) - truth) > 8 * errors).any(), "too loose to tell it from the prior"


def test_moves_undo_copies_and_splits_and_find_a_missing_feature():
    rng = np.random.default_rng(0)
    planted, loadings = rng.random((120, 3)) < 0.4, rng.normal(size=(40, 3))
    user, item = np.indices((120, 40)).reshape(2, -1)
    targets = (planted @ loadings.T + rng.normal(0, 0.4, (120, 40))).ravel().astype(np.float32)
    (first, second, _), half = planted.T, np.arange(120) < 60
    users, items = np.zeros((120, 12), np.float32), np.zeros((40, 12), np.float32)
    users[:, 1:6] = np.column_stack([first, first, second & half, second & ~half, rng.random(120) < 0.5])
    items[:, 1:5] = loadings[:, [0, 0, 1, 1]] * [0.5, 0.5, 1, 1]
    weights = np.full(len(targets), 0.4**-2, np.float32)
    moves = FeatureMoves(Rows.from_pairs(user, item, 120), (weights, weights * targets), 1.0, 0.1, 1.0, Workers(1))
    for _ in range(600):
        moves.make(users, items, rng)
    held = users[:, users.any(axis=0)]
    assert 3 <= held.shape[1] <= 4
    assert (np.abs(np.corrcoef(planted.T, held.T)[:3, 3:]).max(axis=1) > 0.9).all()


def test_the_traced_objective_is_the_hinge_plus_the_penalties():
    run, rng = Run(0, Workers(1)), np.random.default_rng(0)
    hinge = margins.Margins(THUMBS, run, 0.1, sampling=False)
    estimate = hinge.start(9 * rng.standard_normal((3, 3), np.float32), rng.standard_normal((2, 3), np.float32))
    shortfalls = margins.MARGIN - np.where(LEVELS, 1, -1) * above_thresholds(estimate)[USERS, ITEMS]
    rows = np.vstack([estimate.users, estimate.items]) / [hinge.bias_scale, *[hinge.factor_scale] * 2]
    hinge.update_real(estimate, 0)
    expected = 0.1 * np.maximum(shortfalls, 0).sum() + np.sum(rows**2) / 2
    assert run.account.traces["objective: hinge plus KL"] == [(0, pytest.approx(expected, rel=1e-5))]


def test_variational_memberships_minimise_the_objective():
    rng = np.random.default_rng(0)
    items, logits = rng.standard_normal((6, 4), np.float32), np.array([0.5, -1, -3], np.float32)
    weights, potentials = 3 * rng.random(6, np.float32), 2 * rng.standard_normal(6, np.float32)

    def objective(row):
        scores, held = all_scores(row[None], items)[0], row[1:]
        return (
            weights @ scores**2 / 2
            - potentials @ scores
            + row[0] ** 2
            - np.sum(logits * held + entr(held) + entr(1 - held))
        )

    users = np.full((1, 4), 0.5, np.float32)
    for _ in range(200):
        settle_users(
            GaussianTerms(np.array([0, 6]), np.arange(6, dtype=np.int32), weights, potentials),
            users,
            items,
            logits,
            2.0,
        )
    best = minimize(objective, np.full(4, 0.5), bounds=[(None, None)] + [(1e-7, 1 - 1e-7)] * 3, tol=1e-12)
    assert users[0] == pytest.approx(best.x, abs=2e-3)


def test_pmf_ends_where_its_objective_is_flat(monkeypatch):
    def measure(estimate):
        return np.vstack([estimate.users, estimate.items])

    def objective(flat):
        rows = flat.reshape(5, 2)
        errors = stats.zscore(LEVELS) - all_scores(rows[:3], rows[3:])[USERS, ITEMS]
        return errors @ errors + np.sum(rows**2 * [squares._BIAS_PENALTY, 0.5])

    found = chain_of(PMF(n_factors=1, penalty=0.5, iterations=200), measure, monkeypatch)[-1].astype(np.float64)
    assert objective(found) == pytest.approx(minimize(objective, found + 0.1).fun, abs=1e-4)


def test_a_rotated_draw_does_not_shrink_the_mean():
    rng = np.random.default_rng(0)
    users, items, turn = rng.normal(size=(9, 4)), rng.normal(size=(7, 4)), np.eye(4)
    turn[1:, 1:] = stats.ortho_group.rvs(3, random_state=0)
    back = blended_after_turning(
        RatingEstimate(users, items, users, 1), RatingEstimate(users @ turn, items @ turn, users, 1), 0.5
    )
    assert back.users == pytest.approx(users, abs=1e-5)
    assert back.items == pytest.approx(items, abs=1e-5)


def test_a_draw_with_its_features_in_other_columns_does_not_blur_the_mean():
    rng, order = np.random.default_rng(0), [0, 3, 1, 2]
    users, items = (rng.random((30, 4)) < 0.5).astype(np.float32), rng.standard_normal((7, 4), np.float32)
    draw = RatingEstimate(users[:, order], 3 * items[:, order], users, 1)
    mean = averages.blended_after_matching(RatingEstimate(users, items, users, 1), draw, 0.5)
    assert np.array_equal(mean.users, users)
    assert mean.items == pytest.approx(2 * items, abs=1e-4)
