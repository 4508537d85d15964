"""FLIC's record, kernel and trainer against the definition of the model."""

import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax

import thali
from benchmarks.baskets import as_baskets, fit_ease, fitted, load, reciprocal_ranks
from benchmarks.baskets_scale import made_up_baskets
from thali.baskets import Modular
from thali.baskets.fit.completion import _kernels as completion
from thali.baskets.fit.completion.replicas import copied, held_out_loss, merged
from thali.baskets.record.carts import WHOLE, cut_carts
from thali.baskets.record.flic import Flic
from thali.numerics.rows import Rows

N_ITEMS = 11


def rows_of(*baskets):
    return Rows.stacked([Rows(np.array([0, len(basket)]), np.array(basket, np.int32)) for basket in baskets])


def energy(items, utilities, weights, signs, terms):
    items = list(items)
    overlap = weights[items].max(axis=0, initial=0) - weights[items].sum(axis=0)
    scale = max(len(items) - 1, 1) ** -completion.PAIR_DAMPING
    return utilities[items].sum() + signs @ overlap + scale * terms[np.ix_(items, items)].sum() / 2


def loss(basket, *parameters):
    total = 0
    for hidden in basket:
        rest = set(basket) - {hidden}
        scores = {item: energy(rest | {item}, *parameters) for item in range(N_ITEMS) if item not in rest}
        total += np.logaddexp.reduce(list(scores.values())) - scores[hidden]
    return total * len(basket) ** -completion.SIZE_POWER


@pytest.fixture
def truth():
    rng = np.random.default_rng(0)
    terms = np.triu(rng.normal(size=(N_ITEMS, N_ITEMS)) * (rng.random((N_ITEMS, N_ITEMS)) < 0.5), 1)
    signs = np.array([1, -1, -1] * 4, float)
    return rng.normal(size=N_ITEMS), rng.uniform(0.05, 1, (N_ITEMS, 12)), signs, terms + terms.T


def sparse_terms(terms):
    return Rows.from_pairs(*np.nonzero(terms), N_ITEMS, terms[terms != 0].astype(np.float32))


def as_record(utilities, weights, signs, terms):
    arrays = (utilities, np.pad(weights, ((0, 0), (0, 4))), np.pad(signs, (0, 4)))
    return Flic(*(array.astype(np.float32) for array in arrays), sparse_terms(terms), completion.PAIR_DAMPING)


def as_kernel_inputs(utilities, weights, signs, terms, squares):
    """Every item is drawn many times as a negative, so the kernel's softmax is exact."""
    pairs = sparse_terms(terms)
    table = np.full((N_ITEMS + 1, 16), squares, np.float32)
    table[:-1, completion.UTILITY], table[:, completion.POOL_SHARE] = utilities, 1 / N_ITEMS
    table[:, completion.FIELDS :] = np.pad(weights, ((0, 1), (0, 0)))
    pool = np.arange(2000, dtype=np.int32) % N_ITEMS
    layout = completion.FlicLayout(np.pad(signs, (4, 0)).astype(np.float32), pairs.starts, pairs.indices, pool, 500)
    return completion.FlicParameters(
        table, np.stack([pairs.values, np.full_like(pairs.values, squares)], axis=1)
    ), layout


def test_gains_are_differences_of_the_set_function(truth):
    contexts = [[], [3], [0, 4, 9], list(range(9))]
    record = as_record(*truth)
    record.check(N_ITEMS)
    for context, gains in zip(contexts, record.gains(rows_of(*contexts)), strict=True):
        others = [item for item in range(N_ITEMS) if item not in context]
        expected = np.array([energy([*context, item], *truth) for item in others])
        np.testing.assert_allclose(gains[others] - gains[others[0]], expected - expected[0], atol=1e-4)


@pytest.mark.parametrize("basket", [[1, 7], [0, 3, 4, 8], list(range(9))])
def test_the_kernel_follows_the_gradient_of_the_completion_loss(truth, basket):
    squares = 1e4
    start, layout = as_kernel_inputs(*truth, squares)
    end, rows = copied(start), rows_of(basket)
    scratch = completion.Scratch.of(end.table)
    found = completion.descend(end, layout, scratch, rows.starts, rows.indices, np.arange(1), 0, True)
    assert found == pytest.approx(loss(basket, *truth), rel=1e-4)

    def slope(array, *cells):
        losses = []
        for step in (1e-6, -2e-6, 1e-6):
            for cell in cells:
                array[cell] += step
            losses.append(loss(basket, *truth))
        return (losses[0] - losses[1]) / 2e-6

    utilities, weights, _, terms = truth
    moves = (start.table - end.table)[:-1] * np.sqrt(squares)
    expected = [slope(utilities, item) for item in range(N_ITEMS)]
    np.testing.assert_allclose(moves[:, completion.UTILITY] / completion.UTILITY_STEP, expected, atol=2e-3)
    expected = [slope(weights, cell) for cell in np.ndindex(weights.shape)]
    np.testing.assert_allclose(moves[:, completion.FIELDS :].ravel() / completion.WEIGHT_STEP, expected, atol=2e-3)
    moved = np.zeros_like(terms)
    moved[terms != 0] = (start.terms - end.terms)[:, completion.TERM] * np.sqrt(squares) / completion.TERM_STEP
    for one, other in np.argwhere(np.triu(terms)):
        both_ways = moved[one, other] + moved[other, one]
        assert both_ways == pytest.approx(slope(terms, (one, other), (other, one)), abs=2e-3)


