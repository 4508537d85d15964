"""`diversify` and `summarize`."""

import tracemalloc
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from thali import diversify, summarize
from thali.errors import InputError


def by_falling_scores(vectors, **options):
    return diversify(vectors, -np.arange(np.shape(vectors)[0]), **options)


both = pytest.mark.parametrize("choose", [summarize, by_falling_scores])


def clusters(sizes, width=16, spread=0.1):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return groups, rng.normal(size=(len(sizes), width))[groups] + spread * rng.normal(size=(len(groups), width))


def gap(vectors, picks):
    return cdist(vectors, vectors[list(picks)], "sqeuclidean").min(axis=1).sum()


@both
@pytest.mark.parametrize("count", [4, 6000])
def test_identical_vectors_give_the_first_rows(choose, count):
    assert choose(np.full((count, 5), 0.3), n=3).tolist() == [0, 1, 2]


@both
@pytest.mark.parametrize("n", [0, 1, 7, 8, 50])
def test_low_rank_and_zero_vectors_give_the_full_number(choose, n):
    vectors = [[1, 0], [0, 0], [0, 1], [1, 1], [1, 0], [2, 2], [0, 0], [-1, 0]]
    picks = choose(vectors, n=n).tolist()
    assert len(picks) == len(set(picks)) == min(n, 8)
    assert len(choose([], n=n)) == 0


@both
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e12), ("f4", 1e-12), ("f4", 1e30), ("f8", 1e-200), ("f8", 1e200)])
@pytest.mark.parametrize("sizes", [[2] * 30, [400] * 10])
def test_scale_does_not_matter(choose, dtype, scale, sizes):
    vectors = clusters(sizes)[1].astype(dtype)
    assert choose(vectors * scale, n=20).tolist() == choose(vectors, n=20).tolist()


@both
def test_frames_and_read_only_arrays_are_vectors(choose):
    vectors = clusters([5] * 4)[1]
    vectors.flags.writeable = False
    for table in (pl.DataFrame(vectors), pd.DataFrame(vectors), pd.Series(list(vectors)), np.asfortranarray(vectors)):
        assert choose(table, n=4).tolist() == choose(vectors, n=4).tolist()


@both
@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([[1, 2], [np.nan, 0], [3, np.inf]], r"NaN or infinity in 2 rows \(1, 2\)"),
        ([[1, None]], "NaN"),
        ([1, 2, 3], "one row of numbers"),
        ([["a", "b"]], "real numbers"),
        (sparse.eye_array(3), "dense"),
    ],
)
def test_bad_vectors_are_refused(choose, vectors, message):
    with pytest.raises(InputError, match=message):
        choose(vectors)


@pytest.mark.parametrize(
    ("scores", "message"), [([1, 2], "3 vectors and 2 scores"), ([1, np.nan, 2], "scores has NaN")]
)
def test_bad_scores_are_refused(scores, message):
    with pytest.raises(InputError, match=message):
        diversify(np.eye(3), scores)


def test_diversify_goes_from_relevance_to_variety():
    _, vectors = clusters([30] * 10, spread=0.5)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    queries = units[:30] @ units.T
    assert diversify(vectors, queries[0], diversity=0).tolist() == np.argsort(-queries[0])[:10].tolist()
    likeness = []
    for diversity in (0, 0.25, 0.5, 0.75, 1):
        lists = np.array([diversify(vectors, scores, diversity=diversity) for scores in queries])
        assert lists[:, 0].tolist() == list(range(30))
        likeness.append((units[lists].sum(axis=1) ** 2).sum())
    assert all(after < before for before, after in pairwise(likeness))


def test_diversify_passes_over_repeats_and_zero_vectors():
    vectors, scores = [[1, 0], [2, 0], [0, 0], [0, 1]], np.array([0.9, 0.89, 0.88, 0.6])
    assert diversify(vectors, scores).tolist() == diversify(vectors, 1e9 * scores - 5).tolist() == [0, 3, 1, 2]


def test_a_small_summary_is_close_to_the_best_possible():
    for seed in range(10):
        vectors = np.random.default_rng(seed).normal(size=(14, 3))
        assert gap(vectors, summarize(vectors, n=3)) < 1.25 * min(gap(vectors, c) for c in combinations(range(14), 3))


@pytest.mark.parametrize("sizes", [[20] * 8, [30_000, 5000, 500, 500, 100, 50, 20, 20]])
def test_a_summary_holds_one_of_each_cluster(sizes):
    groups, vectors = clusters(sizes, spread=0.01)
    assert sorted(groups[summarize(vectors + 1e6, n=8)]) == list(range(8))


def test_a_partial_summary_is_completed():
    groups, vectors = clusters([20] * 6)
    keep = [int(np.argmax(groups == 4)), int(np.argmax(groups == 1))]
    picks = summarize(vectors, n=6, keep=keep + keep)
    assert picks[:2].tolist() == keep
    assert sorted(groups[picks]) == list(range(6))
    for bad in ([120], [-1], ["a"], range(7)):
        with pytest.raises(InputError, match="keep"):
            summarize(vectors, n=6, keep=bad)


def test_a_summary_may_be_larger_than_a_round_can_sample():
    assert len(set(summarize(clusters([1000] * 4, width=4)[1], n=3000).tolist())) == 3000


def test_memory_stays_below_the_size_of_the_vectors():
    vectors = np.random.default_rng(0).random((200_000, 96), np.float32)
    summarize(vectors[:10], n=2)
    tracemalloc.start()
    summarize(vectors, n=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < vectors.nbytes