def test_few_negatives_estimate_the_partition_without_bias(truth):
    """With an item that is all but impossible, the loss is the log of the negatives' estimated mass."""
    truth[0][5] = -12
    parameters, layout = as_kernel_inputs(*truth, 1)
    layout = layout._replace(pool=np.random.default_rng(0).permutation(np.arange(99_000, dtype=np.int32) % N_ITEMS))
    losses = [held_out_loss(rows_of([5]), parameters, layout._replace(least_draws=20), key) for key in range(1000)]
    ratios = np.exp(np.array(losses) - loss([5], *truth))
    assert abs(ratios.mean() - 1) < 5 * stats.sem(ratios) < 0.1


def test_merging_adds_first_steps_and_averages_settled_ones(truth):
    start, _ = as_kernel_inputs(*truth, 1)
    one, other = copied(start), copied(start)
    fields = [completion.UTILITY, completion.UTILITY_SQUARES]
    for replica in (one, other):
        replica.table[0, fields] += [0.01, 0.01]
        replica.table[1, fields] += [1, 1e6]
    one.table[2, fields] += [1, 1e6]
    moves = (merged(start, [one, other]).table - start.table)[:4, completion.UTILITY]
    np.testing.assert_allclose(moves, [0.02, 1, 1, 0], rtol=0.01)


def test_crafted_records_are_refused(truth):
    record = as_record(*truth)
    far = replace(record.pairs, indices=record.pairs.indices + 5)
    for change in (
        {"weights": record.weights[:, :12].copy(), "signs": record.signs[:12]},
        {"weights": -record.weights},
        {"utilities": record.utilities * 1e30},
        {"pairs": far},
        {"pair_damping": 2.0},
    ):
        with pytest.raises(ValueError, match="not valid"):
            replace(record, **change).check(N_ITEMS)


def test_probabilities_approach_those_of_the_source():
    chances = {("a", "b"): 0.4, ("a", "c"): 0.1, ("b", "c"): 0.05, ("c", "d"): 0.25, ("a", "b", "d"): 0.2}
    baskets = list(itertools.chain.from_iterable([list(basket)] * round(20_000 * p) for basket, p in chances.items()))
    found = dict(thali.BasketModel().fit(baskets).complete(["a"]).rows())
    # The cart is half of the pairs with a, and a ninth of the trios: a third are cut to one item.
    wanted = np.array([0.2 + 0.1 / 9, 0.05, 0.1 / 9])
    # The ranker's prior sharpens them: the worst is off by 0.051, with a deviation of 0.001. Popularity is off by 0.3.
    assert [found[item] for item in "bcd"] == pytest.approx((wanted / wanted.sum()).tolist(), abs=0.07)


def test_threads_repeat_themselves_and_match_one_thread():
    baskets = thali.read_baskets(made_up_baskets(30_000, 3000))
    train, test = (baskets.sets.take(rows) for rows in np.split(np.arange(len(baskets)), [28_000]))
    carts, hidden = cut_carts(test.take(np.flatnonzero(test.sizes > 1)), WHOLE, np.random.default_rng(0))
    models = [thali.BasketModel(n_jobs=n_jobs) for n_jobs in (1, 4, 4)] + [Modular()]
    one, four, again, popular = (model.fit(as_baskets(train, 3000))._record.distribution for model in models)
    np.testing.assert_array_equal(four.gains(carts), again.gains(carts))

    def likelihood(flic):
        gains = flic.gains(carts)
        gains[carts.owners(), carts.indices] = -np.inf
        return log_softmax(gains, axis=1)[np.arange(len(carts)), hidden.indices].mean()

    # Over seeds, four threads lead by 0.010 with a spread of 0.005. Adding up their moves would trail by 0.05.
    assert likelihood(four) > likelihood(one) - 0.02 > likelihood(popular) + 0.3


def test_memory_follows_the_rows():
    pairs = [[item, (item * 7919 + 1) % 100_000] for item in range(100_000)]
    baskets = thali.read_baskets(pairs, layout="lists")
    tracemalloc.start()
    model = thali.BasketModel(n_jobs=2).fit(baskets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    assert len(model.complete([0])) == 10


@pytest.mark.filterwarnings("ignore::thali.DataWarning")
@pytest.mark.parametrize(("name", "ridge"), [("Groceries", 300), ("bath", 100)])
def test_real_baskets_are_completed_as_well_as_by_ease(real_data, name, ridge):
    train, test, n_items = load(name)
    scorers = fitted(thali.BasketModel(), train, n_items), fit_ease(train, n_items, ridge)
    ours, ease, popular = (reciprocal_ranks(score, test) for score in (*scorers, fitted(Modular(), train, n_items)))
    margin = 2 * stats.sem(ours - ease)  # several times the spread over seeds, on one test set
    assert ours.mean() > ease.mean() - margin > popular.mean()
